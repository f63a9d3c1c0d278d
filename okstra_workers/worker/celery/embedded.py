"""The process behind `embedded_worker`."""

import importlib
import json
import logging
import os
import socket
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from okstra_workers.config.startup import start_lean

# What a first call would otherwise have to wait for.
_PRELOADED = (
    "okstra_workers.worker.celery.running",
    "celery.worker.consumer",
    "celery.backends.redis",
    "jinja2",
)


def _await_orders() -> Any:
    """They come with two descriptors: the log, and the server's lock, which this process then holds."""
    line = socket.socket(fileno=os.dup(sys.stdin.fileno()))
    _, descriptors, _, _ = socket.recv_fds(line, 1, 2)
    if not descriptors:
        os._exit(0)
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(descriptors[0], stream.fileno())
    return json.loads(line.makefile("rb").readline())


def main() -> None:
    start_lean()
    with suppress(Exception):  # it is raised again below, where there is a log to show it
        for module in _PRELOADED:
            importlib.import_module(module)
    orders = _await_orders()

    from okstra_workers.config.private_files import learn_private
    from okstra_workers.config.settings import Settings
    from okstra_workers.worker.celery.running import configure_worker_logging, serve

    settings = Settings.model_validate(orders["settings"])
    learn_private(*map(Path, orders["private"]))
    configure_worker_logging(settings, logging.WARNING)
    # Once the node has left there is nothing to hand over, and Celery's own shutdown takes a second.
    node, controller = serve(settings, orders["run"], orders["slots"], "embedded", lambda: os._exit(0))

    def stop_at_end_of_input() -> None:
        with suppress(OSError):
            os.read(sys.stdin.fileno(), 1)
        node.stop_now()
        node.await_leaving()
        os._exit(0)

    threading.Thread(target=stop_at_end_of_input, daemon=True).start()
    controller.start()
    os._exit(1)


if __name__ == "__main__":
    main()
