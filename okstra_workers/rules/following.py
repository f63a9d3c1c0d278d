"""When to look at a pull request, what state it is in, and what calls for a revision."""

LONGEST_PAUSE = 600
WATCHED_SECONDS = 30 * 24 * 3600
"""How long an idle request is watched, if it is not followed."""
_IDLE_A_PAUSE = 8


def pause(idle_seconds: float, poll_seconds: float) -> float:
    """Until the next look. So news is seen within an eighth of the quiet time before it."""
    return max(poll_seconds, min(idle_seconds / _IDLE_A_PAUSE, LONGEST_PAUSE))
