"""One look at an open pull request: its state, the revision that is going, and the need for another."""

import time

from okstra_workers.delivery.follow_answering import give_up, merges_another_base, see_through
from okstra_workers.delivery.follow_look import Look
from okstra_workers.delivery.follow_starting import NotYet, start
from okstra_workers.delivery.turn import Turn
from okstra_workers.model.codes import PROGRAM
from okstra_workers.model.delivery import MAX_REVISIONS
from okstra_workers.model.forge import LOOK_AGAIN, UNREADABLE, is_news
from okstra_workers.rules import following as rules
from okstra_workers.views.inert import inert

_FORGE_LAG_SECONDS = 5
_EVENTS = {
    "open": "The pull request is open, and not green.",
    "green": "The pull request is green: all its checks have passed.",
    "merged": "The pull request was merged.",
    "closed": "The pull request was closed.",
}


def follow(turn: Turn) -> float | None:
    """Gives the seconds until the next look, or None when there is to be none."""
    assert turn.progress.number
    look = Look(turn, turn.progress.number, time.time())
    _go_on_if_asked(look)
    had = look.following
    marks = turn.forge.news(look.number, had.marks)
    if had.begun:
        see_through(look, had.begun)
    if had.begun and not look.following.begun and look.request.state == "open":
        # The forge may not yet show the commit that was just pushed.
        look.save(news_at=look.now, look_at=look.now + min(turn.reach.poll_seconds, _FORGE_LAG_SECONDS))
    elif marks is not None and is_news(had.marks, marks):
        look.save(look_at=_read(look), marks=marks, news_at=look.now)  # Last, so that a crash loses no news.
    elif had.look_at is not None and had.look_at <= look.now:
        look.save(look_at=_read(look), marks=marks or had.marks)
    elif marks is not None:
        look.save(marks=marks)
    if _is_followed(look) and not look.following.begun and _has_had_its_revisions(look):
        again = f"`{PROGRAM} deliver {turn.order.run_id} --follow` allows as many again."
        look.stop(f"It has had {MAX_REVISIONS} revisions, which is the limit. {again}")
    if key := look.following.stop_to_post:
        look.post(key, inert(f"This pull request is no longer followed. {look.following.stopped}"))
        look.save(stop_to_post=None)
    return _pause(look)


def _is_followed(look: Look) -> bool:
    return look.turn.order.terms.follow and not look.following.stopped


def _has_had_its_revisions(look: Look) -> bool:
    return len(look.following.revisions) - look.following.uncounted >= MAX_REVISIONS


def _go_on_if_asked(look: Look) -> None:
    had, asked = look.following, look.turn.order.follows
    if had.stopped and asked != had.asked:
        look.save(
            "Following goes on.",
            stopped=None,
            stop_to_post=None,
            uncounted=len(had.revisions),
            forgiven=had.forgiven | had.to_forgive,
            to_forgive={},
        )
    if asked != had.asked:
        look.save(asked=asked, marks={})


def _read(look: Look) -> float | None:
    """Gives when to read it all again, even without news."""
    turn, request = look.turn, look.request
    if (begun := look.following.begun) and merges_another_base(look, begun):
        give_up(look, begun, f"Revision {begun.run_id} merges what is no longer the base.")
    following = rules.having_seen(look.following, request.head, look.checks, look.now)
    due = rules.checks_due(following, look.now, turn.reach.poll_seconds)
    state = rules.state_of(request, look.checks, more_are_due=due is not None)
    if request.state != "open":
        _end(look, _EVENTS[state])
        following = look.following
    event = _EVENTS[state] if state != turn.progress.state else None
    turn.save(event, state=state, base=request.base, following=following)
    if not _is_followed(look):
        look.note(_unreadable(look))
    if not _is_followed(look) or following.begun or _has_had_its_revisions(look):
        return due
    start_at = _revise(look, more_are_due=due is not None)
    return min(filter(None, [due, start_at]), default=None)


def _unreadable(look: Look) -> str | None:
    return next((check.summary for check in look.checks if check.id == UNREADABLE), None)


def _end(look: Look, reason: str) -> None:
    turn = look.turn
    if begun := look.following.begun:
        give_up(look, begun, f"Revision {begun.run_id} is no longer needed.")
    if turn.progress.needs_approval:  # An approval would push nothing now.
        note = f"{reason} The patch that waited for approval was not pushed."
        passed_over = [*turn.progress.passed_over, *look.undelivered]
        turn.save(note, needs_approval=[], passed_over=passed_over, note=note)
    if turn.order.terms.follow and look.following.stopped != reason:
        look.note(None)
        look.save(f"Following has stopped. {reason}", stopped=reason, stop_to_post=None)


def _revise(look: Look, *, more_are_due: bool) -> float | None:
    """Gives when to try again, if something has gathered that must wait."""
    turn, discussion, handled = look.turn, look.discussion, look.following.handled
    unread = [comment for comment in discussion.comments if comment.id not in handled]
    asking = [comment.id for comment in unread if discussion.is_request(comment)]
    handled = [*handled, *(comment.id for comment in unread if comment.id not in asking)]
    causes = rules.causes_of(look.request, look.checks, asking, handled)
    following = rules.gathered(look.following, causes, look.now)
    turn.save(following=following.model_copy(update={"handled": handled}))
    if not causes:
        look.note(_unreadable(look))
        return None
    are_open = more_are_due or any(
        check.state == "pending" and check.id != UNREADABLE for check in look.checks
    )
    if look.now < (start_at := rules.starts_at(following, turn.reach.poll_seconds, checks_are_open=are_open)):
        return start_at
    try:
        start(look, causes)
    except NotYet as wait:
        look.note(str(wait) or None)
        return look.now + rules.pause(look.now - following.gathered_at, turn.reach.poll_seconds)
    look.note(None)
    return None


def _pause(look: Look) -> float | None:
    turn, following = look.turn, look.following
    idle = look.now - (following.news_at or look.now)
    if turn.progress.state in ("merged", "closed"):
        return None
    if not (_is_followed(look) or following.begun or (turn.order.by_fleet and idle < rules.WATCHED_SECONDS)):
        if turn.order.by_fleet:
            again = f"`{PROGRAM} deliver {turn.order.run_id}` looks again."
            look.note(f"It is no longer watched, after {idle / 86400:.0f} days without news. {again}")
        return None
    pause = rules.pause(0 if LOOK_AGAIN in following.marks else idle, turn.reach.poll_seconds)
    return min(pause, max(following.look_at - time.time(), 0)) if following.look_at else pause
