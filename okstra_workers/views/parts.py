"""The parts of a run as every front end shows them."""

from okstra_workers.model.receipt import AttemptRecord, RunningCall

_STAGES = {"plan": "Plan", "synthesis": "Synthesis", "verify": "Verifier"}


def subject(call: AttemptRecord | RunningCall) -> str:
    """What a call works on."""
    return call.packet_id or _STAGES.get(call.stage, call.stage.capitalize())


def call_name(call: AttemptRecord | RunningCall) -> str:
    name = call.packet_id or call.stage
    return name if call.mode == "first" else f"{name} ({call.mode})"
