"""All that one run of a gate printed."""

from okstra_workers.model.errors import NotFound
from okstra_workers.model.receipt import GateRecord
from okstra_workers.service.protocol import Operations
from okstra_workers.views.printed import lacks_its_middle


def gate_run(operations: Operations, run_id: str, attempt_id: str) -> GateRecord | None:
    reads = (operations.overview, operations.receipt)  # The first costs less, and has the latest.
    return next(
        (gate for read in reads for gate in read(run_id).gates if gate.attempt_id == attempt_id), None
    )


def gate_output(operations: Operations, run_id: str, gate: GateRecord) -> str:
    """The receipt has its ends. Where the rest is gone, a first line says why."""
    if not (gate.attempt_id and lacks_its_middle(gate.output)):
        return gate.output
    try:
        whole, why = "".join(operations.attempt_stream(run_id, gate.attempt_id)), "No more was stored."
    except NotFound as absence:
        whole, why = "", str(absence)
    return whole or f"[These are only its ends. {why}]\n{gate.output}"
