"""Combining the packets' patches into the run's one patch."""

from okstra_workers.model.base import digest_of
from okstra_workers.model.calls import CallResult
from okstra_workers.model.checks import Findings
from okstra_workers.model.codes import FailureCode
from okstra_workers.model.receipt import RoundVerdict
from okstra_workers.model.step import Outcome
from okstra_workers.rules.audit import unsafe
from okstra_workers.rules.kinds import redo
from okstra_workers.rules.revising import has_conflict_markers
from okstra_workers.rules.run import COMBINE_NODE, DONE, Move, Run
from okstra_workers.rules.step import Change, Done, Finished, Step, Tools, patches_of


class Combine(Step):
    kind = stage = "combine"
    fails_as = FailureCode.WORKSPACE_UNAVAILABLE
    waits_out_conflicts = True
    titled = "Combining the patches"

    def perform(self, tools: Tools) -> Done:
        return CallResult(), Findings(changes=tools.combine_patches())

    def judge(self, finished: Finished) -> Change:
        outcome, changes = Outcome(status="accepted", text=finished.result.text), finished.findings.changes
        if changes and (problems := unsafe(changes)):  # two sound patches can be unsound together
            return self.fail(finished, outcome.model_copy(update={"message": " ".join(problems)}))
        if not (changes and changes.patch):
            return Change(outcome=outcome)
        patch = {"patch": digest_of(changes.patch), "changed": changes.paths, "deleted": changes.deleted}
        return Change(outcome=outcome.model_copy(update=patch), texts=[changes.patch])


def begin(run: Run) -> Change | Move:
    has_patches = bool(patches_of(run.packets.values()))
    run.update(no_change=bool(run.writers) and not has_patches)
    if has_patches:
        return Change(steps=[Combine(node=COMBINE_NODE, round=run.state.round, needs=list(run.packets))])
    run.update(combined=None)
    return _unless_conflicted(run)


def _unless_conflicted(run: Run) -> Move:
    if not has_conflict_markers(run):
        return DONE
    verdict = RoundVerdict(
        round=run.state.round,
        decided_by="gates",
        status="failed",
        failed_packet_ids=[node.step.packet_id or "" for node in run.own_writers or run.writers],
        issues=["Conflict markers from the merge of the base are still in the files."],
    )
    return redo.after_verdict(run, verdict)


def conclude(run: Run) -> Move:
    if stuck := redo.stuck_teams(run):
        return Move("conflict", stuck)
    outcome = run.outcome(COMBINE_NODE)
    if outcome.collision:
        return redo.after_conflict(run, outcome.collision)
    run.update(combined=run.keep(outcome.model_dump_json()))
    if outcome.patch:
        return _unless_conflicted(run)
    verdict = RoundVerdict(
        round=run.state.round,
        decided_by="gates",
        status="failed",
        failed_packet_ids=[node.step.packet_id or "" for node in run.writers if node.own_patches],
        issues=["The patches undo each other, so that together they change nothing."],
    )
    return redo.after_verdict(run, verdict)
