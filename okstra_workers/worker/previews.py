"""Previews of this worker's next steps, from the reply that told of them to the task that runs them."""

import threading
from collections.abc import Callable

from okstra_workers.ledger.records import Moved, Preview

_MOST = 256
_PATIENCE_SECONDS = 0.003


class Previews:
    """Only a short cut: a step without one takes one more round trip."""

    def __init__(self) -> None:
        self._by_attempt: dict[str, Preview] = {}
        self._replies_due = 0
        self._changed = threading.Condition()

    def collect(self, commit: Callable[[], Moved | None]) -> Moved | None:
        moved = None
        with self._changed:
            self._replies_due += 1
        try:
            moved = commit()
            return moved
        finally:
            with self._changed:
                if len(self._by_attempt) > _MOST:  # their messages were lost, or came first
                    self._by_attempt.clear()
                for grant in moved.grants if moved else ():
                    if grant.preview:
                        self._by_attempt[grant.attempt] = grant.preview
                self._replies_due -= 1
                self._changed.notify_all()

    def take(self, attempt_id: str) -> Preview | None:
        """The step's message leaves Redis together with that reply, and may be read first."""
        with self._changed:
            self._changed.wait_for(
                lambda: attempt_id in self._by_attempt or not self._replies_due, _PATIENCE_SECONDS
            )
            return self._by_attempt.pop(attempt_id, None)
