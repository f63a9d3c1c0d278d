"""Temporary folders that can hold a Unix socket, whose path may have only about a hundred bytes."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_LONGEST_PARENT = 60


@contextmanager
def short_folder() -> Iterator[Path]:
    usual = os.path.realpath(tempfile.gettempdir())
    parent = usual if len(os.fsencode(usual)) <= _LONGEST_PARENT else "/tmp"
    with tempfile.TemporaryDirectory(dir=parent, ignore_cleanup_errors=True) as folder:
        yield Path(folder).resolve()
