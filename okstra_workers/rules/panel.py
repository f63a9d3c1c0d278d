"""Counting the votes of a round."""

from collections.abc import Sequence

from okstra_workers.model.checks import Check, Verdict
from okstra_workers.model.pins import Setup
from okstra_workers.model.receipt import RoundVerdict, Vote


def tally(votes: Sequence[Vote], quorum: str, round_: int) -> RoundVerdict | None:
    """None where the missing votes could change the result. The whole panel counts, and a tie fails."""
    given = [vote.verdict for vote in votes if vote.verdict]
    passing = [verdict for verdict in given if verdict.status == "passed"]
    needed = len(votes) if quorum == "all" else len(votes) // 2 + 1
    if len(passing) >= needed:
        verdict = _merged(passing)
    elif len(passing) + len(votes) - len(given) < needed:
        verdict = _merged([verdict for verdict in given if verdict.status == "failed"])
    else:
        return None
    dissent = [vote for vote in votes if vote.verdict and vote.verdict.status != verdict.status]
    return RoundVerdict(
        round=round_, votes=list(votes) if len(votes) > 1 else [], dissent=dissent, **dict(verdict)
    )


def _merged(verdicts: Sequence[Verdict]) -> Verdict:
    if len(verdicts) == 1:
        return verdicts[0]
    by_id: dict[str, list[Check]] = {}
    for check in (check for verdict in verdicts for check in verdict.checks):
        by_id.setdefault(check.check_id, []).append(check)
    # A check that any of them failed is a defect, with the evidence of each.
    failed_or_first = (
        [check for check in same if check.status == "failed"] or same[:1] for same in by_id.values()
    )
    return Verdict(
        status=verdicts[0].status,
        failed_packet_ids=list(
            dict.fromkeys(name for verdict in verdicts for name in verdict.failed_packet_ids)
        ),
        checks=list(dict.fromkeys(check for checks in failed_or_first for check in checks)),
        issues=list(dict.fromkeys(issue for verdict in verdicts for issue in verdict.issues)),
    )


def advice(setup: Setup, votes: Sequence[Vote], round_: int) -> list[str]:
    """What a reader should know about the panel. It changes no result."""
    if len(votes) < 2:
        return []
    pins = [setup.models[vote.model] for vote in votes]
    # Two commands are different programs, unless they name the same model.
    models = {(pin.runtime, pin.model_id or (pin.name if pin.runtime == "command" else None)) for pin in pins}
    notices = []
    if len(models) == 1:
        notices.append("The panel is all one model, so its members are likely to share mistakes.")
    marks = [(vote.model, vote.verdict.checks) for vote in votes if vote.verdict]
    for index, (model, checks) in enumerate(marks):
        statuses = {check.status for check in checks}
        others = [{check.status for check in other} for _, other in marks[:index] + marks[index + 1 :]]
        if len(checks) > 1 and len(statuses) == 1 and others and all(len(other) > 1 for other in others):
            notices.append(
                f"In round {round_}, verifier '{model}' marked every check {min(statuses)}, "
                "and the others did not."
            )
    return notices
