"""Making steps: which node, which model, which access."""

from collections.abc import Sequence
from typing import Any

from okstra_workers.contracts.codes import Access
from okstra_workers.contracts.job import Packet, access_of
from okstra_workers.contracts.pins import Setup
from okstra_workers.contracts.steps import Review, Step

WORKSPACE_NODE = "workspace"
PLAN_NODE = "plan"
SYNTHESIS_NODE = "synthesis"


def packet_node(packet_id: str) -> str:
    return f"packet:{packet_id}"


def staffed(setup: Setup, role: str, model: str) -> dict[str, Any]:
    """The fields of a step that say who does it."""
    pin = setup.models[model]
    fallback = setup.models[pin.fallback].capability if pin.fallback else None
    return {"role": role, "model": model, "capability": pin.capability, "fallback": fallback}


def _reading(setup: Setup) -> Access:
    return "none" if access_of(setup.job) == "none" else "read"


def _votes(setup: Setup) -> int:
    return len(setup.verifiers) if setup.job.verify else 0


def workspace_step() -> Step:
    return Step(node=WORKSPACE_NODE, stage="workspace")


def plan_step(setup: Setup) -> Step:
    return Step(
        node=PLAN_NODE, stage="plan", access=_reading(setup), **staffed(setup, "planner", setup.planner)
    )


def packet_step(setup: Setup, packet: Packet) -> Step:
    return Step(
        node=packet_node(packet.packet_id),
        stage="packet",
        packet=packet,
        needs=[packet_node(need) for need in dict.fromkeys(packet.needs)],
        access=packet.access or access_of(setup.job),
        hold=setup.job.synthesize + _votes(setup),
        **staffed(setup, "worker", packet.model or setup.worker),
    )


def escalation(setup: Setup, step: Step, **changes: Any) -> Step:
    lead = staffed(setup, "lead", setup.lead)
    return step.model_copy(update={"mode": "escalation", "escalated": True, **lead, **changes})


def synthesis_step(setup: Setup, packets: Sequence[str], round_: int, review: Review | None) -> Step:
    return Step(
        node=SYNTHESIS_NODE,
        stage="synthesis",
        mode="first" if round_ == 1 else "corrective",
        round=round_,
        needs=list(packets),
        hold=_votes(setup),
        review=review,
        **staffed(setup, "synthesis", setup.synthesis),
    )


def vote_steps(setup: Setup, inputs: Sequence[str], round_: int) -> list[Step]:
    return [
        Step(
            node=f"vote:{round_}:{seat}",
            stage="verify",
            round=round_,
            needs=list(inputs),
            access=_reading(setup),
            **staffed(setup, "verifier", model),
        )
        for seat, model in enumerate(setup.verifiers)
    ]
