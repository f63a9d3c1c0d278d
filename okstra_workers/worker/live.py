"""Showing a call while it runs: its transcript, its latest action and the files that it has changed."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import copy_context

from okstra_workers.model.errors import Unreachable
from okstra_workers.store.transcript_pages import Index
from okstra_workers.worker.assignment import Assignment

_LOOK_SECONDS = 0.5
_AFTER_NEWS_SECONDS, _AFTER_REFUSAL_SECONDS = 1.0, 5.0
_REST = 9
"""A look at a checkout is followed by a rest this many times as long, in which no other call looks."""
_looking = threading.Lock()

log = logging.getLogger(__name__)

Paths = Callable[[], Sequence[str] | None]


@contextmanager
def shown_live(task: Assignment, changed_paths: Paths | None) -> Iterator[None]:
    """The call waits for none of this, and nothing that fails here reaches it."""
    live = _Live(task)
    live.repeat("transcript", live.publish)
    if changed_paths:
        live.repeat("changed-files", lambda: live.look(changed_paths))
    try:
        yield
    finally:
        live.ended.set()


class _Live:
    def __init__(self, task: Assignment) -> None:
        self._task, self.ended = task, threading.Event()
        self._stored = Index()
        self._action: str | None = None
        self._looked_at: int | None = None

    def repeat(self, name: str, turn: Callable[[], float]) -> None:
        """`turn` gives the pause before the next."""

        def run() -> None:
            pause = _LOOK_SECONDS
            while not self.ended.wait(pause):
                try:
                    pause = turn()
                except Exception as error:
                    level = logging.DEBUG if isinstance(error, Unreachable) else logging.WARNING
                    log.log(level, "Could not show the call's %s, and will try again: %r", name, error)
                    pause = _AFTER_REFUSAL_SECONDS

        try:
            threading.Thread(target=copy_context().run, args=(run,), name=name, daemon=True).start()
        except RuntimeError as error:  # The machine has no thread to spare.
            log.warning("Could not show the call's %s: %r", name, error)

    def publish(self) -> float:
        if not (transcriber := self._task.monitor.transcriber):
            return _LOOK_SECONDS
        written, action = transcriber.since(self._stored), transcriber.action
        if (written.index, action) == (self._stored, self._action):
            return _LOOK_SECONDS
        match self._task.moves.show(self._task.ticket, action, written, self._stored.total):
            case "stored":
                self._stored, self._action = written.index, action
            case "lost":
                self._stored = Index()
            case "refused":
                return _AFTER_REFUSAL_SECONDS
        return _AFTER_NEWS_SECONDS

    def look(self, changed_paths: Paths) -> float:
        """At the checkout itself, since no event tells of what a command changes."""
        if not (transcriber := self._task.monitor.transcriber):
            return _LOOK_SECONDS
        seen = transcriber.work_seen
        if (seen is not None and seen == self._looked_at) or not _looking.acquire(timeout=_LOOK_SECONDS):
            return _LOOK_SECONDS
        try:
            began = time.monotonic()
            if (paths := changed_paths()) is not None and not self.ended.is_set():
                transcriber.note_changed(paths)
                self._looked_at = seen
            self.ended.wait(_REST * (time.monotonic() - began))
        finally:
            _looking.release()
        return _LOOK_SECONDS
