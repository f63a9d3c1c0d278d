"""All code that relies on parts of Celery or kombu that they do not promise to keep."""

import logging
import time
from typing import Any

import redis
from celery import Celery, Task
from celery.worker.consumer import Consumer
from celery.worker.request import Request
from kombu import Connection, Queue
from kombu.exceptions import OperationalError
from kombu.transport.redis import Channel

_RECONNECT_INTERVALS: dict[str, Any] = {"interval_start": 1, "interval_step": 0, "interval_max": 1}
_KEYS_A_PAGE = 1000
_EVENTS_DELAY_SECONDS = 0.1
_EVENTS_A_MESSAGE = 1000

_connection_parameters = Channel._connparams  # type: ignore[attr-defined]


def _guarded_parameters(channel: Any, *args: Any, **kwargs: Any) -> Any:
    if getattr(channel.connection, "client", None) is None:
        raise redis.ConnectionError("The channel is closed.")
    return _connection_parameters(channel, *args, **kwargs)


def guard_reconnects() -> None:
    """Without this, a restart of Redis kills a worker that holds an unacknowledged message.

    Restoring the message uses a channel that is already closed, and the AttributeError is fatal.
    A ConnectionError makes the worker reconnect.
    """
    Channel._connparams = _guarded_parameters  # type: ignore[attr-defined]


class BatchingConsumer(Consumer):
    """Sends task events a moment late and together. Celery sends a message for each, three to a task.

    Without this, 500 packets at once take 16% longer.
    """

    _flush_due = 0.0

    def on_send_event_buffered(self: Any) -> None:  # type: ignore[override]
        now = time.monotonic()
        if now >= self._flush_due and (events := self.event_dispatcher):
            self._flush_due = now + _EVENTS_DELAY_SECONDS
            events.buffer_limit = _EVENTS_A_MESSAGE  # at the limit, the task's own thread has to send them
            self.hub.call_soon(self.hub.call_later, _EVENTS_DELAY_SECONDS, self._flush_events)

    def stop(self: Any) -> None:
        self._flush_events()
        super().stop()


class _EagerConnection(Connection):
    def ensure_connection(self, *args: Any, **kwargs: Any) -> Any:
        return super().ensure_connection(*args, **_RECONNECT_INTERVALS | kwargs)


def reconnect_eagerly(app: Celery) -> None:
    """Celery backs off for up to 30 s, with no setting for it, and would idle that long after an outage."""
    app.amqp.Connection = _EagerConnection


def quiet_outages() -> None:
    """Celery logs a traceback for each ack or chord count that an outage fails. The ledger needs neither."""
    for name in ("celery.worker.request", "celery.backends.base", "celery.backends.redis"):
        logging.getLogger(name).addFilter(_is_no_outage)


def _is_no_outage(record: logging.LogRecord) -> bool:
    outages = (redis.ConnectionError, redis.TimeoutError, OperationalError)
    return not (record.exc_info and isinstance(record.exc_info[1], outages))


def scan_keys(app: Celery, cursor: int, pattern: str) -> tuple[int, list[str]]:
    backend: Any = app.backend
    cursor, keys = backend.client.scan(cursor, match=pattern, count=_KEYS_A_PAGE)
    return cursor, [key.decode(errors="replace") for key in keys]


def publish(
    app: Celery, queue: Queue, name: str, task_id: str, args: tuple[Any, ...], **options: Any
) -> None:
    """Send a task with no AsyncResult, which would subscribe to a result that nobody reads.

    The queue is not declared, so a message to a dead worker cannot bring its queue back on AMQP.
    """
    amqp: Any = app.amqp
    message = amqp.create_task_message(task_id, name, args, {}, **options)
    with app.producer_or_acquire() as producer:
        amqp.send_task_message(producer, name, message, queue=queue, declare=[], retry=False)


class DiscreetRequest(Request):
    """Keeps a task's arguments from events and from `inspect`, and so from Flower."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._argsrepr, self._kwargsrepr = f"run={self.id}", "{}"

    def info(self, safe: bool = False) -> Any:
        return super().info(safe=True)


def set_chord_size(app: Celery, group_id: str, size: int) -> None:
    app.backend.set_chord_size(group_id, size)


def count_in_chord(task: "Task[Any, Any]") -> None:
    """Count a header as done although its task will not return."""
    task.backend.mark_as_done(str(task.request.id), None, request=task.request)


def widen_pool(worker: Any, spare_threads: int) -> int:
    """Make the pool a thread pool with threads to spare. Returns the concurrency that was asked for."""
    asked = int(worker.concurrency)
    worker.pool_cls, worker.concurrency = "threads", asked + spare_threads
    return asked


def consume_from(app: Celery, queue: Queue) -> None:
    app.amqp.queues.select_add(queue)
