"""Making steps: which node, which model, which access."""

from collections.abc import Sequence
from typing import Any

from okstra_workers.model.job import Packet, access_of
from okstra_workers.model.pins import Setup
from okstra_workers.model.step import Outcome, Review, Step, gate_capability
from okstra_workers.rules.agents import access_for, is_team, model_for

WORKSPACE_NODE = "workspace"
PLAN_NODE = "plan"
REVIEW_NODE = "review"
COMBINE_NODE = "combine"
SYNTHESIS_NODE = "synthesis"
CRITIC_NODE = "critic"


def packet_node(packet_id: str) -> str:
    return f"packet:{packet_id}"


def gate_node(name: str) -> str:
    return f"gate:{name}"


def can_take(setup: Setup, model: str, step: Step) -> bool:
    """Whether the model can be given the step's access, and with that its tool grants."""
    return _lacking(setup, model, step) is None


def _lacking(setup: Setup, model: str, step: Step) -> str | None:
    pin = setup.models[model]
    if step.access not in pin.accesses:
        return f"{step.access} access"
    if step.mcp_grants and not pin.gives_mcp:
        return f"the MCP grants ({', '.join(step.mcp_grants)})"
    return None


def staffed(setup: Setup, step: Step, role: str, model: str) -> Step:
    pin = setup.models[model]
    spare = setup.models[pin.fallback] if pin.fallback and can_take(setup, pin.fallback, step) else None
    who = {"role": role, "model": model, "capability": pin.capability}
    return step.model_copy(update=who | {"fallback": spare.capability if spare else None})


def unusable_fallbacks(setup: Setup, steps: Sequence[Step]) -> list[str]:
    spares = (
        (setup.models[step.model].fallback, step) for step in steps if step.model and step.calls_a_model
    )
    return sorted(
        {
            f"Fallback '{spare}' cannot give {_lacking(setup, spare, step)}, "
            f"so it does not stand in for '{step.model}' there."
            for spare, step in spares
            if spare and not step.fallback
        }
    )


def _looking(setup: Setup, role: str, model: str, **fields: Any) -> Step:
    """A step that may read the workspace, where there is one and its model can."""
    reads = access_of(setup.job) != "none" and "read" in setup.models[model].accesses
    return staffed(setup, Step(access="read" if reads else "none", **fields), role, model)


def _judging_calls(setup: Setup) -> int:
    return len(setup.verifiers) + bool(setup.critic) if setup.job.verify else 0


def workspace_step() -> Step:
    return Step(node=WORKSPACE_NODE, stage="workspace")


def setup_step(gate: str) -> Step:
    return Step(node=f"setup:{gate}", stage="setup", gate=gate, capability=gate_capability(gate))


def plan_step(setup: Setup, review: Review | None = None) -> Step:
    mode = "corrective" if review else "first"
    return _looking(setup, "planner", setup.planner, node=PLAN_NODE, stage="plan", mode=mode, review=review)


def review_step(setup: Setup, plan: str) -> Step:
    return _looking(setup, "verifier", setup.verifiers[0], node=REVIEW_NODE, stage="verify", plan=plan)


def packet_step(setup: Setup, packet: Packet) -> Step:
    model, access = model_for(setup, packet), access_for(setup, packet)
    step = Step(
        node=packet_node(packet.packet_id),
        stage="packet",
        packet=packet,
        needs=[packet_node(need) for need in dict.fromkeys(packet.needs)],
        access=access,
        shell_commands=setup.models[model].shell_commands if access == "write" else [],
        mcp_grants=setup.models[model].mcp_grants,
        granted_to=model if setup.models[model].mcp_grants else None,
        hold=setup.job.synthesize + _judging_calls(setup),
    )
    if not is_team(setup, packet):
        return staffed(setup, step, "worker", model)
    later_calls = len(setup.agents[packet.agent or ""].members) + 1
    fields = {"node": step.node, "packet": packet, "needs": step.needs, "hold": step.hold + later_calls}
    return _looking(setup, "lead", setup.lead, stage="plan", **fields)


def escalation(setup: Setup, step: Step) -> Step:
    return staffed(
        setup, step.model_copy(update={"mode": "escalation", "escalated": True}), "lead", setup.lead
    )


def cannot_escalate(setup: Setup, step: Step) -> str:
    lacking = _lacking(setup, setup.lead, step)
    return f"{step.title} was not escalated: the lead, '{setup.lead}', cannot give {lacking}."


def gated(step: Step, gate: str, candidate: Outcome) -> Step:
    """The step that runs one of a packet's gates. It keeps all else, for the packet's ladder."""
    changes = {"stage": "gate", "gate": gate, "candidate": candidate}
    return step.model_copy(update=changes | {"capability": gate_capability(gate), "fallback": None})


def ungated(setup: Setup, step: Step) -> Step:
    """The packet's own step behind a gate's."""
    if step.candidate is None or step.model is None:
        return step
    own = step.model_copy(
        update={"stage": "packet", "gate": None, "candidate": None, "seen": step.candidate.seen}
    )
    return staffed(setup, own, step.role, step.model)


def combine_step(packets: Sequence[str], round_: int) -> Step:
    return Step(node=COMBINE_NODE, stage="combine", round=round_, needs=list(packets))


def gate_step(gate: str, inputs: Sequence[str], round_: int) -> Step:
    capability = gate_capability(gate)
    return Step(
        node=gate_node(gate), stage="gate", gate=gate, round=round_, needs=list(inputs), capability=capability
    )


def synthesis_step(setup: Setup, inputs: Sequence[str], round_: int, review: Review | None) -> Step:
    step = Step(
        node=SYNTHESIS_NODE,
        stage="synthesis",
        mode="first" if round_ == 1 else "corrective",
        round=round_,
        needs=list(inputs),
        hold=_judging_calls(setup),
        review=review,
    )
    return staffed(setup, step, "synthesis", setup.synthesis)


def critic_step(setup: Setup, critic: str, inputs: Sequence[str], round_: int) -> Step:
    fields = {"round": round_, "needs": list(inputs), "hold": len(setup.verifiers)}
    return _looking(setup, "critic", critic, node=CRITIC_NODE, stage="critic", **fields)


def vote_steps(setup: Setup, inputs: Sequence[str], round_: int) -> list[Step]:
    return [
        _looking(
            setup, "verifier", model, node=f"vote:{round_}:{seat}", stage="verify", round=round_, needs=inputs
        )
        for seat, model in enumerate(setup.verifiers)
    ]
