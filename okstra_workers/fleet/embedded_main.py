"""The process behind `embedded_worker`."""

import json
import logging
import os
import sys
import threading

from okstra_workers.contracts.settings import Settings
from okstra_workers.fleet.worker import configure_worker_logging, serve


def main() -> None:
    orders = json.loads(sys.stdin.buffer.readline())
    settings = Settings.model_validate(orders["settings"])
    configure_worker_logging(settings, logging.WARNING)
    # Once the node has left there is nothing to hand over, and Celery's own shutdown takes a second.
    node, controller = serve(settings, orders["run"], orders["slots"], "embedded", lambda: os._exit(0))

    def stop_at_end_of_input() -> None:
        os.read(sys.stdin.fileno(), 1)
        node.stop_now()
        node.await_leaving()
        os._exit(0)

    threading.Thread(target=stop_at_end_of_input, daemon=True).start()
    controller.start()
    os._exit(1)


if __name__ == "__main__":
    main()
