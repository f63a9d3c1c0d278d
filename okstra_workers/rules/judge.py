"""What becomes of one finished step: accept, retry, gate, repair, escalate or fail."""

from dataclasses import replace

from okstra_workers.model.base import digest_of
from okstra_workers.model.calls import Allowance
from okstra_workers.model.checks import GateRun
from okstra_workers.model.codes import ANSWERS, ErrorClass, FailureCode
from okstra_workers.model.receipt import ProposedPlan
from okstra_workers.model.step import Change, ItemEnding, Outcome, Refusal, Retry, Step
from okstra_workers.rules import budgets, failures, steps
from okstra_workers.rules.audit import listed
from okstra_workers.rules.batches import item_outcome
from okstra_workers.rules.evidence import Seen, seen_in
from okstra_workers.rules.replies import Finished, checks_citations, read_reply, seen_so_far
from okstra_workers.rules.run import extended, patches_of
from okstra_workers.rules.staffing import call_limits
from okstra_workers.rules.teams import team_steps

_STAGE_FAILURES = {
    "workspace": FailureCode.WORKSPACE_UNAVAILABLE,
    "listing": FailureCode.WORKSPACE_UNAVAILABLE,
    "item": FailureCode.ITEMS_FAILED,
    "combine": FailureCode.WORKSPACE_UNAVAILABLE,
    "setup": FailureCode.GATE_UNAVAILABLE,
    "gate": FailureCode.GATE_UNAVAILABLE,
    "plan": FailureCode.PLAN_FAILED,
    "packet": FailureCode.PACKET_FAILED,
    "synthesis": FailureCode.SYNTHESIS_FAILED,
    "verify": FailureCode.VERIFIER_UNAVAILABLE,
}
_PROBLEMS_IN_A_MESSAGE = 10


def judge(finished: Finished, jitter: float) -> Change:
    error_class, findings = finished.result.error_class, finished.findings
    step = finished.step
    if finished.result.item:
        return _after_item(finished, finished.result.item)
    if step.item and not error_class:
        return Change(delegate=True)
    if findings.collision and (step.stage == "combine" or (step.packet and step.calls_a_model)):
        message = f"Patches conflict in {listed(findings.collision.paths)}."
        return Change(outcome=Outcome(status="deferred", collision=findings.collision, message=message))
    if error_class and error_class not in ANSWERS:
        return _after_error(finished, jitter)
    return _after_gate(finished, findings.gate) if findings.gate else _after_reply(finished)


def _after_item(finished: Finished, ending: ItemEnding) -> Change:
    if ending.failure and ending.failure.budget_limit in budgets.OF_A_WHOLE_RUN:
        message = f"{finished.step.title} is unfinished. {ending.failure.message}"
        return Change(
            retry=Retry(finished.tries), halt=ending.failure.model_copy(update={"message": message})
        )
    return Change(outcome=item_outcome(ending))


def _after_budget(finished: Finished, allowance: Allowance) -> Change:
    setup, result = finished.setup, finished.result
    message, limit = budgets.explain(result, allowance, setup), budgets.limit_of(allowance, setup)
    if not budgets.stops_the_run(result):
        return _fail(
            finished,
            Outcome(status="failed", error_class=result.error_class, message=message, budget_limit=limit),
        )
    # The step stays as it is, even an optional one, for `resume` to take up.
    message = f"{finished.step.title} was {'not started' if result.final else 'stopped'}. {message}"
    halt = failures.failure(FailureCode.BUDGET_EXCEEDED, message, budget_limit=limit)
    return Change(retry=Retry(finished.tries), halt=halt)


def _after_error(finished: Finished, jitter: float) -> Change:
    setup, step, result = finished.setup, finished.step, finished.result
    if result.exhausted:
        return _after_budget(finished, result.exhausted)
    retry = failures.retry_after(result, finished.tries, call_limits(setup, step.model).max_attempts, jitter)
    if retry is None:
        failed = Outcome(status="failed", error_class=result.error_class, message=failures.explain(result))
        return _fail(finished, failed)
    if not (finished.findings.files_read and checks_citations(setup, step)):
        return Change(retry=retry)
    seen = seen_so_far(finished).model_dump_json()
    tries = retry.tries.model_copy(update={"seen": digest_of(seen)})
    return Change(retry=replace(retry, tries=tries), texts=[seen])


