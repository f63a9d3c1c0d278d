"""The log of a long-running process: text, or JSON lines that carry the ids of what they are about."""

import json
import logging
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime

from okstra_workers.contracts.settings import Settings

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
        return json.dumps({name: value for name, value in line.items() if value is not None}, default=str)


def configure_logging(settings: Settings, level: int = logging.INFO) -> None:
    """Log to stderr: our own lines from `level` up, and libraries' warnings."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(JsonFormatter() if settings.log_format == "json" else logging.Formatter(_TEXT))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logging.getLogger("okstra_workers").setLevel(level)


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
