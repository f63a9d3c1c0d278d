"""From a plan to its packets: questions, the verifier's review, and a person's approval."""

from collections.abc import Mapping, Sequence

from okstra_workers.model.base import digest_of
from okstra_workers.model.checks import Verdict
from okstra_workers.model.codes import FailureCode
from okstra_workers.model.errors import InvalidInput, Problem
from okstra_workers.model.job import Packet
from okstra_workers.model.pins import Decision
from okstra_workers.model.receipt import ProposedPlan, RoundVerdict
from okstra_workers.model.step import Change, Review
from okstra_workers.rules import questions, steps, work_orders
from okstra_workers.rules.failures import failure
from okstra_workers.rules.plans import Plan, last_packets, plan_problems, planned_job
from okstra_workers.rules.run import Run, extended
from okstra_workers.rules.staffing import gates_of, reviews_plan


def current_plan(run: Run) -> Plan:
    assert run.state.plan
    return Plan.model_validate_json(run.read(run.state.plan))


def begin(run: Run) -> Change:
    job, packets = run.setup.job, run.request.job.packets
    if job.role_slots:
        return _begin_work_order(run)
    if not packets:
        return _to_planner(run)
    if reviews_plan(job) or job.approve:
        return _adopt(run.moved(plan_by_user=True), Plan(packets=packets))
    return _release(run, packets)


def _begin_work_order(run: Run) -> Change:
    job, roster = run.setup.job, run.setup.agents
    if not (roster and work_orders.open_slots(job, roster)):
        return _staff(run.moved(plan_by_user=True), [])
    cycle = work_orders.cycle_failure(job, work_orders.fill(job, roster))
    return Change(state=run.state, end=cycle) if cycle else _to_planner(run)


def _staff(run: Run, choices: Sequence[work_orders.Choice]) -> Change:
    job = run.setup.job
    staffing = work_orders.fill(job, run.setup.agents, choices)
    run = run.with_setup(run.setup.model_copy(update={"staffing": staffing}))
    plan = Plan(packets=work_orders.packets_of(job, staffing))
    refusal = work_orders.unfilled_failure(job, staffing) or work_orders.cycle_failure(job, staffing)
    if not refusal and (problems := plan_problems(plan, job, run.setup.agents)):
        refusal = failure(FailureCode.JOB_INVALID, "; ".join(problems) + ".")
    if refusal:
        return Change(state=run.state, end=refusal, texts=[run.setup.model_dump_json()])
    seats = ", ".join(f"{seat.slot_id} by {seat.agent}" for seat in staffing if seat.agent)
    return extended(
        _adopt(run, plan), texts=[run.setup.model_dump_json()], events=[("planned", f"Staffed: {seats}.")]
    )


def _to_planner(run: Run, review: Review | None = None) -> Change:
    return Change(state=run.moved(phase="plan").state, steps=[steps.plan_step(run.setup, review)])


def _adopt(run: Run, plan: Plan) -> Change:
    stored = plan.model_dump_json()
    return extended(_proceed(run.moved(plan=digest_of(stored), plan_passed=False), plan), texts=[stored])


def after_plan(run: Run) -> Change:
    if run.setup.job.role_slots:
        return _staff(run, work_orders.Choices.model_validate_json(run.text(steps.PLAN_NODE)).slots)
    plan = Plan.model_validate_json(run.text(steps.PLAN_NODE))
    planned = ("planned", "Planned: " + ", ".join(packet.packet_id for packet in plan.packets) + ".")
    settled = {decision.id for decision in run.setup.decisions}
    unsettled = [question for question in plan.clarifications if question.id not in settled]
    # A person is asked once. What a later plan asks is assumed.
    if unsettled and not settled and run.setup.job.clarifications == "ask":
        stored = plan.model_dump_json()
        return extended(await_answers(run.moved(plan=digest_of(stored))), texts=[stored], events=[planned])
    decisions = [questions.assumed(question) for question in unsettled]
    run = _with_decisions(run, decisions)
    change = extended(_adopt(run, plan), notices=questions.assumptions(decisions))
    return extended(change, texts=[run.setup.model_dump_json()], events=[planned])


def _with_decisions(run: Run, decisions: Sequence[Decision]) -> Run:
    return run.with_setup(run.setup.model_copy(update={"decisions": [*run.setup.decisions, *decisions]}))