def _after_reply(finished: Finished) -> Change:
    step, reading = finished.step, read_reply(finished)
    outcome = Outcome(status="accepted", **reading.fields)
    if reading.flaws:
        problems = [flaw.message for flaw in reading.flaws]
        refused = {
            "status": "refused",
            "text": finished.result.text,
            "error_class": reading.flaws[0].error_class,
            "message": " ".join(problems[:_PROBLEMS_IN_A_MESSAGE]),
        }
        change = _climb(finished, step, outcome.model_copy(update=refused), problems)
    elif step.packet and step.stage == "plan":
        members = team_steps(finished.setup, step, ProposedPlan.model_validate_json(reading.texts[0]))
        change = Change(outcome=outcome.model_copy(update={"status": "planned"}), steps=members)
    elif step.packet and step.packet.gates:
        gate = steps.gated(step, step.packet.gates[0], outcome)
        change = Change(outcome=outcome.model_copy(update={"status": "gated"}), steps=[gate])
    else:
        change = Change(outcome=outcome)
    return extended(change, texts=reading.texts, notices=reading.notices)


def gate_verdict(name: str, ran: GateRun) -> str:
    how = "timed out" if ran.exit_code is None else f"exited {ran.exit_code}"
    return f"Gate '{name}' passed." if ran.passed else f"Gate '{name}' failed: it {how}."


def _after_gate(finished: Finished, ran: GateRun) -> Change:
    step = finished.step
    if not (step.packet and step.candidate and step.gate):
        return Change(outcome=Outcome(status="accepted", gate=ran, patches=patches_of(finished.inputs)))
    outcome = step.candidate.model_copy(update={"gate": ran})
    if not ran.passed:
        message = gate_verdict(step.gate, ran)
        refused = outcome.model_copy(update={"status": "refused", "message": message})
        own = steps.ungated(finished.setup, step)
        return _climb(finished, own, refused, [f"{message} Its output:\n{ran.output}"])
    gates = list(dict.fromkeys(step.packet.gates))
    if later := gates[gates.index(step.gate) + 1 :]:
        following = steps.gated(step, later[0], step.candidate)
        return Change(outcome=outcome.model_copy(update={"status": "gated"}), steps=[following])
    return Change(outcome=outcome)


def _climb(finished: Finished, step: Step, refused: Outcome, problems: list[str]) -> Change:
    """The handoff ladder: one repair, then one escalation for a packet."""
    setup = finished.setup
    refusal = Refusal(reply=refused.text, problems=problems, patch=refused.patch)
    again = step.model_copy(update={"refusal": refusal, "seen": refused.seen})
    if step.calls_a_model and step.mode in ("first", "corrective"):
        return Change(outcome=refused, steps=[again.model_copy(update={"mode": "repair"})])
    failed = _fail(finished, refused.model_copy(update={"status": "failed"}))
    if not step.packet or step.escalated or step.team or step.is_managers:
        return failed
    if not steps.can_take(setup, setup.lead, step):
        return extended(failed, notices=[steps.cannot_escalate(setup, step)])
    return Change(outcome=refused, steps=[steps.escalation(setup, again)])


def failure_code(step: Step, outcome: Outcome) -> FailureCode:
    if outcome.error_class in (ErrorClass.BUDGET_EXCEEDED, ErrorClass.BUDGET_UNMEASURABLE):
        return FailureCode(outcome.error_class)
    if outcome.error_class == ErrorClass.MAX_BUDGET:
        return FailureCode.BUDGET_EXCEEDED
    if step.is_managers:
        return FailureCode.PACKET_FAILED
    if step.stage == "plan" and outcome.text:
        return FailureCode.PLAN_INVALID
    return FailureCode.PACKET_FAILED if outcome.gate else _STAGE_FAILURES[step.stage]


def _fail(finished: Finished, outcome: Outcome) -> Change:
    step = finished.step
    # Its own changes are dropped, but its dependants still build on what came before it.
    dropped: dict[str, object] = {"patch": None, "changed": [], "deleted": [], "data": None}
    change = Change(outcome=outcome.model_copy(update=dropped | {"patches": patches_of(finished.inputs)}))
    title = steps.ungated(finished.setup, step).title if outcome.gate else step.title
    message = f"{title} failed. {outcome.message}"
    if step.stage == "verify" and not step.plan:
        return change  # a missing vote is for the round to weigh
    if step.item and not finished.result.final:
        return change  # a bad item does not stop the others; the end of the budget does
    if step.stage == "critic" or (step.packet and not step.item and not step.packet.required):
        return _with_upstream_seen(
            finished, replace(change, notices=[f"{message} It is optional, so the run went on."])
        )
    halt = failures.failure(failure_code(step, outcome), message, budget_limit=outcome.budget_limit)
    return replace(change, halt=halt)


def _with_upstream_seen(finished: Finished, change: Change) -> Change:
    if not (change.outcome and finished.step.packet and finished.setup.workspace):
        return change
    upstream = [node.outcome.seen for node in finished.inputs if node.outcome]
    seen = seen_in(upstream, Seen(), finished.read).model_dump_json()
    return replace(change, outcome=change.outcome.model_copy(update={"seen": digest_of(seen)}), texts=[seen])
