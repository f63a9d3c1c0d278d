"""When to look at a pull request, what state it is in, and what calls for a revision."""

from collections.abc import Sequence

from okstra_workers.model.delivery import State
from okstra_workers.model.following import Causes, Following
from okstra_workers.model.forge import ForgeCheck, PullRequest

LONGEST_PAUSE = 600
WATCHED_SECONDS = 30 * 24 * 3600
"""How long an idle request is watched, if it is not followed."""
_IDLE_A_PAUSE = 8
_SHORTEST_QUIET = 2
# These are in polls, so that one setting speeds all of following up.
_TO_APPEAR = 4
_TO_GATHER = 8
_TO_SETTLE = 40


def pause(idle_seconds: float, poll_seconds: float) -> float:
    """Until the next look. So news is seen within an eighth of the quiet time before it."""
    return max(poll_seconds, min(idle_seconds / _IDLE_A_PAUSE, LONGEST_PAUSE))


def having_seen(following: Following, head: str, checks: Sequence[ForgeCheck], now: float) -> Following:
    seen: dict[str, object] = {"checks": [check.name for check in checks]}
    if head != following.head:
        seen |= {"head": head, "head_at": now, "expected": following.checks}
    return following.model_copy(update=seen)


def checks_due(following: Following, now: float, poll_seconds: float) -> float | None:
    """Until when to wait for checks that the commit before had, and this one has not yet."""
    until = following.head_at + _TO_APPEAR * poll_seconds
    return until if now < until and set(following.expected).difference(following.checks) else None


def state_of(request: PullRequest, checks: Sequence[ForgeCheck], *, more_are_due: bool) -> State:
    """Without any check, nothing says that it is green."""
    is_green = checks and not more_are_due and all(check.state == "passed" for check in checks)
    return "green" if request.state == "open" and is_green else request.state


def keys_of(causes: Causes) -> list[str]:
    """As `Following.handled` has them."""
    conflict = [f"conflict {causes.head} {causes.conflicts_with}"] if causes.conflicts_with else []
    return [*causes.comments, *(f"check {causes.head} {name}" for name in causes.checks), *conflict]


def comment_ids(handled: Sequence[str]) -> list[str]:
    return [key for key in handled if not key.startswith(("check ", "conflict "))]


def causes_of(
    request: PullRequest, checks: Sequence[ForgeCheck], comments: Sequence[str], handled: Sequence[str]
) -> Causes:
    """`comments` are the ids of those that ask for something."""

    def is_new(causes: Causes) -> bool:
        return keys_of(causes.model_copy(update={"head": request.head}))[0] not in handled

    red = sorted({check.name for check in checks if check.state == "failed"})
    # Of a draft, Gitea never says. Either way, git has the last word.
    may_conflict = request.conflicts or (request.conflicts is None and request.draft)
    conflicts = may_conflict and is_new(Causes(conflicts_with=request.base))
    return Causes(
        comments=[each for each in comments if each not in handled],
        checks=[name for name in red if is_new(Causes(checks=[name]))],
        conflicts_with=request.base if conflicts else None,
        head=request.head,
    )


def gathered(following: Following, causes: Causes, now: float) -> Following:
    times = {} if following.gathering else {"gathering_since": now}
    if set(keys_of(causes)).difference(keys_of(following.gathering)):
        times["gathered_at"] = now
    return following.model_copy(update={"gathering": causes, **times})


def starts_at(following: Following, poll_seconds: float, *, checks_are_open: bool) -> float:
    """When what has gathered becomes a revision. More may be about to come, and should share it."""
    causes, since = following.gathering, following.gathering_since
    quiet = max(poll_seconds, _SHORTEST_QUIET)
    if checks_are_open and causes.checks and not causes.comments:
        return since + _TO_SETTLE * quiet
    return min(following.gathered_at + quiet, since + _TO_GATHER * quiet)
