"""The process behind `embedded_worker`. It reads one line of JSON, and stops at the end of its input."""

import json
import logging
import os
import sys
import threading
from contextlib import suppress
from pathlib import Path

from okstra_workers.config.startup import start_lean


def main() -> None:
    start_lean()  # before the imports that it speeds up
    from okstra_workers.config.private_files import learn_private
    from okstra_workers.config.settings import Settings
    from okstra_workers.worker.celery.running import configure_worker_logging, serve

    if not (line := sys.stdin.buffer.readline()):
        return
    orders = json.loads(line)
    os.set_inheritable(orders["server_lock"], False)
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
