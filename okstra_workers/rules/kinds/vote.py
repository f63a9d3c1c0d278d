"""One verifier's vote on the output. The votes of a round are a chord, and are counted together."""

from collections.abc import Sequence
from typing import ClassVar, Self

from okstra_workers.model.checks import Verdict
from okstra_workers.model.pins import Setup
from okstra_workers.model.receipt import Vote
from okstra_workers.model.step import Outcome, ReadText, RunState
from okstra_workers.rules import panel
from okstra_workers.rules.kinds import redo
from okstra_workers.rules.run import Move, Run, failed
from okstra_workers.rules.step import Change, Finished, Node, Step
from okstra_workers.rules.verdicts import Checklist, VerdictStep, criteria_of

_PROMPT = """\
{% include "output.j2" %}
{{ advice }}\
# Your part: the verdict

Judge whether the output meets each criterion, and whether each handoff meets its packet's conditions. Take \
no claim on trust: check it where you can. Judge the soundness of the work, not whether its findings are \
welcome.

{% include "verdict.j2" %}
- "failed" names in `failedPacketIds` each packet whose handoff is at fault, or "synthesis" if the fault is \
only in how they were joined. Say in `issues` what must change.
"""


class VoteStep(VerdictStep):
    kind = "vote"
    title: ClassVar[str] = "The verifier"
    prompt = _PROMPT

    def checklist(self, setup: Setup, inputs: Sequence[Node], read: ReadText) -> Checklist:
        packets = [(node.step.packet, node.accepted_text) for node in inputs if node.step.packet]
        done = [f"done:{packet.packet_id}" for packet, handoff in packets if packet.done_when and handoff]
        return Checklist([*criteria_of(setup.job), *done], [packet.packet_id for packet, _ in packets])

    def fail(self, finished: Finished, outcome: Outcome) -> Change:
        """A missing vote is for the round to weigh."""
        return Change(outcome=finished.without_changes(outcome))

    def is_resumed(self, state: RunState) -> bool:
        return self.round == state.round and state.phase == "verify"

    def restarted(self, setup: Setup) -> Self:
        return self.but(mode="first", refusal=None)


def begin(run: Run) -> Change | Move:
    setup, round_ = run.setup, run.state.round
    if not setup.job.verify:
        return Move("unchecked")
    advisers = [node.step.node for node in run.of_this_round(Step) if node.step.for_verifiers]
    vote = VoteStep(node="", round=round_, needs=[*run.judged_work, *advisers])
    votes = [
        vote.but(node=f"vote:{round_}:{index}").given_to_reader(setup, "verifier", model)
        for index, model in enumerate(setup.verifiers)
    ]
    return Change(steps=votes, chord=[vote.node for vote in votes])


def conclude(run: Run) -> Move:
    votes, absences, told = [], [], []
    for node, model in zip(run.of_this_round(VoteStep), run.setup.verifiers, strict=True):
        text = node.accepted_text
        votes.append(Vote(model=model, verdict=Verdict.model_validate_json(run.read(text)) if text else None))
        if node.outcome and not text:
            absences.append((node.step, node.outcome))
            told.append(f"Verifier '{model}' gave no verdict. {node.outcome.message}")
    verdict = panel.tally(votes, run.setup.job.quorum, run.state.round)
    if verdict is None:
        step, outcome = absences[0]
        return failed(step.failure_code(outcome), " ".join(told), budget_limit=outcome.budget_limit)
    run.notices += [*told, *panel.advice(run.setup, votes, run.state.round)]
    return redo.after_verdict(run, verdict)
