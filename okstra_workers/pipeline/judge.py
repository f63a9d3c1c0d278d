"""What becomes of one finished step: accept, retry, repair, escalate or fail."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from okstra_workers.contracts.base import digest_of
from okstra_workers.contracts.codes import ErrorClass, FailureCode
from okstra_workers.contracts.pins import Setup
from okstra_workers.contracts.steps import Change, Node, Outcome, Refusal, Result, Step, Tries
from okstra_workers.pipeline import failures, handoffs, steps
from okstra_workers.pipeline.handoffs import Flaw
from okstra_workers.pipeline.plans import read_plan
from okstra_workers.pipeline.staffing import call_limits
from okstra_workers.pipeline.structured import InvalidReply
from okstra_workers.pipeline.verdicts import checklist, read_verdict

_STAGE_FAILURES = {
    "workspace": FailureCode.WORKSPACE_UNAVAILABLE,
    "plan": FailureCode.PLAN_FAILED,
    "packet": FailureCode.PACKET_FAILED,
    "synthesis": FailureCode.SYNTHESIS_FAILED,
    "verify": FailureCode.VERIFIER_UNAVAILABLE,
}
_PROBLEMS_IN_A_MESSAGE = 10


@dataclass(frozen=True)
class Finished:
    """A step with its result, and all that the rules may read to judge it."""

    setup: Setup
    step: Step
    inputs: Sequence[Node]
    tries: Tries
    result: Result
    reply: str


def judge(finished: Finished, jitter: float) -> Change:
    step, result = finished.step, finished.result
    if result.error_class and result.error_class not in failures.ANSWERS:
        max_attempts = call_limits(finished.setup, step.model).max_attempts
        if retry := failures.retry_after(result, finished.tries, max_attempts, jitter):
            return Change(retry=retry)
        failed = Outcome(status="failed", error_class=result.error_class, message=failures.explain(result))
        return _fail(step, failed)
    kept, flaws = _read(finished)
    claimed = handoffs.claimed_status(finished.reply) if step.packet else None
    if not flaws:
        accepted = Outcome(status="accepted", text=digest_of(kept), claimed_status=claimed)
        return Change(outcome=accepted, texts=[] if accepted.text == result.text else [kept])
    refused = Outcome(
        status="refused",
        text=result.text,
        claimed_status=claimed,
        error_class=flaws[0].error_class,
        message=" ".join(flaw.message for flaw in flaws[:_PROBLEMS_IN_A_MESSAGE]),
    )
    refusal = Refusal(reply=result.text, problems=[flaw.message for flaw in flaws])
    return _climb(finished.setup, step, refused, refusal)


def _read(finished: Finished) -> tuple[str, list[Flaw]]:
    """The text to keep from the reply, or its flaws."""
    reply, job = finished.reply, finished.setup.job
    try:
        match finished.step.stage:
            case "packet":
                return reply, handoffs.handoff_flaws(reply)
            case "synthesis":
                return reply, handoffs.synthesis_flaws(reply)
            case "plan":
                return read_plan(reply, job).model_dump_json(), []
            case "verify":
                return read_verdict(reply, checklist(job, finished.inputs)).model_dump_json(), []
            case "workspace":
                return reply, []
    except InvalidReply as invalid:
        kind = ErrorClass.BAD_STRUCTURED_OUTPUT if reply.strip() else ErrorClass.EMPTY_REPLY
        return reply, [Flaw(problem, kind) for problem in invalid.problems]


def _climb(setup: Setup, step: Step, refused: Outcome, refusal: Refusal) -> Change:
    """The handoff ladder: one repair, then one escalation for a packet."""
    if step.mode in ("first", "corrective"):
        return Change(outcome=refused, steps=[step.model_copy(update={"mode": "repair", "refusal": refusal})])
    if step.packet and not step.escalated:
        return Change(outcome=refused, steps=[steps.escalation(setup, step, refusal=refusal)])
    return _fail(step, refused.model_copy(update={"status": "failed"}))


def failure_code(step: Step, outcome: Outcome) -> FailureCode:
    if outcome.error_class in (ErrorClass.BUDGET_EXCEEDED, ErrorClass.BUDGET_UNMEASURABLE):
        return FailureCode(outcome.error_class)
    if step.stage == "plan" and outcome.error_class in failures.ANSWERS:
        return FailureCode.PLAN_INVALID
    return _STAGE_FAILURES[step.stage]


def _fail(step: Step, outcome: Outcome) -> Change:
    change = Change(outcome=outcome)
    message = f"{step.title} failed. {outcome.message}"
    if step.stage == "verify":
        return change  # a missing vote is for the round to weigh
    if step.packet and not step.packet.required:
        return replace(change, notices=[f"{message} It is optional, so the run went on."])
    return replace(change, halt=failures.failure(failure_code(step, outcome), message))
