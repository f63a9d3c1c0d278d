"""The phase in which a person approves the plan, or edits it."""

from okstra_workers.model.errors import InvalidInput, Problem
from okstra_workers.model.job import configured_gates
from okstra_workers.model.receipt import ProposedPlan
from okstra_workers.rules.plans import Plan, adopt, current_plan, plan_problems
from okstra_workers.rules.run import DONE, Move, Run
from okstra_workers.rules.step import Change


def begin(run: Run) -> Change | Move:
    if run.state.plan_approved or not run.setup.job.approve:
        return DONE
    run.events.append(("waiting", "Waiting for a person to approve the plan."))
    return Change(wait="approval")


conclude = begin  # a run that is resumed here waits again


def approved(run: Run, edited: ProposedPlan | None) -> Move:
    run.update(plan_approved=True)
    if edited is None or edited == ProposedPlan.model_validate(current_plan(run).model_dump()):
        run.events.append(("approved", "The plan was approved."))
        return DONE
    plan = Plan(**dict(edited))
    if problems := _edit_problems(run, plan):
        raise InvalidInput("The edited plan cannot be used.", [Problem("", problem) for problem in problems])
    run.update(plan_by_user=True)
    adopt(run, plan)
    run.events.append(("approved", "The plan was edited and approved."))
    return Move("edited")


def _edit_problems(run: Run, plan: Plan) -> list[str]:
    """Models and gates were pinned and tried when the run began, so an edit cannot add any."""
    models, gates = run.setup.models, configured_gates(run.request.job)
    problems = plan_problems(plan, run.setup.job, run.setup.agents)
    problems += [] if plan.packets else ["packets: give at least one"]
    for packet in plan.packets:
        place = f"packet '{packet.packet_id}'"
        if (model := packet.model or run.setup.worker) not in models:
            problems.append(f"{place}: '{model}' is not a model of this run ({', '.join(models)})")
        problems += [f"{place}: '{g}' is not a gate of this run" for g in packet.gates if g not in gates]
    return problems