def await_answers(run: Run) -> Change:
    event = ("waiting", "Waiting for a person to answer the planner's questions.")
    return Change(state=run.moved(phase="questions").state, wait="answers", events=[event])


def await_approval(run: Run) -> Change:
    event = ("waiting", "Waiting for a person to approve the plan.")
    return Change(state=run.moved(phase="approval").state, wait="approval", events=[event])


def answered(run: Run, answers: Mapping[str, str], *, assume: bool) -> Change:
    plan = current_plan(run)
    decisions = questions.decide(plan.clarifications, answers, assume=assume)
    run = _with_decisions(run, decisions)
    expected = [questions.assumed(question).answer for question in plan.clarifications]
    # The plan was made on the recommendations. Any other answer needs a new one.
    change = (
        _adopt(run, plan) if [decision.answer for decision in decisions] == expected else _to_planner(run)
    )
    change = extended(change, notices=questions.assumptions(decisions), events=[("answered", "Answered.")])
    return extended(change, texts=[run.setup.model_dump_json()])


def approved(run: Run, edited: ProposedPlan | None) -> Change:
    plan, run = current_plan(run), run.moved(plan_approved=True)
    if edited is None or edited == ProposedPlan.model_validate(plan.model_dump()):
        return extended(_proceed(run, plan), events=[("approved", "The plan was approved.")])
    plan = Plan(**dict(edited))
    if problems := _edit_problems(run, plan):
        raise InvalidInput("The edited plan cannot be used.", [Problem("", problem) for problem in problems])
    change = _adopt(run.moved(plan_by_user=True), plan)
    return extended(change, events=[("approved", "The plan was edited and approved.")])


def _edit_problems(run: Run, plan: Plan) -> list[str]:
    """Models and gates were pinned and tried when the run began, so an edit cannot add any."""
    models, gates = run.setup.models, gates_of(run.request.job)
    problems = plan_problems(plan, run.setup.job, run.setup.agents) + (
        [] if plan.packets else ["packets: give at least one"]
    )
    for packet in plan.packets:
        if (model := packet.model or run.setup.worker) not in models:
            problems.append(
                f"packet '{packet.packet_id}': '{model}' is not a model of this run ({', '.join(models)})"
            )
        problems += [
            f"packet '{packet.packet_id}': '{g}' is not a gate of this run"
            for g in packet.gates
            if g not in gates
        ]
    return problems


def _proceed(run: Run, plan: Plan) -> Change:
    job = run.setup.job
    if reviews_plan(job) and not run.state.plan_passed:
        assert run.state.plan
        return Change(
            state=run.moved(phase="review").state, steps=[steps.review_step(run.setup, run.state.plan)]
        )
    if job.approve and not run.state.plan_approved:
        return await_approval(run)
    run = run.with_setup(run.setup.model_copy(update={"job": planned_job(job, plan)}))
    return extended(_release(run, plan.packets), texts=[run.setup.model_dump_json()])


def after_review(run: Run) -> Change:
    verdict = Verdict.model_validate_json(run.text(steps.REVIEW_NODE))
    stored = RoundVerdict(round=0, **dict(verdict)).model_dump_json()
    revised = bool(run.state.plan_verdicts)
    run = run.moved(plan_verdicts=[*run.state.plan_verdicts, digest_of(stored)])
    if verdict.status == "passed":
        change = _proceed(run.moved(plan_passed=True), current_plan(run))
    elif run.state.plan_by_user or revised:
        message = " ".join(["The verifier rejected the plan.", *verdict.issues])
        change = Change(state=run.state, end=failure(FailureCode.PLAN_INVALID, message, final=True))
    else:
        change = _to_planner(run, Review(verdict=digest_of(stored), rejected=run.state.plan))
    return extended(change, texts=[stored], events=[("verdict", f"The plan {verdict.status} its review.")])


def _release(run: Run, packets: Sequence[Packet]) -> Change:
    job = run.setup.job
    if job.output_schema is not None and not job.synthesize:
        (last,) = last_packets(packets)
        typed = last.model_copy(update={"output_schema": job.output_schema, "required": True})
        packets = [typed if packet is last else packet for packet in packets]
    work = [steps.packet_step(run.setup, packet) for packet in packets]
    notices = steps.unusable_fallbacks(run.setup, work) + work_orders.empty_slot_notices(run.setup.staffing)
    return Change(state=run.moved(phase="packets").state, steps=work, notices=notices)
