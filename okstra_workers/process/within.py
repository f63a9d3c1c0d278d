"""Reaching into a folder that a running command may change, without following a link."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def folder_within(root: Path, folders: Iterable[str]) -> Iterator[int]:
    at = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for folder in folders:
            at, outer = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=at), at
            os.close(outer)
        yield at
    finally:
        os.close(at)


def file_in(folder: int, name: str) -> BinaryIO:
    def opener(path: str, flags: int) -> int:
        # To open a pipe would otherwise wait for its writer.
        return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)

    return open(name, "rb", opener=opener)
