"""The packets and items that have no step yet."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

from okstra_workers.ledger.records import WholeRun
from okstra_workers.model.job import Packet
from okstra_workers.model.pins import Request
from okstra_workers.model.step import ReadText
from okstra_workers.rules.kinds.item import ItemStep, item_steps
from okstra_workers.rules.pages import unmade_steps
from okstra_workers.rules.step import Step

Listed = tuple[Packet, dict[str, str] | None]
"""A packet, with its item's values."""


def listed(step: Step) -> Listed:
    assert step.packet
    return step.packet, step.item.values if isinstance(step, ItemStep) else None


@lru_cache(maxsize=8)
def stored_request(read: ReadText, digest: str) -> Request:
    """Kept, since a batch's holds all its items, and its page is drawn again and again."""
    return Request.model_validate_json(read(digest))


@lru_cache(maxsize=8)
def _asked_for(read: ReadText, request: str) -> Sequence[Packet | Step]:
    job = stored_request(read, request).job
    return item_steps(job.for_each.items) if job.for_each else job.packets


def packet_count(whole: WholeRun, read: ReadText) -> int:
    """Made or not."""
    run = whole.run
    made = run.packets["total"]
    return made + (run.unmade.steps if run.unmade else 0) or len(_asked_for(read, whole.state.request))


def unmade_packets(whole: WholeRun, read: ReadText, places: Sequence[int]) -> Iterator[Listed]:
    """Those at `places` among all the run's packets, which rise. Until it has any, they are the job's."""
    run = whole.run
    if not (made := run.packets["total"]):
        asked = _asked_for(read, whole.state.request)
        found = (asked[place] for place in places if place < len(asked))
        yield from ((each, None) if isinstance(each, Packet) else listed(each) for each in found)
    elif run.unmade:
        later = (place - made for place in places if 0 <= place - made < run.unmade.steps)
        yield from map(listed, unmade_steps(run.unmade, read, later))
