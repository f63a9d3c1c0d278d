"""The processes of `up`. The end of a child's input stops it, so none outlives `up`."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence

from okstra_workers.cli import main
from okstra_workers.model.errors import OkstraError

_GRACE_SECONDS = 15


class Children:
    def __init__(self, environment: Mapping[str, str], kept_open: Sequence[int]) -> None:
        self._environment, self._kept_open = environment, kept_open
        self._processes: dict[str, subprocess.Popen[bytes]] = {}

    def start(self, *arguments: str, **variables: str) -> int:
        process = self._processes[arguments[0]] = subprocess.Popen(
            # -P: the current folder may be a stranger's repository, and must not shadow a module.
            [sys.executable, "-P", "-m", "okstra_workers.cli.children", *arguments],
            stdin=subprocess.PIPE,
            env={**self._environment, **variables},
            pass_fds=self._kept_open,
            start_new_session=True,  # so that Ctrl-C reaches each of them once, through us
        )
        return process.pid

    @property
    def any_alive(self) -> bool:
        return any(process.poll() is None for process in self._processes.values())

    def has_left(self, name: str) -> bool:
        """True once, when that one has ended well. It is then forgotten."""
        process = self._processes.get(name)
        if process is None or process.poll() != 0:
            return False
        assert process.stdin
        process.stdin.close()
        del self._processes[name]
        return True

    def check(self) -> None:
        for name, process in self._processes.items():
            if (code := process.poll()) is not None and (code or name != "worker"):
                how = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
                error = OkstraError(f"`{name}` {how}, so `up` stopped the rest. Runs go on at the next `up`.")
                error.exit_code = code if code in (2, 4) else error.exit_code
                raise error

    def terminate(self) -> None:
        for process in self._processes.values():
            process.send_signal(signal.SIGTERM)

    def stop_now(self) -> None:
        """Have each stop without finishing its work, and wait for that."""
        for process in self._processes.values():
            assert process.stdin
            process.stdin.close()
        for process in self._processes.values():
            process.wait()


def _stop_at_end_of_input() -> None:
    os.read(sys.stdin.fileno(), 1)
    for _ in range(_GRACE_SECONDS):  # at the second signal, a worker hands its calls back
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(1)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_stop_at_end_of_input, daemon=True).start()
    main()
