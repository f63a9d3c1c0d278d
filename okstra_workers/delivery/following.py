"""One look at an open pull request."""

from okstra_workers.delivery.turn import Turn


def follow(turn: Turn) -> float | None:
    """Gives the seconds until the next look, or None when there is to be none."""
    assert turn.progress.number
    request = turn.forge.pull_request(turn.progress.number)
    turn.save(state=request.state)
    return turn.reach.poll_seconds if request.state == "open" and turn.order.by_fleet else None
