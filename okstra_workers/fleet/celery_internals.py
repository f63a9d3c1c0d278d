"""All code that relies on parts of Celery or kombu that they do not promise to keep."""

from typing import Any

import redis
from celery import Celery, Task
from kombu import Queue
from kombu.transport.redis import Channel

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


def set_chord_size(app: Celery, group_id: str, size: int) -> None:
    app.backend.set_chord_size(group_id, size)  # type: ignore[attr-defined]


def count_in_chord(task: "Task[Any, Any]") -> None:
    """Count a header as done although its task will not return."""
    task.backend.mark_as_done(task.request.id, None, request=task.request)


def widen_pool(worker: Any, spare_threads: int) -> int:
    """Make the pool a thread pool with threads to spare. Returns the concurrency that was asked for."""
    asked = int(worker.concurrency)
    worker.pool_cls, worker.concurrency = "threads", asked + spare_threads
    return asked


def consume_from(app: Celery, queue: Queue) -> None:
    app.amqp.queues.select_add(queue)
