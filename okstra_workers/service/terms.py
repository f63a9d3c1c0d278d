"""Changing the terms of a delivery."""

from collections.abc import Mapping

from pydantic.alias_generators import to_camel

from okstra_workers.jobs.deliveries import terms_faults
from okstra_workers.ledger.delivery_records import StoredDelivery
from okstra_workers.model.errors import Conflict, InvalidInput
from okstra_workers.model.faults import validated
from okstra_workers.model.job import Deliver


def terms_with(earlier: Deliver | None, given: Mapping[str, object]) -> Deliver:
    """What is not given, or is false, stays as it was. A review and a pull request share no terms."""
    said = {
        to_camel(name): value for name, value in given.items() if value is not None and value is not False
    }
    kept = earlier.model_dump(exclude_defaults=True, by_alias=True) if earlier else {}
    if ("review" in said and "review" not in kept) or ("pullRequest" in said and "review" in kept):
        kept = {}
    terms, faults = validated(Deliver, kept | said or {"pullRequest": True})
    if terms is None or (faults := list(terms_faults(terms))):
        raise InvalidInput("It cannot be delivered so:", [fault.problem() for fault in faults])
    return terms


def changed_terms(earlier: StoredDelivery, given: Mapping[str, object]) -> Deliver:
    """Raises if they would move what is on the forge already."""
    was, progress = earlier.order.terms, earlier.progress
    terms = terms_with(was, given)
    if not (progress.head or progress.url):
        return terms
    where = progress.url or f"the branch {progress.branch}"
    if terms.review != was.review:
        raise Conflict(f"It has been delivered as {where}, and a run has one delivery. Run the job again.")
    if terms.branch and terms.branch != progress.branch:
        raise Conflict(f"It is on the branch {progress.branch} already. Leave the branch's name out.")
    if progress.number and terms.base and terms.base != progress.base:
        raise Conflict(f"{where} is open against {progress.base} already. Change its base on the forge.")
    if progress.number and terms.draft and not was.draft:
        raise Conflict(f"{where} is open already. Make it a draft on the forge, not here (--draft).")
    return terms
