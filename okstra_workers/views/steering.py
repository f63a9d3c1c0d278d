"""What is said about a run's work so far."""

from okstra_workers.model.steering import WorkSoFar
from okstra_workers.views import format

_MOST_LEFT_OUT = 10
LACKS, ALSO_LACKS = "The unfinished patch lacks packet", "It also lacks"
"""How those of a receipt's notices begin that belong beside its patch."""


def left_out(work: WorkSoFar) -> list[str]:
    lines = [f"{LACKS} {each.packet_id}. {each.reason}" for each in work.left_out]
    more = len(lines) - _MOST_LEFT_OUT
    return [*lines[:_MOST_LEFT_OUT], *[f"{ALSO_LACKS} {format.counted(more, 'more packet')}."] * (more > 0)]


def caveats(work: WorkSoFar) -> list[str]:
    """Empty for a patch that can be relied on."""
    if not (work.patch or work.left_out):
        return [f"Run {work.run_id} " + ("changed no file." if work.finished else "has stored no change.")]
    unfinished = (
        f"UNFINISHED: this is the work so far of run {work.run_id}. It has not passed the run's checks."
    )
    rejected = f"REJECTED: this is the work of run {work.run_id}, which failed the run's checks."
    return [] if work.finished else [rejected if work.rejected else unfinished, *left_out(work)]
