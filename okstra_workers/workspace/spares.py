"""What is left of used checkouts, from which a later one of like files takes all that is provably unchanged.

No folder is cleaned and handed on. Each file or folder whose stamp is as it was before the call, and which
the new checkout needs, is moved there. All else is removed unseen.
"""

import marshal
import os
import stat
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from okstra_workers.process.removal import remove_tree
from okstra_workers.workspace.cache import Cache
from okstra_workers.workspace.shelf import Shelf, key_of
from okstra_workers.workspace.survey import Stamp, Survey, fields_of, first_survey, stamp_of
from okstra_workers.workspace.trees import folders_above

LEAST_CHUNKS = 4
"""A smaller workspace is written afresh just as soon."""
_MOST_SPARES = 16
_BOOT_SLACK_SECONDS = 5

Identify = Callable[[str], bytes | None]
"""What stands for a path's kind and content."""


def likeness(chunks: Collection[str], others: Collection[str]) -> float:
    """The share of chunks that two workspaces have in common, or 0 if it is too small to be of use."""
    share = len(set(chunks).intersection(others)) / max(len(chunks), len(others))
    return share if share >= 0.25 and len(chunks) >= LEAST_CHUNKS else 0


class Spares:
    """One tenant's never serve another."""

    def __init__(self, cache: Cache) -> None:
        self._cache, self._shelf = cache, Shelf(cache, "spares", _MOST_SPARES)
        self._keeping = threading.Lock()

    def keep(self, owner: str, chunks: Sequence[str], used: Path, given: Survey, identify: Identify) -> None:
        """Never raises."""
        if len(chunks) < LEAST_CHUNKS:
            return
        with self._keeping, suppress(OSError), self._cache.scratch() as scratch:
            (folder := scratch / "entry/files").mkdir(parents=True)
            if not (kept := _move_unchanged(used, folder, given, lambda path: bool(identify(path)))):
                return
            left = first_survey(folder, known=kept)
            record = (psutil.boot_time(), left.files, left.folders, {path: identify(path) for path in kept})
            (folder.parent / "record").write_bytes(marshal.dumps(record))
            (folder.parent / "chunks").write_text("\n".join(chunks))
            self._shelf.keep(key_of(owner), folder.parent, left.size())

    def take(
        self, owner: str, chunks: Sequence[str], folder: Path, wanted: Identify
    ) -> dict[str, Stamp] | None:
        """Moves files into the empty folder, and gives their stamps. None if there is no spare."""
        if len(chunks) < LEAST_CHUNKS:
            return None

        def worth(entry: Path) -> float:
            try:
                return likeness(chunks, (entry / "chunks").read_text().split())
            except (OSError, ValueError):
                return 0

        with self._cache.scratch() as scratch:
            if not self._shelf.take(key_of(owner), entry := scratch / "entry", worth):
                with self._keeping:  # A step often starts while the last one's checkout is being put away.
                    if not self._shelf.take(key_of(owner), entry, worth):
                        return None
            try:
                boot, files, folders, held = marshal.loads((entry / "record").read_bytes())
                # After a loss of power, a file may have its stamp and lack its content.
                if abs(boot - psutil.boot_time()) > _BOOT_SLACK_SECONDS:
                    return None
                return _move_unchanged(
                    entry / "files", folder, Survey(files, folders), lambda p: held.get(p, b"") == wanted(p)
                )
            except (OSError, EOFError, ValueError, TypeError):
                remove_tree(folder)
                folder.mkdir()
                return None


def _move_unchanged(
    old: Path, new: Path, given: Survey, is_wanted: Callable[[str], bool]
) -> dict[str, Stamp]:
    real, spoilt = _folders_now(old, given.folders)
    kept, holding = {}, set()
    for path, stamp in given.files.items():
        folder = path.rpartition("/")[0]
        if folder in real and is_wanted(path) and _stamp_now(f"{old}/{path}") == stamp:
            kept[path] = stamp
            holding.add(folder)
        else:
            spoilt.add(folder)
    holding = _with_those_above(holding)
    spoilt = {"", *_with_those_above(spoilt | (given.folders.keys() - holding))}
    for folder in sorted(holding - {""}):
        if folder in spoilt:
            (new / folder).mkdir()
        elif folder.rpartition("/")[0] in spoilt:
            (old / folder).rename(new / folder)
    for path, stamp in kept.items():
        if path.rpartition("/")[0] in spoilt:
            os.rename(f"{old}/{path}", moved := f"{new}/{path}")  # noqa: PTH104 (a Path costs more than this)
            kept[path] = stamp_of(os.lstat(moved))  # Moving it has set its ctime.
            if fields_of(kept[path])[:-1] != fields_of(stamp)[:-1]:
                raise OSError(f"{path} is being written")
    return kept


def _folders_now(root: Path, given: Mapping[str, Stamp]) -> tuple[set[str], set[str]]:
    """Those that are reached through no link and have their modes, and those that have changed in any way."""
    real, changed = set[str](), set()
    for name in sorted(given, key=lambda name: name != "." and len(name)):
        folder = "" if name == "." else name
        now = _stamp_now(root / folder) if not folder or folder.rpartition("/")[0] in real else None
        if now and stat.S_ISDIR(mode := fields_of(now)[0]) and mode == fields_of(given[name])[0]:
            real.add(folder)
        if now != given[name]:
            changed.add(folder)
    return real, changed


def _with_those_above(folders: set[str]) -> set[str]:
    found = set(folders)
    for folder in folders:
        for above in folders_above(folder):
            if above in found:
                break
            found.add(above)
    return found


def _stamp_now(path: str | Path) -> Stamp | None:
    try:
        return stamp_of(os.lstat(path))
    except OSError:
        return None
