"""Celery's consumer, made to wait for a Redis that refuses writes.

By itself it would reconnect several times a second, leak connections each time, and not say why.
"""

import logging
import time
from typing import Any

from celery.worker import state
from redis.exceptions import ResponseError

from okstra_workers.worker.celery.internals import BatchingConsumer

_PAUSE_SECONDS = 1

log = logging.getLogger(__name__)


def _refusal(connection: Any) -> ResponseError | None:
    if connection.transport.driver_type == "redis":
        try:
            connection.default_channel.client.set("okstra:probe", "", xx=True)  # a write that stores nothing
        except ResponseError as refusal:
            return refusal
    return None


class PatientConsumer(BatchingConsumer):
    channel_errors: tuple[type[Exception], ...]
    _last_refusal = ""

    def connect(self) -> Any:
        while True:
            state.maybe_shutdown()
            with self.ensure_connected(self.app.connection_for_read()) as probe:
                refusal = _refusal(probe)
            if refusal is None:
                return super().connect()
            self._pause(refusal)

    def on_connection_error_after_connected(self, exc: Exception) -> None:
        super().on_connection_error_after_connected(exc)
        if isinstance(exc, self.channel_errors):
            self._pause(exc)

    def _pause(self, refusal: Exception) -> None:
        if str(refusal) != self._last_refusal:
            self._last_refusal = str(refusal)
            log.warning(
                "The broker refuses this worker, which takes no new step until that ends: %s", refusal
            )
        time.sleep(_PAUSE_SECONDS)


def _is_news(record: logging.LogRecord) -> bool:
    """While Redis refuses writes, kombu logs the same tracebacks every second."""
    return not (record.exc_info and isinstance(record.exc_info[1], ResponseError))


logging.getLogger("kombu.transport.redis").addFilter(_is_news)
