"""Giving back the disk that pruned runs took on this machine."""

import time
from contextlib import suppress
from typing import Any

from redis import ResponseError

from okstra_workers.model.errors import OkstraError

_POLL_SECONDS = 0.02


def rewrite_journal(connection: Any) -> None:
    """The append-only file holds every write ever made, and a server this short-lived never rewrites it."""
    _await_rewrite(connection)
    with suppress(ResponseError):  # Another `prune` has just begun one.
        connection.bgrewriteaof()
    if _await_rewrite(connection) != "ok":
        raise OkstraError(
            "The runs are removed, but the embedded server could not rewrite its file. "
            "Free some room on the disk of state_dir, and prune again."
        )


def _await_rewrite(connection: Any) -> str:
    while (facts := connection.info("persistence"))["aof_rewrite_in_progress"] or facts[
        "aof_rewrite_scheduled"
    ]:
        time.sleep(_POLL_SECONDS)
    return str(facts["aof_last_bgrewrite_status"])
