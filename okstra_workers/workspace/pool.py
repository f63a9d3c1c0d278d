"""Read-only checkouts, and the pool in which they wait to be used again."""

import os
import threading
from collections.abc import Callable, Collection
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Generic, TypeVar

from okstra_workers.model.checks import Changes
from okstra_workers.workspace.capture import shown
from okstra_workers.workspace.survey import Stamp, Survey, mode_of, stamp_of, survey, visible_files
from okstra_workers.workspace.trees import folders_above, is_git_path

MAX_IDLE_CHECKOUTS = 16

Key = TypeVar("Key")


class ReadOnlyCheckout:
    def __init__(self, path: Path, given: Survey, cleanup: ExitStack) -> None:
        """Takes over `cleanup`, which removes the folder."""
        self.path = path
        self._given = given
        self.size = given.size()
        self.discard = cleanup.pop_all().close

    @cached_property
    def _names(self) -> frozenset[str]:
        return frozenset(name for name in self._given.files if not is_git_path(name))

    def files(self) -> Collection[str]:
        return self._names if self.has_same_names() else visible_files(self.path, self._given)

    def changes(self) -> Changes:
        if self.is_untouched():
            return Changes()
        given, now = self._given, survey(self.path)
        paths = {path for path, _ in given.files.items() ^ now.files.items()}
        modes = [{(path, mode_of(stamp)) for path, stamp in side.folders.items()} for side in (given, now)]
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

    def _still(self, stamps: Collection[tuple[str, Stamp]]) -> bool:
        try:
            root = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                return all(stamp_of(os.lstat(path, dir_fd=root)) == stamp for path, stamp in stamps)
            finally:
                os.close(root)
        except OSError:
            return False


class Pool(Generic[Key]):
    def __init__(self, room: Callable[[], float]) -> None:
        self._room = room
        self._lock = threading.Lock()
        self._idle: list[tuple[Key, ReadOnlyCheckout]] = []

    def take(self, key: Key) -> ReadOnlyCheckout | None:
        """The proof is made now, not on return: a process that an attempt left may have written since."""
        while checkout := self._pop(lambda other: other == key):
            if checkout.is_untouched():
                return checkout
            checkout.discard()
        return None

    def give_back(self, key: Key, checkout: ReadOnlyCheckout) -> None:
        if not (checkout.is_untouched() and checkout.stands_alone()):
            checkout.discard()
            return
        surplus, room = [], self._room()
        with self._lock:
            self._idle.append((key, checkout))
            while len(self._idle) > MAX_IDLE_CHECKOUTS or self._size() > room:
                surplus.append(self._idle.pop(0)[1])
        for oldest in surplus:
            oldest.discard()

    def give_up(self, fits: Callable[[Key], bool]) -> bool:
        """Discards one that fits, if there is one."""
        if checkout := self._pop(fits):
            checkout.discard()
        return checkout is not None

    def clear(self) -> None:
        with self._lock:
            idle, self._idle = self._idle, []
        for _, checkout in idle:
            checkout.discard()

    def _size(self) -> int:
        return sum(checkout.size for _, checkout in self._idle)

    def _pop(self, fits: Callable[[Key], bool]) -> ReadOnlyCheckout | None:
        with self._lock:
            for place in reversed(range(len(self._idle))):
                if fits(self._idle[place][0]):
                    return self._idle.pop(place)[1]
        return None
