"""Running a worker, from our own command or from Celery's."""

import logging
import os
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
from celery import Celery, signals
from celery.exceptions import WorkerShutdown

from okstra_workers.config.logs import configure_logging, mask_handlers
from okstra_workers.config.settings import Settings
from okstra_workers.model.errors import InvalidInput, OkstraError
from okstra_workers.process.heap import share_one_heap
from okstra_workers.process.serving import allow_many_files, on_stop_signals
from okstra_workers.service.staffing import with_detected_models
from okstra_workers.service.submission import FLEET_SCOPE
from okstra_workers.worker.celery import internals
from okstra_workers.worker.celery.app import CONTROL_QUEUE, check_broker, create_app, worker_queue
from okstra_workers.worker.celery.dispatch import Dispatcher
from okstra_workers.worker.celery.tasks import register_tasks
from okstra_workers.worker.node import Node

_SPARE_THREADS = 4
_MAX_DEFAULT_SLOTS = 8
_BYTES_A_SLOT = 512 * 2**20
_CGROUP = Path("/sys/fs/cgroup")


def _free_memory() -> int:
    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # a container may have less than its machine
        limit, used = (int((_CGROUP / name).read_text()) for name in ("memory.max", "memory.current"))
        free = min(free, limit - used)
    return free


def default_slots(free_bytes: int) -> int:
    return max(1, min(_MAX_DEFAULT_SLOTS, free_bytes // _BYTES_A_SLOT))


def _attach(app: Celery, settings: Settings, scope: str) -> Node:
    allow_many_files()
    share_one_heap()
    if settings.broker_url:
        check_broker(app, settings.broker_url)
    internals.hide_secrets_from_inspection()
    node = Node(Dispatcher(app, settings), settings, scope)
    register_tasks(app, node)
    internals.consume_from(app, worker_queue(node.id))
    return node


def serve(
    settings: Settings, scope: str, slots: int, name: str, on_left: Callable[[], None]
) -> tuple[Node, Any]:
    """A node, and the Celery worker whose `start()` makes it join."""
    app = create_app(settings)
    node = _attach(app, settings, scope)
    queues = [worker_queue(node.id).name, *([] if scope else [CONTROL_QUEUE])]
    hostname = name if "@" in name else f"{name}@{socket.gethostname()}"
    threads = slots + _SPARE_THREADS
    return node, internals.create_worker(
        app, hostname, threads, queues, lambda: node.start(name, slots, on_left)
    )


def configure_worker_logging(settings: Settings, level: int) -> None:
    configure_logging(settings, level)
    internals.quiet_outages()


def run_worker(settings: Settings, slots: int | None, name: str | None) -> None:
    """Serve the fleet until a signal or `drain` says to stop."""
    configure_worker_logging(settings, logging.INFO)
    left = False

    def on_left() -> None:
        nonlocal left
        left = True
        os.kill(os.getpid(), signal.SIGTERM)  # only the main thread can stop Celery's loop

    slots = slots or default_slots(_free_memory())
    name = name or f"{socket.gethostname()}-{os.getpid()}"
    node, controller = serve(settings, FLEET_SCOPE, slots, name, on_left)

    def on_signal() -> None:
        if left or not node.started:
            raise WorkerShutdown(0)
        node.signalled()

    on_stop_signals(on_signal)
    with suppress(WorkerShutdown):
        controller.start()
    if left:
        on_stop_signals(lambda: None)  # A late one must not break into the clean-up at exit.
    if node.refusal:
        raise node.refusal
    if internals.has_failed(controller):
        node.stop_now()
        raise OkstraError("The worker's connection to the broker failed for good. Its log has the cause.")


def stock_app(settings: Settings) -> Celery:
    """The app for `celery -A okstra_workers`. Its worker joins the fleet with `--concurrency` slots."""
    if settings.redis_url is None:
        raise InvalidInput(
            "`celery -A okstra_workers` needs a fleet. Set redis_url, or OKSTRA_WORKERS_REDIS_URL."
        )
    app = create_app(settings)
    app.conf.worker_concurrency = default_slots(_free_memory())

    def on_init(sender: Any, **_: Any) -> None:
        try:
            node = _attach(app, with_detected_models(settings), FLEET_SCOPE)
        except OkstraError as error:  # Celery would log it and go on
            print(error, file=sys.stderr)
            raise SystemExit(error.exit_code) from None
        slots = internals.widen_pool(sender, _SPARE_THREADS)
        name = sender.hostname.removeprefix("celery@")
        signalled = False

        def on_signal(**_: Any) -> None:
            nonlocal signalled
            signalled = True
            node.signalled()

        def on_left() -> None:
            if not signalled:
                os.kill(os.getpid(), signal.SIGTERM)

        def on_shutdown(**_: Any) -> None:
            node.await_leaving()
            if node.refusal:
                print(node.refusal, file=sys.__stderr__)
                internals.set_exit_code(sender, node.refusal.exit_code)

        signals.worker_ready.connect(lambda **_: node.start(name, slots, on_left), weak=False)
        signals.worker_shutting_down.connect(on_signal, weak=False)
        signals.worker_shutdown.connect(on_shutdown, weak=False)

    if settings.log_format == "json":  # with a receiver, Celery leaves logging alone
        signals.setup_logging.connect(
            lambda **_: configure_worker_logging(settings, logging.INFO), weak=False
        )
    signals.after_setup_logger.connect(mask_handlers, weak=False)
    signals.after_setup_task_logger.connect(mask_handlers, weak=False)
    signals.worker_init.connect(on_init, weak=False)
    return app
