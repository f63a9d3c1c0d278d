"""The verification ladder: what follows a round's verdict."""

from collections.abc import Collection

from okstra_workers.contracts.base import digest_of
from okstra_workers.contracts.codes import FailureCode
from okstra_workers.contracts.job import SYNTHESIS_ID
from okstra_workers.contracts.steps import Change, Node, Review, Step
from okstra_workers.contracts.verdict import Verdict
from okstra_workers.pipeline import steps
from okstra_workers.pipeline.failures import failure
from okstra_workers.pipeline.judge import failure_code
from okstra_workers.pipeline.run import Run, accepted_text, extended, final_packets


def adjudicate(run: Run) -> Change:
    (vote,) = run.votes
    assert vote.outcome
    if not accepted_text(vote):
        message = f"The verifier gave no verdict. {vote.outcome.message}"
        return Change(end=failure(failure_code(vote.step, vote.outcome), message))
    return after_verdict(run, Verdict.model_validate_json(run.text(vote.step.node)))


def after_verdict(run: Run, verdict: Verdict) -> Change:
    stored = verdict.model_dump_json()
    run = run.moved(verdicts=[*run.state.verdicts, digest_of(stored)])
    named = f": {', '.join(verdict.failed_packet_ids)}" if verdict.failed_packet_ids else ""
    event = ("verdict", f"Round {run.state.round} {verdict.status}{named}.")
    return extended(_ladder(run, verdict), texts=[stored], events=[event])


def _ladder(run: Run, verdict: Verdict) -> Change:
    if verdict.status == "passed":
        return Change(state=run.state, end="passed")
    if run.state.round == 1:
        return _correct(run, verdict)
    if run.state.round == 2:
        return _escalate(run, verdict)
    return _reject(run, FailureCode.VERIFICATION_FAILED, "The output was still rejected after escalation.")


def _reject(run: Run, code: FailureCode, message: str) -> Change:
    return Change(state=run.state, end=failure(code, message))


def _named(verdict: Verdict) -> set[str]:
    return {steps.packet_node(name) for name in verdict.failed_packet_ids if name != SYNTHESIS_ID}


def _correct(run: Run, verdict: Verdict) -> Change:
    if run.setup.job.synthesize:
        review = Review(verdict=run.state.verdicts[-1], rejected=run.state.output)
        step = steps.synthesis_step(run.setup, list(run.packets), 2, review)
        return Change(state=run.moved(phase="synthesis", round=2).state, steps=[step])
    # With no synthesis to rewrite, a verdict on "the synthesis" is about the handoffs that are the output.
    named = _named(verdict) or {node.step.node for node in final_packets(run.packets.values())}
    return _redo(run, named, escalate=False)


def _escalate(run: Run, verdict: Verdict) -> Change:
    twice = _named(verdict) & _named(run.verdict(1))
    if not twice:
        message = "The output was rejected twice, and no packet was named in both verdicts."
        return _reject(run, FailureCode.VERIFICATION_FAILED, message)
    fresh = {name for name in twice if not run.nodes[name].step.escalated}
    if not fresh:
        message = (
            "The output was rejected twice, and each packet named in both verdicts was already escalated."
        )
        return _reject(run, FailureCode.ESCALATION_EXHAUSTED, message)
    return _redo(run, fresh, escalate=True)


def _redo(run: Run, named: Collection[str], *, escalate: bool) -> Change:
    """Redo the named packets and, since that supersedes their results, all that is downstream."""
    round_ = run.state.round + 1

    def again(node: Node) -> Step:
        step = node.step.model_copy(
            update={"mode": "corrective", "round": round_, "refusal": None, "review": None}
        )
        if step.node not in named:
            return step
        review = Review(verdict=run.state.verdicts[-1], rejected=accepted_text(node))
        if escalate:
            return steps.escalation(run.setup, step, review=review)
        return step.model_copy(update={"review": review})

    affected = {*named, *run.downstream(named)}
    redone = [again(node) for name, node in run.packets.items() if name in affected]
    return Change(state=run.moved(phase="packets", round=round_).state, steps=redone)
