"""Telling a fault of the machine from one of the work: by the error, and by looking at the disk."""

import errno
import os
import tempfile
from pathlib import Path

from okstra_workers.model.errors import MachineFault, OkstraError

_MB = 1024**2
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
_FAULTS = (*_NO_ROOM, errno.EROFS, errno.EIO, errno.ESTALE, errno.ENOMEM, errno.EMFILE, errno.ENFILE)
# As libc, Node and git say it.
_NO_ROOM_WORDS = (*map(os.strerror, _NO_ROOM), "ENOSPC", "EDQUOT", "Out of diskspace")
# A disk with less is full. For a small one, the share counts.
_LEAST_BYTES, _LEAST_INODES, _LEAST_SHARE = 64 * _MB, 1000, 0.02
_AMPLE_BYTES, _AMPLE_INODES = 1024 * _MB, 100_000
_PROBE_BYTES = 64 * 1024


def is_machine_fault(error: BaseException | None) -> bool:
    """Whether it, or an error behind it, is the machine's. Git's errors are told by their words."""
    while error:
        if isinstance(error, OSError) and error.errno:
            if error.errno in _FAULTS:
                return True
        elif isinstance(error, OkstraError):  # Its words may be a command's output.
            if isinstance(error, MachineFault):
                return True
        elif speaks_of_no_room(text := str(error)) or any(os.strerror(code) in text for code in _FAULTS):
            return True
        error = error.__cause__ or error.__context__
    return False


def speaks_of_no_room(text: str) -> bool:
    text = text.lower()
    return any(words.lower() in text for words in _NO_ROOM_WORDS)


def fault_at_a_glance(folder: Path, margin: int = 1) -> str | None:
    """What is wrong with its disk, to follow "The disk". It takes microseconds."""
    try:
        disk = _disk_of(folder)
    except OSError as error:
        return f"cannot be read ({error.strerror})"
    if disk.f_flag & os.ST_RDONLY:
        return "is read-only"
    if _free_bytes(disk) < margin * min(_LEAST_BYTES, _LEAST_SHARE * disk.f_blocks * disk.f_frsize):
        return "is full"
    if disk.f_favail < margin * min(_LEAST_INODES, _LEAST_SHARE * disk.f_files):
        return "has no inodes left"
    return None


def fault_in_writing(folder: Path) -> str | None:
    """A quota or a failing device shows only this way."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as probe:
            probe.write(os.urandom(_PROBE_BYTES))
            probe.flush()
            os.fsync(probe.fileno())
    except OSError as error:
        return f"cannot be written ({error.strerror})"
    return None


def is_tight(folder: Path) -> bool:
    """Whether a command may well have filled its disk, and tidied up before anybody looked."""
    try:
        disk = _disk_of(folder)
    except OSError:
        return True
    lacks_bytes = disk.f_blocks > 0 and _free_bytes(disk) < _AMPLE_BYTES
    return lacks_bytes or (disk.f_files > 0 and disk.f_favail < _AMPLE_INODES)


def _disk_of(folder: Path) -> os.statvfs_result:
    try:
        return os.statvfs(folder)
    except (FileNotFoundError, NotADirectoryError):
        if folder.parent == folder:
            raise
        return _disk_of(folder.parent)


def _free_bytes(disk: os.statvfs_result) -> int:
    return (disk.f_bavail if os.geteuid() else disk.f_bfree) * disk.f_frsize
