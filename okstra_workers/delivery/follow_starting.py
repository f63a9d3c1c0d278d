"""Starting a revision for what has gathered on a pull request, or saying why not."""

from contextlib import suppress

from okstra_workers.config.masking import masked
from okstra_workers.delivery.follow_budget import pools_of
from okstra_workers.delivery.follow_files import Branch, NeedsAPerson
from okstra_workers.delivery.follow_look import Look
from okstra_workers.ledger.records import StoredRun
from okstra_workers.ledger.texts import MissingText
from okstra_workers.ledger.uploads import Upload
from okstra_workers.model.base import digest_of
from okstra_workers.model.codes import PROGRAM
from okstra_workers.model.errors import DeliveryRefused, InvalidInput, LedgerFull, NotFound, OverLimit
from okstra_workers.model.following import Begun, Causes
from okstra_workers.model.forge import ForgeCheck
from okstra_workers.model.job import Budget
from okstra_workers.rules import shared_budget
from okstra_workers.rules.feedback import MOST_LOGS, Feedback, feedback
from okstra_workers.rules.following import keys_of
from okstra_workers.service.branch_revising import BranchFiles, BranchRevising
from okstra_workers.service.pinning import largest_workspace_mb
from okstra_workers.service.runs import request_of
from okstra_workers.views.format import counted, listed
from okstra_workers.views.inert import inert, inert_code
from okstra_workers.workspace.clone import Clone

_LONGEST_STEM = 100


class NotYet(Exception):
    """With a sentence for the delivery's note, if the wait may be long."""


def start(look: Look, causes: Causes) -> None:
    """Raises NotYet."""
    try:
        _start(look, causes)
    except (OverLimit, LedgerFull) as lack:
        raise NotYet(f"The next revision waits. {lack}") from None
    except DeliveryRefused:
        raise
    except (InvalidInput, MissingText) as error:
        look.stop(f"It cannot be revised. {error}", begun=None)
    finally:
        if (begun := look.following.begun) and not _head(look, begun.run_id):
            look.save(begun=None)


def adopt(look: Look, begun: Begun) -> None:
    """For a revision that has been submitted. A turn may have ended between the two."""
    causes = begun.causes
    reasons = [counted(len(causes.comments), "comment")] if causes.comments else []
    reasons += [counted(len(causes.checks), "red check")] if causes.checks else []
    reasons += ["a conflict with the base"] if causes.conflicts_with else []
    event = f"Revision {begun.run_id} has started, for {listed(reasons)}."
    look.save(event, revisions=[*look.following.revisions, begun.run_id], gathering=Causes())


def stop_at_budget(look: Look) -> None:
    again = f"`{PROGRAM} deliver {look.turn.order.run_id} --follow` goes on, with as much again."
    spent = {pool.owner: pool.spent for pool in pools_of(look.turn)}
    look.stop(f"Its budget does not cover a further revision. {again}", to_forgive=spent)


def _start(look: Look, causes: Causes) -> None:
    turn, ledger = look.turn, look.turn.operations.ledger
    if ahead := look.undelivered:
        raise NotYet(f"The next revision waits until run {ahead[0]} has been delivered.")
    if (branch := _branch(look)) is None:
        return
    if causes.conflicts_with and not _has_conflicts(look, causes, branch):
        causes = causes.model_copy(update={"conflicts_with": None})
    if not causes:
        look.save(gathering=causes)
        return
    revising = BranchRevising(ledger, turn.settings, _runs_to_revise(look))
    turn.operations.as_caller(revising.caller).check_daily_spend()
    if (allowance := _allowance(look)) is None:
        return
    with Upload(ledger.database, revising.caller) as upload:
        max_mb = largest_workspace_mb(ledger, turn.settings)
        try:
            files = branch.files(revising.job, max_mb, upload, merge=bool(causes.conflicts_with))
        except NeedsAPerson as conflict:
            paths = listed(list(map(inert_code, conflict.paths)))
            _leave_conflict(
                look, causes, f"It is in {paths}, and a revision changes only text that its job may write."
            )
            raise NotYet from None
        news = _feedback(look, causes, files)
        begun = Begun(run_id=_next_id(look), causes=causes, allowance=allowance)
        look.save(begun=begun)
        if shared_budget.is_overdrawn(pools_of(turn)):
            raise NotYet
        revising.submit(begun.run_id, files, news, allowance, upload)
    adopt(look, begun)


def _head(look: Look, run_id: str) -> StoredRun | None:
    with suppress(NotFound):
        run = look.turn.operations.ledger.reads.head(run_id)
        return None if run.pruning else run
    return None


