"""Taking a quiet run through the lifecycle's table, until it has steps to do, waits for a person, or ends."""

from collections.abc import Mapping
from dataclasses import replace

from okstra_workers.model.pins import Request, Setup
from okstra_workers.model.receipt import ProposedPlan, RoleRecord
from okstra_workers.model.step import ReadText, RunState, gate_capability
from okstra_workers.rules import approval, budgets, lifecycle, questions, reuse
from okstra_workers.rules.kinds.gate_setup import gates_of
from okstra_workers.rules.run import DONE, Move, Run
from okstra_workers.rules.step import Change, Terms


def start(state: RunState, request: Request, setup: Setup, roles: list[RoleRecord], read: ReadText) -> Change:
    run = Run(state, setup, {}, read)
    run.request = request
    run.update(roles=roles, setup=run.keep(setup.model_dump_json()))
    staff = ", ".join(f"{role.role} '{role.model}'" for role in roles)
    run.events.append(("started", f"Started with {staff}."))
    run.notices += setup.job.imported.notices if setup.job.imported else []
    names = {pin.capability: _describe(setup, name) for name, pin in setup.models.items()}
    names |= {gate_capability(name): f"gate '{name}'" for name in gates_of(request.job)}
    terms = Terms(setup.job.budget, budgets.default_budget(request.job, setup), names)
    return replace(_follow(run, DONE), terms=terms)


def _describe(setup: Setup, model: str) -> str:
    pin = setup.models[model]
    details = filter(None, [pin.runtime, pin.model_id, pin.effort and f"effort {pin.effort}"])
    return f"model '{model}' ({', '.join(details)})"


def next_phase(run: Run) -> Change:
    if run.halt:
        return _follow(run, Move("failed", failure=run.halt))
    return _follow(run, lifecycle.rules_of(run.state.phase).conclude(run))


def answered(run: Run, answers: Mapping[str, str], *, assume: bool) -> Change:
    return _follow(run, questions.answered(run, answers, assume=assume))


def approved(run: Run, edited: ProposedPlan | None) -> Change:
    return _follow(run, approval.approved(run, edited))


def _follow(run: Run, said: Change | Move) -> Change:
    while isinstance(said, Move):
        said = _take(run, said)
    change = replace(
        said, state=run.state, texts=list(run.texts.values()), notices=run.notices, events=run.events
    )
    return reuse.take_over(run, change) if run.setup.job.reuse else change


def _take(run: Run, move: Move) -> Change | Move:
    """The one place where a run's phase changes."""
    match lifecycle.after(run.state.phase, move.event):
        case "failed":
            return Change(end=move.failure)
        case "passed" | "unverified" as status:
            return Change(end=status)
        case phase:
            run.update(phase=phase)
            if move.steps:
                return Change(steps=move.steps, revive=move.revive)
            return lifecycle.rules_of(phase).begin(run)
