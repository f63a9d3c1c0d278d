"""Read-only checkouts, and the pool in which they wait to be used again."""

import os
import threading
from collections.abc import Collection, Hashable
from contextlib import ExitStack
from pathlib import Path

from okstra_workers.model.checks import Changes
from okstra_workers.workspace.capture import shown
from okstra_workers.workspace.survey import first_survey, stamp_of, survey, visible_files
from okstra_workers.workspace.trees import folders_above, is_git_path

MAX_IDLE_CHECKOUTS = 16


class ReadOnlyCheckout:
    def __init__(self, path: Path, cleanup: ExitStack) -> None:
        """Takes over `cleanup`, which removes the folder."""
        self.path = path
        self._given = first_survey(path)
        self._names = frozenset(name for name in self._given.files if not is_git_path(name))
        self.size = sum(stamp.size for stamp in self._given.files.values())
        self.discard = cleanup.pop_all().close

    def files(self) -> Collection[str]:
        return self._names if self.has_same_names() else visible_files(self.path, self._given)

    def changes(self) -> Changes:
        if self.is_untouched():
            return Changes()
        given, now = self._given, survey(self.path)
        paths = {path for path, _ in given.files.items() ^ now.files.items()}
        modes = [{(path, stamp.mode) for path, stamp in side.folders.items()} for side in (given, now)]
        explained = {folder for path in paths for folder in folders_above(path)}
        paths |= {path for path, _ in modes[0] ^ modes[1]} - explained
        paths = {
            path for path in paths if path.partition("/")[0] != ".git"
        }  # Even `git status` writes there.
        return Changes(
            paths=shown(paths), deleted=shown(given.files.keys() - now.files.keys()), problems=now.problems()
        )

    def has_same_names(self) -> bool:
        """Adding, removing or renaming anything stamps the folder that holds it."""
        return self._still(self._given.folders.items())

    def stands_alone(self) -> bool:
        """A call's private home lay beside it, and may have been beyond removing."""
        return len(list(self.path.parent.iterdir())) == 1

    def is_untouched(self) -> bool:
        return self.has_same_names() and self._still(self._given.files.items())

    def _still(self, stamps: Collection[tuple[str, tuple[int, ...]]]) -> bool:
        try:
            root = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                return all(stamp_of(os.lstat(path, dir_fd=root)) == stamp for path, stamp in stamps)
            finally:
                os.close(root)
        except OSError:
            return False


class Pool:
    def __init__(self, max_bytes: float) -> None:
        self._max_bytes = max_bytes
        self._lock = threading.Lock()
        self._idle: list[tuple[Hashable, ReadOnlyCheckout]] = []

    def take(self, key: Hashable) -> ReadOnlyCheckout | None:
        """The proof is made now, not on return: a process that an attempt left may have written since."""
        while checkout := self._pop(key):
            if checkout.is_untouched():
                return checkout
            checkout.discard()
        return None

    def give_back(self, key: Hashable, checkout: ReadOnlyCheckout) -> None:
        if not (checkout.is_untouched() and checkout.stands_alone()):
            checkout.discard()
            return
        surplus = []
        with self._lock:
            self._idle.append((key, checkout))
            while len(self._idle) > MAX_IDLE_CHECKOUTS or self._size() > self._max_bytes:
                surplus.append(self._idle.pop(0)[1])
        for oldest in surplus:
            oldest.discard()

    def clear(self) -> None:
        with self._lock:
            idle, self._idle = self._idle, []
        for _, checkout in idle:
            checkout.discard()

    def _size(self) -> int:
        return sum(checkout.size for _, checkout in self._idle)

    def _pop(self, key: Hashable) -> ReadOnlyCheckout | None:
        with self._lock:
            for place in reversed(range(len(self._idle))):
                if self._idle[place][0] == key:
                    return self._idle.pop(place)[1]
        return None
