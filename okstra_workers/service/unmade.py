"""The receipt's rows for packets and items that have no step yet."""

from collections.abc import Iterator

from okstra_workers.ledger.records import StoredRun
from okstra_workers.model.job import Packet
from okstra_workers.model.step import ReadText
from okstra_workers.rules.kinds.item import ItemStep
from okstra_workers.rules.pages import unmade_steps


def unmade_packets(
    run: StoredRun, read: ReadText, window: slice
) -> Iterator[tuple[Packet, dict[str, str] | None]]:
    """Those in `window` of all the run's packets, each with its item's values."""
    if run.unmade is None:
        return
    made = run.packets["total"]
    wanted = range(made + run.unmade.steps)[window]
    for step in unmade_steps(
        run.unmade, read, slice(max(0, wanted.start - made), max(0, wanted.stop - made))
    ):
        assert step.packet
        yield step.packet, step.item.values if isinstance(step, ItemStep) else None
