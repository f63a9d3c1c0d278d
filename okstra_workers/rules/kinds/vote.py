"""One verifier's vote on the output. The votes of a round are a chord, and are counted together."""

from collections.abc import Sequence
from typing import Any, Self

from pydantic import Field

from okstra_workers.model.checkpoints import Instruction
from okstra_workers.model.checks import Check, Verdict
from okstra_workers.model.job import Job
from okstra_workers.model.pins import Setup
from okstra_workers.model.receipt import RoundVerdict, Vote
from okstra_workers.model.step import Outcome, ReadText, RunState
from okstra_workers.rules.kinds import consent, redo
from okstra_workers.rules.revising import committed_of, revision_asks, undone
from okstra_workers.rules.run import DONE, Move, Run, failed
from okstra_workers.rules.step import Change, Finished, Node, Step
from okstra_workers.rules.verdicts import Checklist, VerdictStep, criteria_of
from okstra_workers.views.format import clipped
from okstra_workers.views.parts import VerdictView

_PROMPT = """\
{% include "output.j2" %}
{{ advice }}\
# Your part: the verdict

Judge whether the output meets each criterion, and whether each handoff meets its packet's conditions. Take \
no claim on trust: check it where you can. Judge the soundness of the work, not whether its findings are \
welcome.
{% if step.asks %}

These checks need your answer too:
{% for id, question in step.asks.items() %}
- {{ id }}: {{ question }}
{% endfor %}
{% endif %}
{% if step.undone %}

The patch had these changes before the revision, and has them no longer:
{{ step.undone | data("earlier-changes", check="kept") }}
{% endif %}
{% if step.defects %}

Work that was rejected has come back unchanged. Each earlier defect is a check, which passes only if you \
show that the work does not have it:
{% for id, defect in step.defects.items() %}
{{ defect | data("defect", check=id) }}
{% endfor %}
{% endif %}

{% include "verdict.j2" %}
- "failed" names in `failedPacketIds` each packet whose handoff is at fault, or "synthesis" if the fault is \
only in how they were joined. Say in `issues` what must change.
"""
_DEFECT_CHARACTERS = 4000
_ABOUT_TEST_CHANGES = (
    "A gate passes only with the patch's own changes to tests or their settings, or a test has vanished. "
    "The task itself calls for each of those changes, and none weakens a test to let wrong work through."
)


class VoteStep(VerdictStep):
    kind = "vote"
    titled = "The verifier"
    prompt = _PROMPT
    sees_whole_patch = True

    asks: dict[str, str] = Field(default_factory=dict)
    """What code could not decide, by the id of its check."""
    defects: dict[str, str] = Field(default_factory=dict)
    undone: str = ""
    settled: int = 0
    """How many of the instructions are behind it, since their work is committed."""

    def checklist(self, setup: Setup, inputs: Sequence[Node], read: ReadText) -> Checklist:
        packets = [(node.step.packet, node.accepted_text) for node in inputs if node.step.packet]
        done = [f"done:{packet.packet_id}" for packet, handoff in packets if packet.done_when and handoff]
        required = [*criteria_of(setup.job), *done, *self.asks, *self.defects]
        return Checklist(required, [packet.packet_id for packet, _ in packets])

    def hearing(self, told: Sequence[Instruction]) -> Self:
        asks = {
            f"instruction:{number}": f"The work follows instruction {number}, unless a later one replaces it."
            for number in range(self.settled + 1, len(told) + 1)
        }
        return self.but(asks=self.asks | asks)

    def reuse_key(self, setup: Setup, submitted: Job) -> list[Any]:
        return [*(super().reuse_key(setup, submitted) or []), *self.asks]

    def fail(self, finished: Finished, outcome: Outcome) -> Change:
        """A missing vote is for the round to weigh."""
        return Change(outcome=finished.without_changes(outcome))

    def is_resumed(self, state: RunState) -> bool:
        return self.round == state.round and state.phase == "verify"

    def restarted(self, setup: Setup) -> Self:
        return self.but(mode="first", refusal=None, inherits=None)


def begin(run: Run) -> Change | Move:
    setup, round_ = run.setup, run.state.round
    if not setup.job.verify:
        return Move("changes_tests" if consent.is_needed(run) else "unchecked")
    advisers = [node.step.node for node in run.of_this_round(Step) if node.step.for_verifiers]
    lost, committed = undone(run), committed_of(setup, run.read)
    vote = VoteStep(
        node="",
        round=round_,
        needs=[*run.judged_work, *advisers],
        asks=_asks(run, lost),
        defects=_defects(run),
        undone=lost,
        settled=committed.instructions if committed else 0,
    ).hearing(run.told)
    votes = [
        vote.but(node=f"vote:{round_}:{index}").given_to_reader(setup, "verifier", model)
        for index, model in enumerate(setup.verifiers)
    ]
    return Change(steps=votes, chord=[vote.node for vote in votes])


def _asks(run: Run, lost: str) -> dict[str, str]:
    idle = [node.step.packet_id for node in run.own_writers if node.accepted_text and not node.own_patches]
    asks = {
        f"no_change:{name}": f"Packet {name} changed no file, and indeed none needed changing."
        for name in idle
    }
    asks |= revision_asks(run, lost)
    return asks | ({consent.CHECK_ID: _ABOUT_TEST_CHANGES} if consent.is_needed(run) else {})


def _defects(run: Run) -> dict[str, str]:
    """Those of each earlier verdict that rejected a patch which is here again."""
    now = {digest for node in run.writers for digest in node.work_digests}
    verdicts = [
        run.verdict(round_) for round_, had in run.state.rejected_patches.items() if now.intersection(had)
    ]
    found = [
        text
        for verdict in verdicts
        for text in VerdictView(verdict).problems or ["It was rejected, with no reason given."]
    ]
    defects = dict.fromkeys(clipped(text, _DEFECT_CHARACTERS) for text in found)  # each vote stores them
    return {f"defect:{number}": text for number, text in enumerate(defects, 1)}


def conclude(run: Run) -> Move:
    votes, absences, told = [], [], []
    for node, model in zip(run.of_this_round(VoteStep), run.setup.verifiers, strict=True):
        text = node.accepted_text
        votes.append(Vote(model=model, verdict=Verdict.model_validate_json(run.read(text)) if text else None))
        if node.outcome and not text:
            absences.append((node.step, node.outcome))
            told.append(f"Verifier '{model}' gave no verdict. {node.outcome.message}")
    verdict = tally(votes, run.setup.job.quorum, run.state.round)
    if verdict is None:
        step, outcome = absences[0]
        return failed(step.failure_code(outcome), " ".join(told), budget_limit=outcome.budget_limit)
    run.notices += [*told, *_advice(run.setup, votes, run.state.round)]
    move = redo.after_verdict(run, verdict)
    return Move("changes_tests") if move is DONE and consent.is_needed(run) else move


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
    panel = list(votes) if len(votes) > 1 else []
    return RoundVerdict(round=round_, votes=panel, dissent=dissent, **dict(verdict))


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


def _advice(setup: Setup, votes: Sequence[Vote], round_: int) -> list[str]:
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
