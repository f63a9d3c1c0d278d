"""All code that relies on parts of Celery or kombu that they do not promise to keep.

Check this file when their pins move, and `forget_chords` in ledger/lua/prune.lua, which names Celery's keys.
"""

import logging
import time
from collections.abc import Callable, Mapping
from typing import Any

import redis
from celery import Celery, Task
from celery.worker import control, state
from celery.worker.consumer import Consumer
from celery.worker.request import Request
from kombu import Connection, Queue
from kombu.exceptions import OperationalError
from kombu.transport.redis import Channel

from okstra_workers.ledger.connection import hide_password

_RECONNECT_INTERVALS: dict[str, Any] = {"interval_start": 1, "interval_step": 0, "interval_max": 1}
_KEYS_A_PAGE = 1000
_EVENTS_DELAY_SECONDS = 0.1
_EVENTS_A_MESSAGE = 1000
_REFUSED_PAUSE_SECONDS = 1
_OUTAGES = (redis.ConnectionError, redis.TimeoutError, OperationalError)

log = logging.getLogger(__name__)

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


class UnackedRequest(Request):
    """Kombu acks a message from a `no_ack` queue all the same, and 500 packets at once take 10% longer."""

    def acknowledge(self) -> None:
        self.acknowledged = True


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


def is_redis(connection: Connection) -> bool:
    return bool(connection.transport.driver_type == "redis")


def _refusal(connection: Any) -> redis.ResponseError | None:
    if is_redis(connection):
        try:
            connection.default_channel.client.set("okstra:probe", "", xx=True)  # a write that stores nothing
        except redis.ResponseError as refusal:
            return refusal
    return None


class WaitingConsumer(BatchingConsumer):
    """Waits for a Redis that refuses writes.

    Celery would reconnect several times a second, leak connections each time, and not say why.
    """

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
            message = "The broker refuses this worker, which takes no new step until that ends: %s"
            log.warning(message, refusal)
        time.sleep(_REFUSED_PAUSE_SECONDS)


def _is_no_refusal(record: logging.LogRecord) -> bool:
    """While Redis refuses writes, kombu logs the same tracebacks every second."""
    return not (record.exc_info and isinstance(record.exc_info[1], redis.ResponseError))


logging.getLogger("kombu.transport.redis").addFilter(_is_no_refusal)


class _EagerConnection(Connection):
    def ensure_connection(self, *args: Any, **kwargs: Any) -> Any:
        return super().ensure_connection(*args, **_RECONNECT_INTERVALS | kwargs)


def reconnect_eagerly(app: Celery) -> None:
    """Celery backs off for up to 30 s, with no setting for it, and would idle that long after an outage."""
    app.amqp.Connection = _EagerConnection


def quiet_outages() -> None:
    """Celery logs a traceback for each ack or chord count that an outage fails. The ledger needs neither."""
    # This one logs a traceback for each reconnect. The node reports an outage once.
    logging.getLogger("celery.worker.consumer.consumer").setLevel(logging.CRITICAL)
    for name in ("celery.worker.request", "celery.backends.base", "celery.backends.redis"):
        logging.getLogger(name).addFilter(_is_no_outage)


def _is_no_outage(record: logging.LogRecord) -> bool:
    return not (record.exc_info and isinstance(record.exc_info[1], _OUTAGES))


def connect_to_any_address(connection: Any) -> None:
    """Try each of the broker's addresses once."""
    connection.ensure_connection(max_retries=len(connection.alt), interval_start=0, interval_step=0)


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


class RedactedRequest(Request):
    """Keeps a task's arguments from events and from `inspect`, and so from Flower."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._argsrepr, self._kwargsrepr = f"run={self.id}", "{}"

    def info(self, safe: bool = False) -> Any:
        return super().info(safe=True)


def _without_secrets(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {
            key: "***" if "password" in str(key) else _without_secrets(item) for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [_without_secrets(item) for item in value]
    if isinstance(value, str):
        return hide_password(value) if "://" in value else value
    return value if isinstance(value, int | float | None) else type(value).__name__


def _redacted(command: Callable[..., Any]) -> Callable[..., Any]:
    return lambda worker, **options: _without_secrets(command(worker, **options))


def hide_secrets_from_inspection() -> None:
    """Celery's `stats` holds the broker's options and alternative addresses, with their passwords."""
    commands: Any = control
    commands.inspect_command(name="stats", help="Request worker statistics.")(_redacted(commands.stats))


class ChordBackend:
    """Celery's backend, for headers. A vote that is in the ledger does not fail if Redis is full or away."""

    def __init__(self, backend: Any) -> None:
        self._backend = backend

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)

    def mark_as_done(self, *args: Any, **kwargs: Any) -> None:
        try:
            self._backend.mark_as_done(*args, **kwargs)
        except redis.ResponseError as refusal:
            log.warning("Redis refused to count a vote, so the sweeper will adjudicate: %s", refusal)
        except _OUTAGES:  # Celery retries storing the result, but not counting it
            log.warning("Could not reach Redis to count a vote, so the sweeper will adjudicate")


def set_chord_size(app: Celery, group_id: str, size: int) -> None:
    app.backend.set_chord_size(group_id, size)


def count_in_chord(task: "Task[Any, Any]") -> None:
    """Count a header as done although its task will not return."""
    task.backend.mark_as_done(str(task.request.id), None, request=task.request)


def create_worker(
    app: Celery, name: str, threads: int, queues: list[str], on_ready: Callable[[], None]
) -> Any:
    """Celery's worker without its command line, which would take over signals and logging."""
    return app.WorkController(
        hostname=name,
        concurrency=threads,
        queues=queues,
        without_mingle=True,
        without_gossip=True,
        ready_callback=lambda _consumer: on_ready(),
    )


def has_failed(worker: Any) -> bool:
    return bool(worker.exitcode)


def set_exit_code(worker: Any, code: int) -> None:
    worker.exitcode = code


def widen_pool(worker: Any, spare_threads: int) -> int:
    """Make the pool a thread pool with threads to spare. Returns the concurrency that was asked for."""
    asked = int(worker.concurrency)
    worker.pool_cls, worker.concurrency = "threads", asked + spare_threads
    return asked


def consume_from(app: Celery, queue: Queue) -> None:
    app.amqp.queues.select_add(queue)
