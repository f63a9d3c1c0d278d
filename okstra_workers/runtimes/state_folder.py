"""A folder of a program's own files, which travels with checkpoints. It may change while it is read."""

import os
import stat
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from okstra_workers.runtimes.reader import MIB
from okstra_workers.runtimes.records import MAX_RECORD_BYTES, read_record, write_record
from okstra_workers.runtimes.runtime import BadConversation

_MAX_ENTRIES = 1000
_MAX_DEPTH = 20
_READINGS = 3


class TooMuchState(Exception):
    def __init__(self) -> None:
        super().__init__(
            f"it has over {MAX_RECORD_BYTES // MIB} MiB, {_MAX_ENTRIES} entries or {_MAX_DEPTH} levels"
        )


def restore(folder: Path, files: Mapping[str, bytes]) -> None:
    """All at once, since a part would look like the program's work. With none, the folder is untouched."""
    folder.mkdir(0o700, parents=True, exist_ok=True)
    if not files:
        return
    (filling := folder.with_suffix(".new")).mkdir(0o700)
    for name, content in files.items():
        try:
            write_record(filling, name, content)
        except (FileExistsError, NotADirectoryError, ValueError):
            message = f"The saved state is damaged: it cannot have a file {name[:200]!r}."
            raise BadConversation(message) from None
    filling.replace(folder)


def files_in(folder: Path) -> dict[str, bytes]:
    """Read again if they change meanwhile. A program that never rests gets them as they were last read."""
    files: dict[str, bytes] = {}
    stamps = stamps_in(folder)
    for _ in range(_READINGS if stamps else 0):
        files, room, before = {}, MAX_RECORD_BYTES, stamps
        for name in sorted(stamps):
            if (content := read_record(folder.parent, f"{folder.name}/{name}", room)) is not None:
                files[name], room = content, room - len(content)
        if (stamps := stamps_in(folder)) == before:
            break
    return files


def stamps_in(folder: Path) -> dict[str, tuple[int, int, int]]:
    """Of each regular file. Raises `TooMuchState`, as `files_in` does."""
    stamps, seen = {}, 0
    prefixes = [] if folder.is_symlink() else [""]
    for prefix in prefixes:
        with suppress(OSError), os.scandir(folder / prefix) as entries:
            for entry in entries:
                if (seen := seen + 1) > _MAX_ENTRIES or prefix.count("/") > _MAX_DEPTH:
                    raise TooMuchState
                with suppress(OSError, UnicodeError):
                    entry.name.encode()  # The ledger holds names as text.
                    facts = entry.stat(follow_symlinks=False)
                    if stat.S_ISDIR(facts.st_mode):
                        prefixes.append(f"{prefix}{entry.name}/")
                    elif stat.S_ISREG(facts.st_mode):
                        stamps[prefix + entry.name] = facts.st_size, facts.st_ino, facts.st_ctime_ns
    if sum(size for size, *_ in stamps.values()) > MAX_RECORD_BYTES:
        raise TooMuchState
    return stamps
