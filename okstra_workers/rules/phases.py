"""What a run does next once it is quiet."""

from collections.abc import Callable
from dataclasses import replace

from okstra_workers.jobs.templating import varies_workspace
from okstra_workers.model.pins import Request, Setup, WorkspacePin
from okstra_workers.model.receipt import RoleRecord
from okstra_workers.model.step import Change, Phase, ReadText, RunState, Terms, gate_capability
from okstra_workers.rules import batches, budgets, closing, planning, reuse, rounds, steps
from okstra_workers.rules.run import Run, extended
from okstra_workers.rules.staffing import gates_of


def start(state: RunState, request: Request, setup: Setup, roles: list[RoleRecord], read: ReadText) -> Change:
    run = Run(state, setup, {}, read, known_request=request).with_setup(setup).moved(roles=roles)
    if (
        setup.job.workspace
        and not setup.workspace
        and not (setup.job.for_each and varies_workspace(request.job))
    ):
        change = Change(state=run.moved(phase="prepare").state, steps=[steps.workspace_step()])
    else:
        change = _try_gates(run)
    names = {pin.capability: _describe(setup, name) for name, pin in setup.models.items()}
    names |= {gate_capability(name): f"gate '{name}'" for name in gates_of(request.job)}
    started = ("started", "Started with " + ", ".join(f"{role.role} '{role.model}'" for role in roles) + ".")
    change = extended(change, texts=[setup.model_dump_json()], events=[started])
    change = extended(change, notices=setup.job.imported.notices if setup.job.imported else [])
    terms = Terms(setup.job.budget, budgets.default_budget(request.job, setup), names)
    return replace(_reusing(run, change), terms=terms)


def _describe(setup: Setup, model: str) -> str:
    pin = setup.models[model]
    details = filter(None, [pin.runtime, pin.model_id, pin.effort and f"effort {pin.effort}"])
    return f"model '{model}' ({', '.join(details)})"


def _after_prepare(run: Run) -> Change:
    pin = WorkspacePin.model_validate_json(run.text(steps.WORKSPACE_NODE))
    run = run.with_setup(run.setup.model_copy(update={"workspace": pin}))
    return extended(_try_gates(run), texts=[run.setup.model_dump_json()])


def _try_gates(run: Run) -> Change:
    """No model is paid until some worker has shown that it can run each gate."""
    if run.setup.job.for_each:  # each item does the rest for itself
        return extended(
            batches.begin(run), notices=run.setup.workspace.notices if run.setup.workspace else []
        )
    setups = [steps.setup_step(name) for name in gates_of(run.request.job)]
    change = Change(state=run.moved(phase="preflight").state, steps=setups) if setups else planning.begin(run)
    return extended(change, notices=run.setup.workspace.notices if run.setup.workspace else [])


_AFTER: dict[Phase, Callable[[Run], Change]] = {
    "prepare": _after_prepare,
    "preflight": planning.begin,
    "plan": planning.after_plan,
    "questions": planning.await_answers,
    "review": planning.after_review,
    "approval": planning.await_approval,
    "packets": closing.after_packets,
    "combine": closing.after_combine,
    "gates": closing.after_gates,
    "synthesis": closing.after_synthesis,
    "critic": closing.to_verifiers,
    "listing": batches.after_listing,
    "items": batches.after_items,
    "summaries": batches.after_summaries,
    "verify": rounds.adjudicate,
}


def _reusing(run: Run, change: Change) -> Change:
    return reuse.take_over(run, change) if run.setup.job.reuse else change


def next_phase(run: Run) -> Change:
    return Change(end=run.halt) if run.halt else _reusing(run, _AFTER[run.state.phase](run))
