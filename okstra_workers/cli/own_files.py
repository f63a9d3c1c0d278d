"""`--out FILE`: writing a file whole, and only over one that the same command made."""

import hashlib
import os
import re
import secrets
import zipfile
from collections.abc import Callable
from pathlib import Path

from okstra_workers.model.errors import InvalidInput

_SEAL = re.compile(rb"(.*)\n[^\n]*okstra-workers report ([0-9a-f]{16})(?:\)| -->)\n", re.DOTALL)


def replace_file(path: Path, content: bytes) -> None:
    partial = path.with_name(f".okstra-{secrets.token_hex(8)}")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def check_replaceable(path: Path, is_ours: Callable[[Path], bool], what: str) -> None:
    """An empty file, as `mktemp` makes, has nothing to lose."""
    if not os.path.lexists(path):
        return
    try:
        if not path.is_symlink() and path.is_file() and (not path.stat().st_size or is_ours(path)):
            return
    except OSError as error:
        raise InvalidInput(f"--out {path} cannot be written: {error.strerror}. Name another file.") from error
    raise InvalidInput(
        f"--out {path} cannot be written: it exists, and is not {what}. Move it away, or name another file."
    )


def sealed(report: bytes, comment: bytes) -> bytes:
    """With a last line, which no viewer shows, by which an edit can be told. `comment` has a %s for it."""
    return b"%s\n%s\n" % (report, comment % (b"okstra-workers report " + _digest(report)))


def is_sealed(path: Path) -> bool:
    found = _SEAL.fullmatch(path.read_bytes())
    return found is not None and found[2] == _digest(found[1])


def is_zip_of(path: Path, members: str, first: str, kind: str) -> bool:
    """Whether all its names fit the pattern `members`, and `first` opens by naming that kind."""
    try:
        with zipfile.ZipFile(path) as archive, archive.open(first) as opening:
            fits = all(re.fullmatch(members, name) for name in archive.namelist())
            return fits and f'"{kind}"'.encode() in opening.read(100)
    except (zipfile.BadZipFile, KeyError, RuntimeError):
        return False


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest()[:16].encode()
