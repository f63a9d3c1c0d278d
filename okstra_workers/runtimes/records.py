"""The files in which a CLI records its conversation. They are read while it writes them."""

import json
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from okstra_workers.process.within import file_in, folder_within
from okstra_workers.runtimes.values import Json, object_in

MAX_RECORD_BYTES = 64 * 1024 * 1024
"""Of one conversation. A larger one is not kept."""


def read_record(root: Path, name: str, limit: int = MAX_RECORD_BYTES) -> bytes | None:
    """None for a file that is missing, larger than `limit`, not regular, or behind a link below `root`."""
    with suppress(OSError, ValueError):
        *folders, last = _parts(name)
        with folder_within(root, folders) as at, file_in(at, last) as file:
            facts = os.fstat(file.fileno())
            if stat.S_ISREG(facts.st_mode) and facts.st_size <= limit:
                return file.read(facts.st_size)
    return None


def write_record(root: Path, name: str, content: bytes) -> Path:
    """A new private file, with its folders. Raises `ValueError` for a name that could lead out of `root`."""
    path = root.absolute().joinpath(*_parts(name))
    path.parent.mkdir(parents=True, exist_ok=True)
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(content)
    return path


def whole_lines(content: bytes | None) -> bytes:
    """Without a last line that is half written."""
    return content[: content.rfind(b"\n") + 1] if content else b""


def entries_in(lines: bytes) -> Iterator[Json]:
    """One for each whole line. It is empty where the line holds no JSON object."""
    return map(object_in, lines.split(b"\n")[:-1])


def lines_of(entries: Iterable[Json]) -> bytes:
    """Letters stay unescaped, so that masking finds a secret as it is written."""
    lines = (json.dumps(entry, ensure_ascii=False, separators=(",", ":")) + "\n" for entry in entries)
    return "".join(lines).encode(errors="replace")


def _parts(name: str) -> list[str]:
    parts = name.split("/")
    if "\0" in name or {"", ".", ".."} & set(parts):
        raise ValueError(f"{name!r} is not a name within a folder.")
    return parts