def _next_id(look: Look) -> str:
    """The same after a crash, so that no revision is paid for twice."""
    stem = look.turn.order.run_id
    stem = stem if len(stem) <= _LONGEST_STEM else f"{stem[:_LONGEST_STEM]}-{digest_of(stem)[-12:]}"
    return f"{stem}.r{len(look.following.revisions) + 1}"


def _runs_to_revise(look: Look) -> list[str]:
    """The newest whose work is all on the branch. One that failed would bind the next to its instruction."""
    ledger, progress = look.turn.operations.ledger, look.turn.progress
    ids = dict.fromkeys([*progress.delivered, *look.following.answered])
    runs = [run for run_id in ids if (run := _head(look, run_id))]
    if not runs:
        raise InvalidInput("The runs that made it have been pruned.")
    if going := [run.id for run in runs if run.finished_at is None]:
        raise NotYet(f"The next revision waits for run {going[0]} to end.")
    runs.sort(key=lambda run: run.submitted_at)
    if len(items := [run.id for run in runs if run.batch]) < 2:
        return [runs[-1].id]
    # A person may have revised a single item since.
    requests = {run.id: ledger.reads.stored_summary(run.id).state for run in runs if not run.batch}
    revisions = {name: request_of(state, ledger.texts.read).revision for name, state in requests.items()}
    return [name for name, revision in revisions.items() if revision and revision.onto][-1:] or items


def _allowance(look: Look) -> Budget | None:
    """None once it has stopped."""
    turn, reads = look.turn, look.turn.operations.ledger.reads
    first = reads.head(turn.order.run_id)
    if first.batch and reads.head(first.batch).finished_at is None:
        raise NotYet("The next revision waits for the batch to end, since they share its budget.")
    later = (_head(look, run_id) for run_id in (*turn.progress.delivered, *turn.progress.passed_over))
    spent = {r.id: shared_budget.spent_in(r.usage) for r in later if r and not r.batch and r.id != first.id}
    look.save(spent=look.following.spent | spent)
    allowance = shared_budget.allowance(pools_of(turn), shared_budget.spent_in(first.usage))
    if allowance == "held":
        raise NotYet("The next revision waits for others of the batch to end, since they share its budget.")
    if allowance == "spent":
        stop_at_budget(look)
        return None
    return allowance


def _branch(look: Look) -> Branch | None:
    """None once it has stopped."""
    turn, request = look.turn, look.request
    clone = Clone(turn.scratch / "following", turn.reach.url, turn.reach.git_environment)
    tips = clone.branches()
    if gone := [name for name in (request.branch, request.base) if name not in tips]:
        look.stop(f"The branch {gone[0]} has been deleted.")
        return None
    if tips[request.branch] != request.head:  # Somebody has just pushed, and the checks are another commit's.
        raise NotYet
    return Branch(clone, request.head, tips[request.base], turn.order.target.folder)


def _has_conflicts(look: Look, causes: Causes, branch: Branch) -> bool:
    """A forge also says so while it is still working that out."""
    if look.following.merges_cleanly == [branch.tip, branch.base]:
        return False
    try:
        if branch.conflicts():
            return True
        look.save(merges_cleanly=[branch.tip, branch.base])
    except DeliveryRefused as refusal:
        _leave_conflict(look, causes, inert(str(refusal)))
    return False


def _leave_conflict(look: Look, causes: Causes, why: str) -> None:
    """Following goes on for all else. The same reason is posted once."""
    said = f"A person must resolve the conflict with the base. {why}"
    look.post(f"{look.turn.order.run_id} conflict {digest_of(why)}", said)
    keys = keys_of(Causes(conflicts_with=causes.conflicts_with, head=causes.head))
    look.save(said, handled=[*look.following.handled, *keys])


def _feedback(look: Look, causes: Causes, files: BranchFiles) -> Feedback:
    def with_log(at: int, check: ForgeCheck) -> tuple[ForgeCheck, str]:
        log = ""
        with suppress(DeliveryRefused):  # The token may not read logs, and they expire.
            log = look.turn.forge.log(check) if at < MOST_LOGS else ""
        return check.model_copy(update={"summary": masked(check.summary)}), masked(log)

    red = [check for check in look.checks if check.state == "failed" and check.name in causes.checks]
    return feedback(
        len(look.following.revisions) + 1,
        look.discussion,
        [comment for comment in look.discussion.comments if comment.id in causes.comments],
        [with_log(at, check) for at, check in enumerate(red)],
        files.conflicts,
        look.turn.order.target.folder,
    )
