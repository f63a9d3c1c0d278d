"""File locks. The kernel drops them when their last holder dies, however it dies."""

import fcntl
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

_POLL_SECONDS = 0.05


def open_lock(path: Path) -> int:
    return os.open(path, os.O_RDWR | os.O_CREAT, 0o600)


def try_lock(file: int | IO[Any], mode: int = fcntl.LOCK_EX) -> bool:
    """Lock an open file or folder without waiting. False if another holder is in the way."""
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def lock_folder(folder: Path, *, wait: bool = False) -> int:
    """A descriptor that holds the folder until closed. Without `wait`, BlockingIOError if it is held."""
    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except OSError:
        os.close(fd)
        raise
    return fd


@contextmanager
def locked(path: Path, mode: int = fcntl.LOCK_EX) -> Iterator[int]:
    """Ends by closing, not unlocking, so a child that inherited the descriptor keeps the lock."""
    fd = open_lock(path)
    try:
        fcntl.flock(fd, mode)
        yield fd
    finally:
        os.close(fd)


def is_held(path: Path) -> bool:
    with open(open_lock(path), "rb") as file:
        return not try_lock(file)


class Stopped(Exception):
    """The caller no longer wants the result."""


@contextmanager
def holding(folder: Path, kind: int, stop: threading.Event) -> Iterator[None]:
    """A lock on a folder, among threads and processes. The wait for it gives way to `stop`."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        while not try_lock(descriptor, kind):
            if stop.wait(_POLL_SECONDS):
                raise Stopped
        yield
    finally:
        os.close(descriptor)
