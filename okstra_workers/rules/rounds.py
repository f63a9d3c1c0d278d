"""The verification ladder: what follows a round's verdict."""

from collections.abc import Collection

from okstra_workers.model.base import digest_of
from okstra_workers.model.checks import Verdict
from okstra_workers.model.codes import FailureCode
from okstra_workers.model.job import SYNTHESIS_ID
from okstra_workers.model.receipt import RoundVerdict, Vote
from okstra_workers.model.step import Change, Node, Review, Step
from okstra_workers.rules import panel, steps
from okstra_workers.rules.audit import listed
from okstra_workers.rules.failures import failure
from okstra_workers.rules.judge import failure_code
from okstra_workers.rules.run import Run, accepted_text, extended, final_packets


def adjudicate(run: Run) -> Change:
    ballots = [(node, accepted_text(node)) for node in run.votes]
    votes = [
        Vote(
            model=node.step.model or "", verdict=Verdict.model_validate_json(run.read(text)) if text else None
        )
        for node, text in ballots
    ]
    missing = [(node.step, node.outcome) for node, text in ballots if node.outcome and not text]
    absences = [f"Verifier '{step.model}' gave no verdict. {outcome.message}" for step, outcome in missing]
    verdict = panel.tally(votes, run.setup.job.quorum, run.state.round)
    if verdict is None:
        step, outcome = missing[0]
        code = failure_code(step, outcome)
        return Change(end=failure(code, " ".join(absences), budget_limit=outcome.budget_limit))
    advice = panel.advice(run.setup, votes, run.state.round)
    return extended(after_verdict(run, verdict), notices=[*absences, *advice])


def after_verdict(run: Run, verdict: RoundVerdict) -> Change:
    stored = verdict.model_dump_json()
    run = run.moved(verdicts=[*run.state.verdicts, digest_of(stored)])
    named = f": {listed(verdict.failed_packet_ids)}" if verdict.failed_packet_ids else ""
    event = ("verdict", f"Round {run.state.round} {verdict.status}{named}.")
    return extended(_ladder(run, verdict), texts=[stored], events=[event])


def _ladder(run: Run, verdict: RoundVerdict) -> Change:
    if verdict.status == "passed":
        return Change(state=run.state, end="passed")
    if not verdict.failed_packet_ids:
        return _reject(run, verdict, "No packet changed a file, so there is nothing to redo.")
    if run.state.round == 1:
        return _correct(run, verdict)
    if run.state.round == 2:
        return _escalate(run, verdict)
    return _reject(run, verdict, "The work was still rejected after escalation.")


def _reject(
    run: Run, verdict: RoundVerdict, message: str, code: FailureCode = FailureCode.VERIFICATION_FAILED
) -> Change:
    gates = verdict.issues if verdict.decided_by == "gates" else []
    return Change(state=run.state, end=failure(code, " ".join([*gates, message])))


def _named(verdict: Verdict) -> set[str]:
    return {steps.packet_node(name) for name in verdict.failed_packet_ids if name != SYNTHESIS_ID}


def _correct(run: Run, verdict: RoundVerdict) -> Change:
    if run.setup.job.synthesize and verdict.decided_by != "gates":
        review = Review(
            verdict=run.state.verdicts[-1], rejected=accepted_text(run.nodes[steps.SYNTHESIS_NODE])
        )
        step = steps.synthesis_step(run.setup, run.checked_work, 2, review)
        return Change(state=run.moved(phase="synthesis", round=2).state, steps=[step])
    # With no synthesis to rewrite, a verdict on "the synthesis" is about the handoffs that are the output.
    named = _named(verdict) or {node.step.node for node in final_packets(run.packets.values())}
    return _redo(run, named, escalate=False)


def _escalate(run: Run, verdict: RoundVerdict) -> Change:
    twice = _named(verdict) & _named(run.verdict(1))
    if not twice:
        return _reject(run, verdict, "The work was rejected twice, and no packet was named in both verdicts.")
    if teams := sorted(run.nodes[name].step.title for name in twice if run.nodes[name].step.is_managers):
        return _reject(run, verdict, f"{teams[0]} was named in both verdicts, and a team is never escalated.")
    fresh = [run.again(run.nodes[name], 3) for name in sorted(twice) if not run.nodes[name].step.escalated]
    if not fresh:
        message = "The work was rejected twice, and each packet named in both verdicts was already escalated."
        return _reject(run, verdict, message, FailureCode.ESCALATION_EXHAUSTED)
    possible = {step.node for step in fresh if steps.can_take(run.setup, run.setup.lead, step)}
    notices = [steps.cannot_escalate(run.setup, step) for step in fresh if step.node not in possible]
    if not possible:
        return extended(_reject(run, verdict, "The work was rejected twice. " + notices[0]), notices=notices)
    return extended(_redo(run, possible, escalate=True), notices=notices)


def _redo(run: Run, named: Collection[str], *, escalate: bool) -> Change:
    """Redo the named packets and, since that supersedes their results, all that is downstream."""
    round_ = run.state.round + 1

    def redone(node: Node) -> Step:
        step = run.again(node, round_)
        if step.node not in named:
            return step
        patch = node.outcome.patch if node.outcome else None
        review = Review(verdict=run.state.verdicts[-1], rejected=accepted_text(node), patch=patch)
        step = step.model_copy(update={"review": review})
        return steps.escalation(run.setup, step) if escalate else step

    affected = {*named, *run.downstream(named)}
    again = [redone(node) for name, node in run.packets.items() if name in affected]
    return Change(state=run.moved(phase="packets", round=round_).state, steps=again)
