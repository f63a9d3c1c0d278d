"""What is said about accounts: their use, their plans and their pauses."""

from collections.abc import Callable, Sequence
from datetime import datetime

from okstra_workers.model.accounts import AccountPause, AccountRecord, AccountUse, PlanWindow, pause_subject
from okstra_workers.views import format
from okstra_workers.views.cells import bullet, columns, one_line
from okstra_workers.views.parts import Spend

HEADINGS = ("Account or model", "State", "Running", "Today", "Last 7 days")
_CAUSES = {"rate_limit": "a rate limit", "usage_limit": "a usage limit", "overage": "to avoid paid overage"}

Clock = Callable[[datetime], str]


def use_rows(account: AccountRecord) -> list[tuple[str, ...]]:
    """The account's own, and then each model's."""
    most = "" if account.max_parallel is None else f" of {account.max_parallel}"
    is_paused = any(pause.vendor_model is None for pause in account.pauses)
    state = "paused" if is_paused else "in overage" if account.in_overage else "ready"
    rows: list[tuple[str, ...]]
    rows = [(account.name, state, f"{account.running}{most}", _use(account.today), _use(account.week))]
    for model in account.models:
        is_held = any(
            pause.vendor_model in (None, model.vendor_model)
            and not (pause.cause == "overage" and model.allow_overage)
            for pause in account.pauses
        )
        state = ("paused" if is_held else "ready") + ", may use overage" * model.allow_overage
        name = model.name + f" ({model.vendor_model})" * (model.vendor_model != model.name)
        rows.append((name, state, "", _use(model.today), _use(model.week)))
    repeats_itself = [row[:2] for row in rows[1:]] == [rows[0][:2]]
    return rows[:1] if repeats_itself else rows


def _use(use: AccountUse | None) -> str:
    if use is None or not use.calls:
        return "no call" if use else "not shown"
    spend = Spend.of([use.usage])
    cost = "cost " * (spend.cost == format.UNKNOWN) + spend.cost
    return f"{format.counted(use.calls, 'call')}, {spend.tokens} tokens, {cost}"


def window_line(account: AccountRecord, window: PlanWindow, clock: Clock) -> str:
    facts = [
        "use not reported" if window.used is None else f"{window.used:.0%} used",
        "in paid overage" * window.in_overage,
        f"resets at {clock(window.resets_at)}" if window.resets_at else "",
        f"as of {clock(window.reported_at)}",
    ]
    whose = pause_subject(account.name, window.vendor_model)
    return f"The {window.window} window of {whose}: {', '.join(filter(None, facts))}."


def pause_line(pause: AccountPause, clock: Clock) -> str:
    end = "one call is finding out whether it is over" if pause.probing else f"until {clock(pause.until)}"
    whose = pause_subject(pause.account, pause.vendor_model)
    return f"The {whose} is paused ({_CAUSES[pause.cause]}), {end}. {pause.message}".rstrip()


def accounts_text(accounts: Sequence[AccountRecord]) -> str:
    rows = [
        (f"{'- ' if place else ''}{one_line(name, 60)}", *rest)
        for account in accounts
        for place, (name, *rest) in enumerate(use_rows(account))
    ]
    lists = {
        "Plans:": [window_line(each, w, format.local_time) for each in accounts for w in each.windows],
        "Pauses:": [pause_line(pause, format.local_time) for each in accounts for pause in each.pauses],
    }
    listed = ("\n".join([heading, *map(bullet, lines)]) for heading, lines in lists.items() if lines)
    return "\n\n".join([columns([HEADINGS, *rows]), *listed])
