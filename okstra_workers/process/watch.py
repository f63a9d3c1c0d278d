"""What a caller makes of a program's output while it runs."""

import time


class Watch:
    """Gets the output piece by piece, and steers the supervisor through its attributes.

    This one keeps nothing, and takes any output for progress.
    """

    def __init__(self) -> None:
        self.last_progress: float | None = None
        self.stall_seconds: float | None = None
        """The silence after which a stall is suspected. None turns the timer off."""
        self.confirm_seconds = 0.0
        """How much longer the silence must last. Any progress in this window clears the suspicion."""
        self.finished = False
        """All that matters has arrived: a program that lingers is stopped."""
        self.halted = False
        """The program is stopped now. What it prints until it has gone is still read."""
        self.overflowed = False
        """There is too much output: the program is killed."""

    def on_start(self, pid: int) -> None:
        """The program is running."""

    def on_tick(self) -> None:
        """At least ten times a second, while it runs."""

    def on_stdout(self, chunk: bytes) -> None:
        self.progress()

    def on_stderr(self, chunk: bytes) -> None:
        self.progress()

    def on_end(self) -> None:
        """No more output will come."""

    def progress(self) -> None:
        self.last_progress = time.monotonic()


class Capture(Watch):
    """Keeps stdout whole, and ends a program that prints more than `max_bytes`."""

    def __init__(self, max_bytes: int) -> None:
        super().__init__()
        self.max_bytes = max_bytes
        self.stdout = bytearray()

    def on_stdout(self, chunk: bytes) -> None:
        self.progress()
        room = self.max_bytes - len(self.stdout)
        self.stdout += chunk[:room]
        self.overflowed = self.overflowed or len(chunk) > room


def gap_mark(left_out: int) -> str:
    return f"\n[{left_out:,} bytes left out]\n"


class Ends:
    """The first and last bytes of a stream of any length."""

    def __init__(self, each: int) -> None:
        self.size = 0
        self._each = each
        self._head = bytearray()
        self._tail = bytearray()

    def add(self, chunk: bytes) -> None:
        self.size += len(chunk)
        room = self._each - len(self._head)
        self._head += chunk[:room]
        self._tail += chunk[room:]
        del self._tail[: -self._each]

    def text(self) -> str:
        left_out = self.size - len(self._head) - len(self._tail)
        gap = gap_mark(left_out).encode() if left_out else b""
        return (self._head + gap + self._tail).decode(errors="replace")


class StderrEnds(Watch):
    """A copy that keeps more of stderr than a program's outcome does."""

    def __init__(self, each: int) -> None:
        super().__init__()
        self.ends = Ends(each)

    def on_stderr(self, chunk: bytes) -> None:
        self.ends.add(chunk)
