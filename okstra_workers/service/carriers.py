"""Who carries a delivery: the fleet's workers, or its submitter's own process. No forge is asked."""

from collections.abc import Iterator
from contextlib import contextmanager

from okstra_workers.config.settings import Settings
from okstra_workers.forges.access import Reach, forge_of, offers, permits, reach
from okstra_workers.forges.addresses import name_on
from okstra_workers.ledger.delivery_records import Asking
from okstra_workers.ledger.ledger import Ledger
from okstra_workers.model.delivery import Carriers, Order, Target
from okstra_workers.model.errors import DeliveryRefused
from okstra_workers.model.job import Deliver
from okstra_workers.model.offers import Offer
from okstra_workers.model.pins import Caller
from okstra_workers.service import policy
from okstra_workers.service.targets import no_forge_for_reviews, shown

_GITHUB = Offer(url="https://github.com", repos=[], tenants=[])


def fleet_offers(ledger: Ledger) -> list[Offer]:
    adverts = [worker.advert for worker in ledger.reads.workers() if not worker.advert.scope]
    return list({offer.model_dump_json(): offer for each in adverts for offer in each.forges}.values())


def carriers_of(ledger: Ledger | None, settings: Settings, caller: Caller, *, attended: bool) -> Carriers:
    """`attended`: this is the submitter's own process, unless the caller has a token."""
    configured = offers(settings, need_token=False)
    if caller.token or not attended:
        return Carriers(fleet=[*(fleet_offers(ledger) if ledger else ()), *configured])
    known = [
        Offer(url=forge.url, repos=[], tenants=[], ssh_hosts=forge.ssh_hosts)
        for forge in settings.forges.values()
    ]
    fleet = fleet_offers(ledger) if ledger and settings.redis_url else []
    return Carriers(fleet=fleet, submitter=True, configured=configured, known=[*known, _GITHUB])


def order_for(run_id: str, tenant: str, terms: Deliver, target: Target, carriers: Carriers) -> Order:
    """Raises if nobody may carry it."""
    if terms.review and target.upstream:
        target = target.model_copy(update={"url": target.upstream, "upstream": None})
    by_fleet = policy.is_for_the_fleet(target, tenant, carriers)
    to_forge = by_fleet or any(name_on(each.url, target.url, each.ssh_hosts) for each in carriers.known)
    if terms.review and not to_forge:
        raise no_forge_for_reviews(shown(target.url))
    return Order(
        run_id=run_id,
        tenant=tenant,
        terms=terms,
        target=target,
        by_fleet=by_fleet,
        to_forge=to_forge,
        wanted=[run_id],
    )


def asking_for(order: Order) -> Asking:
    return Asking(order, forge_of(order.target.url))


@contextmanager
def own_reach(settings: Settings, order: Order, carriers: Carriers) -> Iterator[Reach | None]:
    """None where only workers have the token. Raises if this process must carry it, and cannot."""
    url, tenant = order.target.url, order.tenant
    if order.by_fleet and not (carriers.submitter and permits(offers(settings), url, tenant)):
        yield None
        return
    try:
        reached = reach(settings, url, tenant, own=not order.by_fleet)
    except DeliveryRefused as refusal:
        if settings.redis_url is None or order.by_fleet:
            raise
        raise DeliveryRefused(f"{refusal} No live worker's [forges] permits it either.") from None
    try:
        yield reached
    finally:
        if reached.forge:
            reached.forge.close()


class TokenCheck:
    """Whether orders can be carried at all. It looks for each token once."""

    def __init__(self, settings: Settings, carriers: Carriers) -> None:
        self._settings, self._carriers = settings, carriers
        self._refusals: dict[tuple[str, bool, bool], DeliveryRefused | None] = {}

    def refusal(self, order: Order) -> DeliveryRefused | None:
        if order.by_fleet:
            return None
        url = order.target.url
        kind = (forge_of(url), order.to_forge, permits(self._carriers.configured, url, order.tenant))
        if kind not in self._refusals:
            try:
                with own_reach(self._settings, order, self._carriers):
                    self._refusals[kind] = None
            except DeliveryRefused as refusal:
                self._refusals[kind] = refusal
        return self._refusals[kind]
