"""Showing accounts, and lifting their pauses."""

from collections import Counter
from collections.abc import Iterable, Sequence

from okstra_workers.config.settings import Settings, account_of, vendor_model_of
from okstra_workers.ledger.accounts import ModelUse, StoredAccounts, lift_pauses, read_accounts
from okstra_workers.ledger.ledger import Ledger
from okstra_workers.ledger.records import Advert
from okstra_workers.model.accounts import AccountModel, AccountPause, AccountRecord, AccountUse
from okstra_workers.model.calls import total_usage
from okstra_workers.model.errors import NotFound
from okstra_workers.model.pins import EVERY_TENANT, Caller

_WEEK_DAYS = 7

_Model = tuple[str, str, str]
"""Its account, its name and its vendor's model."""


def accounts_of(ledger: Ledger, settings: Settings, caller: Caller) -> list[AccountRecord]:
    """Those that a live worker offers, that `settings` name, or that were used in the last week."""
    ledger.database.check_format()
    stored, workers = read_accounts(ledger.database), ledger.reads.workers(calls=True)
    adverts = [worker.advert for worker in workers]
    running = Counter(w.advert.offers.get(call.cap) for w in workers for _, call, _ in w.running if call.paid)
    models = _models(settings, adverts, stored)
    names = {account for account, _, _ in models} | {pause.account for pause in stored.pauses}
    names |= {account for account, _ in stored.windows}
    sees_all = caller.tenant == EVERY_TENANT

    def use(uses: Iterable[ModelUse]) -> dict[str, AccountUse | None]:
        mine = list(uses)
        spans = {"today": 1, "week": _WEEK_DAYS}
        return {span: _use(mine, days) if sees_all else None for span, days in spans.items()}

    def record(name: str) -> AccountRecord:
        windows = [window for account, window in stored.windows if account == name]
        return AccountRecord(
            name=name,
            models=[
                model.model_copy(update=use(each for each in stored.uses if _model_of(each) == key))
                for key, model in sorted(models.items())
                if key[0] == name
            ],
            running=running[name],
            max_parallel=_max_parallel(name, settings, adverts),
            windows=sorted(windows, key=lambda window: (window.vendor_model or "", window.window)),
            in_overage=any(window.in_overage for window in windows),
            pauses=_shown([pause for pause in stored.pauses if pause.account == name], caller),
            **use(each for each in stored.uses if each.account == name),
        )

    return [record(name) for name in sorted(names)]


def resume_account(ledger: Ledger, settings: Settings, caller: Caller, name: str) -> list[AccountPause]:
    """Lifts the pauses of an account with its models', or of one model. Gives those that it lifted."""
    records = accounts_of(ledger, settings, caller)
    models = [(r.name, model.name, model.vendor_model) for r in records for model in r.models]
    models += [(r.name, p.vendor_model, p.vendor_model) for r in records for p in r.pauses if p.vendor_model]
    accounts = [record.name for record in records if record.name == name]
    named = [(account, vendor_model) for account, own, vendor_model in models if name in (own, vendor_model)]
    if not (accounts or named):
        raise NotFound(
            f"No account or model is named '{name}'. "
            f"Accounts: {', '.join(record.name for record in records) or 'none'}. "
            f"Models: {', '.join(sorted({own for _, own, _ in models})) or 'none'}."
        )
    return _shown(lift_pauses(ledger.database, accounts, named), caller)


def _model_of(use: ModelUse) -> _Model:
    return use.account, use.name, use.vendor_model


def _models(
    settings: Settings, adverts: Sequence[Advert], stored: StoredAccounts
) -> dict[_Model, AccountModel]:
    allows = dict.fromkeys(map(_model_of, stored.uses), False)
    for name, model in settings.models.items():
        allows[account_of(name, model), name, vendor_model_of(name, model)] = model.allow_overage
    offers: dict[_Model, list[bool]] = {}
    for advert in adverts:
        for cap, name in advert.model_names.items():
            key = advert.offers[cap], name, advert.vendor_models.get(cap, name)
            offers.setdefault(key, []).append(cap in advert.allow_overage)
    allows |= {key: any(each) for key, each in offers.items()}
    return {
        key: AccountModel(
            name=key[1], vendor_model=key[2], workers=len(offers.get(key, ())), allow_overage=on
        )
        for key, on in allows.items()
    }


def _max_parallel(account: str, settings: Settings, adverts: Sequence[Advert]) -> int | None:
    """What admission goes by, or with no worker on the account, what this configuration says."""
    if any(account in advert.offers.values() or account in advert.caps for advert in adverts):
        return min((advert.caps[account] for advert in adverts if account in advert.caps), default=None)
    return settings.accounts[account].max_parallel if account in settings.accounts else None


def _use(uses: Sequence[ModelUse], span: int) -> AccountUse:
    days = [day for use in uses for day in use.days if day.age < span]
    usages = (day.usage.model_copy(update={"complete": day.measured == day.calls}) for day in days)
    return AccountUse(calls=sum(day.calls for day in days), usage=total_usage(usages))


def _shown(pauses: Sequence[AccountPause], caller: Caller) -> list[AccountPause]:
    """A vendor's words came from some tenant's call, and may quote it."""

    def is_covered(pause: AccountPause) -> bool:
        return pause.cause == "overage" and any(
            other.cause != "overage"
            and other.account == pause.account
            and other.vendor_model in (None, pause.vendor_model)
            and other.until >= pause.until
            for other in pauses
        )

    hidden = {} if caller.tenant == EVERY_TENANT else {"message": ""}
    return [
        pause if pause.cause == "overage" else pause.model_copy(update=hidden)
        for pause in sorted(pauses, key=lambda pause: (pause.account, pause.vendor_model or "", pause.cause))
        if not is_covered(pause)
    ]
