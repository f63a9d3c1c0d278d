"""What a run does next once it is quiet: prepare, plan, packets, synthesis, verify."""

from collections.abc import Sequence
from dataclasses import replace

from okstra_workers.contracts.base import digest_of
from okstra_workers.contracts.job import Packet
from okstra_workers.contracts.pins import Request, Setup, WorkspacePin
from okstra_workers.contracts.receipt import RoleRecord
from okstra_workers.contracts.steps import Change, ReadText, Review, RunState, Terms
from okstra_workers.pipeline import steps
from okstra_workers.pipeline.failures import failure
from okstra_workers.pipeline.judge import failure_code
from okstra_workers.pipeline.plans import Plan, planned_job
from okstra_workers.pipeline.rounds import adjudicate
from okstra_workers.pipeline.run import Run, extended, final_packets


def start(state: RunState, request: Request, setup: Setup, roles: list[RoleRecord], read: ReadText) -> Change:
    run = Run(state, setup, {}, read).with_setup(setup).moved(roles=roles)
    if setup.job.workspace and not setup.workspace:
        change = Change(state=run.moved(phase="prepare").state, steps=[steps.workspace_step()])
    else:
        change = _begin(run, request.job.packets)
    names = {pin.capability: _describe(setup, name) for name, pin in setup.models.items()}
    started = ("started", "Started with " + ", ".join(f"{role.role} '{role.model}'" for role in roles) + ".")
    change = extended(change, texts=[setup.model_dump_json()], events=[started])
    return replace(change, terms=Terms(setup.job.budget, names))


def _describe(setup: Setup, model: str) -> str:
    pin = setup.models[model]
    details = filter(None, [pin.runtime, pin.model_id, pin.effort and f"effort {pin.effort}"])
    return f"model '{model}' ({', '.join(details)})"


def next_phase(run: Run) -> Change:
    if run.halt:
        return Change(end=run.halt)
    match run.state.phase:
        case "new":
            raise ValueError("a run that has not started has no next phase")
        case "prepare":
            return _after_prepare(run)
        case "plan":
            return _after_plan(run)
        case "packets":
            return _after_packets(run)
        case "synthesis":
            return _with_output(run, run.text(steps.SYNTHESIS_NODE))
        case "verify":
            return adjudicate(run)


def _begin(run: Run, packets: Sequence[Packet]) -> Change:
    notices = run.setup.workspace.notices if run.setup.workspace else []
    if not packets:
        return Change(
            state=run.moved(phase="plan").state, steps=[steps.plan_step(run.setup)], notices=notices
        )
    work = [steps.packet_step(run.setup, packet) for packet in packets]
    return Change(state=run.moved(phase="packets").state, steps=work, notices=notices)


def _after_prepare(run: Run) -> Change:
    pin = WorkspacePin.model_validate_json(run.text(steps.WORKSPACE_NODE))
    run = run.with_setup(run.setup.model_copy(update={"workspace": pin}))
    request = Request.model_validate_json(run.read(run.state.request))
    return extended(_begin(run, request.job.packets), texts=[run.setup.model_dump_json()])


def _after_plan(run: Run) -> Change:
    plan = Plan.model_validate_json(run.text(steps.PLAN_NODE))
    run = run.with_setup(run.setup.model_copy(update={"job": planned_job(run.setup.job, plan)}))
    planned = ("planned", "Planned: " + ", ".join(packet.packet_id for packet in plan.packets) + ".")
    return extended(_begin(run, plan.packets), texts=[run.setup.model_dump_json()], events=[planned])


def _after_packets(run: Run) -> Change:
    final = final_packets(run.packets.values())
    if not final:
        first = next(iter(run.packets.values()))
        assert first.outcome
        message = f"No packet completed. {first.step.title} failed. {first.outcome.message}"
        return Change(end=failure(failure_code(first.step, first.outcome), message))
    if run.setup.job.synthesize:
        # The last synthesis drew on handoffs that are now superseded, so only its verdict carries over.
        review = Review(verdict=run.state.verdicts[-1]) if run.state.verdicts else None
        step = steps.synthesis_step(run.setup, list(run.packets), run.state.round, review)
        return Change(state=run.moved(phase="synthesis").state, steps=[step])
    handoffs = {node.step.packet.packet_id: run.text(node.step.node) for node in final if node.step.packet}
    sections = [f"## {name}\n\n{text.strip()}" for name, text in handoffs.items()]
    output = "\n\n".join(sections) if len(sections) > 1 else next(iter(handoffs.values()))
    return extended(_with_output(run, output), texts=[output])


def _with_output(run: Run, output: str) -> Change:
    run = run.moved(output=digest_of(output))
    if not run.setup.job.verify:
        return Change(state=run.state, end="unverified")
    inputs = [*run.packets, *([steps.SYNTHESIS_NODE] if run.setup.job.synthesize else [])]
    votes = steps.vote_steps(run.setup, inputs, run.state.round)
    return Change(state=run.moved(phase="verify").state, steps=votes, chord=[vote.node for vote in votes])
