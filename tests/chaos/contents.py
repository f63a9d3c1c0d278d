"""Whether all that the model wrote can be read back: each reply, each stream, and each file of a patch."""

from tests.chaos.jobs import BULK_BYTES
from tests.support.scripted_model import bulk_of


def losses_of_call(run, call, attempt):
    """For a call whose reply is on the receipt."""
    log, bulk = run.attempt_log(attempt.attempt_id), bulk_of(call, BULK_BYTES)
    yield from log.notices
    if bulk not in (log.log or ""):
        yield "has lost some of its stream"
    if call["stage"] in ("packet", "synthesis") and bulk not in (log.output or ""):
        yield "has lost some of its reply"


def losses_of_run(receipt, calls):
    yield from (notice for notice in receipt.notices if "Missing from the store" in notice)
    for packet in receipt.packets:
        if packet.packet_id.startswith("writer") and packet.status == "completed":
            bulks = (bulk_of(call, BULK_BYTES) for call in calls if call["packet"] == packet.packet_id)
            written = next((bulk for bulk in bulks if bulk in (packet.handoff or "")), None)
            added = written and "".join(f"+{line}" for line in written.splitlines(keepends=True))
            if not (added and added in (packet.patch or "") and added in (receipt.patch or "")):
                yield f"the patch lacks what {packet.packet_id} wrote"
