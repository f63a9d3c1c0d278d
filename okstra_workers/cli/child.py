"""One of our commands as a child of `up`. The end of its input stops it, so it never outlives `up`."""

import os
import signal
import sys
import threading
import time

from okstra_workers.cli import main

_GRACE_SECONDS = 15


def _stop_at_end_of_input() -> None:
    os.read(sys.stdin.fileno(), 1)
    for _ in range(_GRACE_SECONDS):  # at the second signal, a worker hands its calls back
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(1)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_stop_at_end_of_input, daemon=True).start()
    main()
