"""Seeing a revision through: saying what it waits for, and answering once it has been pushed, or has not."""

from contextlib import suppress

from okstra_workers.delivery.follow_look import Look
from okstra_workers.delivery.follow_starting import adopt, stop_at_budget
from okstra_workers.model.codes import PROGRAM
from okstra_workers.model.errors import NotFound
from okstra_workers.model.following import Begun
from okstra_workers.model.forge import Comment
from okstra_workers.model.receipt import Receipt
from okstra_workers.rules.budgets import OF_A_WHOLE_RUN
from okstra_workers.rules.following import keys_of
from okstra_workers.rules.shared_budget import spent_in
from okstra_workers.views.inert import inert_phrase
from okstra_workers.views.pull_request import answer

_MOST_LINKS = 5
_PERSON = {
    "test_changes": "passes only with its own changes to tests. `{program} answer {run} --approve` accepts "
    "them, and `--refuse` sends it back.",
    "workflows": "changes CI workflows, so it is not pushed yet. `{program} deliver {run} --approve` "
    "pushes it, and `{program} revise {run} TEXT` changes it.",
}
_OTHERWISE = "waits for a person. `{program} status {run}` says for what."


def see_through(look: Look, begun: Begun) -> None:
    """It clears `begun` once nothing more is to be done for it."""
    turn, run_id = look.turn, begun.run_id
    try:
        run = turn.operations.ledger.reads.head(run_id)
    except NotFound:  # It was never submitted, or has been pruned.
        return _release(look, begun)
    if run_id not in look.following.revisions:
        return adopt(look, begun)
    if run_id in (*turn.progress.delivered, *turn.progress.passed_over):
        return _conclude(look, begun, turn.operations.receipt(run_id))
    if not turn.order.terms.follow:
        return give_up(look, begun, f"Revision {run_id} is no longer wanted.")
    if run_id not in turn.order.wanted:  # To start another for the same causes would undo the person's.
        handled = [*look.following.handled, *keys_of(begun.causes)]
        return give_up(look, begun, f"A person's revision takes the place of {run_id}.", handled=handled)
    waits_for = run.person or ("workflows" if run.finished_at and turn.progress.needs_approval else None)
    if waits_for or begun.waits_for:
        said = f"Revision {run_id} " + _PERSON.get(waits_for or "", _OTHERWISE).format(
            program=PROGRAM, run=run_id
        )
        if waits_for not in (None, begun.waits_for):
            look.post(f"{run_id} waits {waits_for}", said)
        look.note(said if waits_for else None)
        look.save(begun=begun.model_copy(update={"waits_for": waits_for}))
    return None


def merges_another_base(look: Look, begun: Begun) -> bool:
    return begun.causes.conflicts_with not in (None, look.request.base)


def give_up(look: Look, begun: Begun, event: str, **changes: object) -> None:
    turn, ledger = look.turn, look.turn.operations.ledger
    with suppress(NotFound):
        if ledger.reads.head(begun.run_id).finished_at is None:  # Else this would call the delivery off.
            ledger.controls.cancel(begun.run_id)
    # Else a later turn would push it, or put in the note that it did not pass.
    if begun.run_id not in (*turn.progress.delivered, *turn.progress.passed_over):
        waiting = [] if look.undelivered in ([], [begun.run_id]) else turn.progress.needs_approval
        turn.save(passed_over=[*turn.progress.passed_over, begun.run_id], needs_approval=waiting)
    _release(look, begun, event, **changes)


def _release(look: Look, begun: Begun, event: str | None = None, **changes: object) -> None:
    """What it was for is still to be dealt with, unless `changes` say otherwise."""
    spent = look.following.spent
    with suppress(NotFound):
        spent = spent | {begun.run_id: spent_in(look.turn.operations.ledger.reads.head(begun.run_id).usage)}
    look.note(None)
    if begun.run_id in look.turn.progress.passed_over:  # The answer has said why, or another is tried.
        look.turn.save(note=None)
    look.save(event, begun=None, spent=spent, look_at=look.now, **changes)


def _conclude(look: Look, begun: Begun, run: Receipt) -> None:
    progress, following = look.turn.progress, look.following
    is_pushed, has_passed = run.run_id in progress.delivered, run.status in ("passed", "unverified")
    is_left = not is_pushed and has_passed and bool(run.patch or begun.causes.conflicts_with)
    if not is_pushed and run.failure and run.failure.budget_limit in OF_A_WHOLE_RUN:
        _release(look, begun)
        if run.failure.budget_limit != "dailyUsd":
            stop_at_budget(look)
    elif is_left and look.request.head != begun.causes.head:
        _release(look, begun, f"Revision {run.run_id} does not fit what was pushed meanwhile.")
    elif is_left and merges_another_base(look, begun):
        _release(look, begun, f"Revision {run.run_id} merges what is no longer the base.")
    else:
        text = answer(
            run,
            longest=look.turn.forge.longest_text,
            commit=progress.head if is_pushed else None,
            note=progress.note if is_left else None,
        )
        _answer(look, begun, text)
        answered = [run.run_id] if has_passed and not is_left else []
        handled = [*following.handled, *keys_of(begun.causes)]
        event = f"Revision {run.run_id} is answered on the pull request."
        _release(look, begun, event, handled=handled, answered=following.answered + answered)


def _answer(look: Look, begun: Begun, text: str) -> None:
    """In each thread on a line, and once in the conversation for all the rest."""
    causes = begun.causes
    asked = [comment for comment in look.discussion.comments if comment.id in causes.comments]
    threads = {each.thread: each for each in asked if each.kind == "line" and each.thread}
    for thread, last in threads.items():
        look.post(f"{begun.run_id} answers {thread}", text, last)
    others = [each for each in asked if each.thread not in threads]
    if others or causes.checks or causes.conflicts_with:
        about = [f"the failed check {inert_phrase(name)}" for name in causes.checks]
        about = [*map(_link, others), *about, *(["the conflict with the base"] * bool(causes.conflicts_with))]
        more = f", and {len(about) - _MOST_LINKS} more" * (len(about) > _MOST_LINKS)
        look.post(f"{begun.run_id} answers", f"On {', '.join(about[:_MOST_LINKS])}{more}:\n\n{text}")


def _link(comment: Comment) -> str:
    named = f"the {'review' if comment.kind == 'review' else 'comment'} by {inert_phrase(comment.author)}"
    return f"[{named}](<{comment.url}>)" if comment.url else named
