"""What an attempt has in hand until its result is safe: the work so far, and the folders to remove."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack

from okstra_workers.ledger.records import Report, Saved
from okstra_workers.model.checkpoints import Carried
from okstra_workers.runtimes.call import CallMonitor
from okstra_workers.store.transcript_pages import Index

log = logging.getLogger(__name__)


class Custody:
    def __init__(self, spool_draft: Callable[[Report], None]) -> None:
        self.began = time.monotonic()
        self.monitor = CallMonitor()
        self.has_called = False
        self.carried: Carried | None = None
        self.progressed = False
        self.saved: Saved | None = None
        """The call's last checkpoint."""
        self.draft: Report | None = None
        """What the ledger is to be told if the attempt gets no further."""
        self.waits_for: str | None = None
        self.lent = ExitStack()
        """Closed once the result is spooled, and before the next step can want what it holds."""
        self.litter = ExitStack()
        """Closed once the result is delivered, or has to wait."""
        self.has_own_checkout = False
        self.cleaned_up = threading.Event()
        self._spool_draft = spool_draft

    def keep(self, draft: Report) -> None:
        self.draft = draft
        self._spool_draft(self.completed(draft))

    def completed(self, report: Report) -> Report:
        known: dict[str, object] = {
            "carried": self.carried,
            "progressed": self.progressed,
            "saved": self.saved,
        }
        if transcriber := self.monitor.transcriber:
            known["transcript"] = transcriber.since(Index())
        return report.model_copy(update=known)

    def give_back(self) -> None:
        _close(self.lent)

    def clean_up(self) -> None:
        _close(self.lent)
        _close(self.litter)
        self.cleaned_up.set()


def _close(stack: ExitStack) -> None:
    try:
        stack.close()
    except Exception as error:  # No clean-up may cost a result.
        log.warning("Could not clean up after an attempt: %r", error)
