"""The log of a long-running process: text, or JSON lines that carry the ids of what they are about."""

import json
import logging
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime

from okstra_workers.config.masking import learn_secrets, masked
from okstra_workers.config.settings import Settings

_TEXT = "%(asctime)s %(levelname)s %(message)s"
_of_process: dict[str, object] = {}
_of_thread: ContextVar[Mapping[str, object] | None] = ContextVar("log_fields", default=None)


class JsonFormatter(logging.Formatter):
    """One line adds fields of its own with `extra={"fields": {...}}`."""

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **_of_process,
            **(_of_thread.get() or {}),
            **getattr(record, "fields", {}),
            "exception": self.formatException(record.exc_info) if record.exc_info else None,
        }
        present = {name: value for name, value in line.items() if value is not None}
        present |= {name: masked(value) for name, value in present.items() if isinstance(value, str)}
        return json.dumps(present, default=lambda value: masked(str(value)))


class _Masking(logging.Formatter):
    """Masks what another formatter makes, tracebacks included."""

    def __init__(self, inner: logging.Formatter) -> None:
        super().__init__()
        self._inner = inner

    def format(self, record: logging.LogRecord) -> str:
        return masked(self._inner.format(record))


def mask_handlers(logger: logging.Logger, **_: object) -> None:
    """For a logger that a library has set up."""
    for handler in logger.handlers:
        handler.setFormatter(_Masking(handler.formatter or logging.Formatter()))


def configure_logging(settings: Settings, level: int = logging.INFO) -> None:
    """Log to stderr: our own lines from `level` up, and libraries' warnings."""
    learn_secrets(settings)
    handler = logging.StreamHandler(sys.stderr)
    text = _Masking(logging.Formatter(_TEXT))
    handler.setFormatter(JsonFormatter() if settings.log_format == "json" else text)
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    threading.excepthook = _log_thread_failure
    logging.getLogger("okstra_workers").setLevel(level)


def _log_thread_failure(failure: threading.ExceptHookArgs) -> None:
    if not isinstance(failure.exc_value, SystemExit):
        logging.getLogger(__name__).error("A thread failed", exc_info=failure.exc_value)


def name_process(**fields: object) -> None:
    """Put these on every JSON line from now on."""
    _of_process.update(fields)


@contextmanager
def log_fields(**fields: object) -> Iterator[None]:
    """Put these on the JSON lines that this thread or task logs meanwhile."""
    token = _of_thread.set({**(_of_thread.get() or {}), **fields})
    try:
        yield
    finally:
        _of_thread.reset(token)
