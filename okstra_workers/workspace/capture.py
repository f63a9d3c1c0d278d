"""Turns what an agent left in a writable checkout into a patch. Only the files are read, never `.git`."""

import os
import stat
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path

from okstra_workers.config.masking import holds_configured_secret
from okstra_workers.model.checks import Changes
from okstra_workers.model.pins import ATTACHMENTS_FOLDER, is_attachment_path
from okstra_workers.process.disks import is_machine_fault
from okstra_workers.process.removal import temporary_folder
from okstra_workers.process.within import file_in, folder_within
from okstra_workers.workspace.archive import MAX_FILE_BYTES, MB, Kind
from okstra_workers.workspace.endings import Endings, Scratch
from okstra_workers.workspace.git import GitError
from okstra_workers.workspace.plumbing import Plumbing
from okstra_workers.workspace.selection import printable, stays_inside
from okstra_workers.workspace.survey import Stamp, Survey, first_survey, stamp_of, survey, visible_files
from okstra_workers.workspace.trees import (
    Edits,
    File,
    Tree,
    folders_above,
    git_accepts,
    is_git_path,
    write_edits,
)

MAX_PATCH_BYTES = 16 * MB
MAX_CHANGED_BYTES = 256 * MB
"""Bounds the memory of a capture. Far more than a patch holds, since moving a file costs it little."""
_MAX_PROBLEMS = 20
_LOOKS = 3
_HEADER_BYTES = 512
_TOO_LARGE = (
    f"The changes are too large for a patch of {MAX_PATCH_BYTES // MB} MB. "
    "Remove generated files, or list them in .gitignore."
)
_HOLDS_SECRET = "holds a secret of this fleet's configuration. Have the code read it from its environment."


class CannotCapture(Exception):
    """Its message follows the file's name in a sentence."""


class WritableCheckout:
    def __init__(
        self,
        path: Path,
        tree: Tree,
        given: Survey,
        scratch: Scratch,
        explained: Callable[[], AbstractContextManager[None]],
        *,
        converts: bool,
    ) -> None:
        """Where it `converts`, the files on disk may have other line endings than the tree has."""
        self.path = path
        self.tree, self._given, self._converts = tree, given, converts
        self._scratch, self._explained = scratch, explained
        self._known = tree
        """The same, with the changed files' originals at hand. To read one anew takes a whole chunk."""
        self._so_far: tuple[object, Changes] | None = None

    def settle(self) -> None:
        """What the folder holds now is what was handed out. So a set-up's files are in no patch."""
        attached = (f"{ATTACHMENTS_FOLDER}/{path}" for path in survey(self.path / ATTACHMENTS_FOLDER).files)
        own = [*self.tree.paths(), *attached]
        self._given = first_survey(
            self.path, {level for path in own for level in (path, *folders_above(path))}
        )

    @contextmanager
    def plumbing(self) -> Iterator[Plumbing]:
        with self._explained(), self._scratch() as scratch:
            yield Plumbing(scratch)

    def make(self, edits: Edits) -> None:
        """Makes these changes as an agent would have, so that they are part of its own."""
        after = self.tree.but({**self.tree.edits, **edits})
        converted = Endings(after, self._scratch).checked_out() if self._converts else {}
        write_edits(self.path, {path: converted.get(path, file) for path, file in edits.items()})

    def files(self) -> Collection[str]:
        return visible_files(self.path, self._given)

    def changes(self, scratch: Path | None = None) -> Changes:
        """Given a `scratch` folder, it writes nowhere else."""
        with self._explained():
            new_scratch = partial(temporary_folder, scratch) if scratch else self._scratch
            return self._changes(self._survey(), new_scratch)

    def changes_so_far(self) -> Changes:
        """While an agent is at work. If a file is written meanwhile it looks again, a few times."""
        with self._explained():
            for _ in range(_LOOKS):
                now, given = self._survey(), self._given.files
                touched = {path: stamp for path, stamp in now.files.items() if stamp != given.get(path)}
                seen = touched, [path for path in given if path not in now.files]
                if self._so_far is None or self._so_far[0] != seen:
                    self._so_far = seen, self._changes(now, self._scratch)
                if all(_stamp_at(self.path / path) == stamp for path, stamp in touched.items()):
                    break
        assert self._so_far
        return self._so_far[1]

    def is_stashed(self, changes: Changes) -> bool:
        """Whether `git stash` holds the work for now, as while tests run without it: no edit is newer."""
        stashed = _written_at(self.path / ".git/refs/stash")
        return bool(stashed) and all(_written_at(self.path / path) <= stashed for path in changes.paths)

    def _survey(self) -> Survey:
        now = survey(self.path, [*self._given.files, *self._given.folders])
        for path in list(filter(is_attachment_path, now.files)):
            del now.files[path]
        return now

    def _changes(self, now: Survey, new_scratch: Scratch) -> Changes:
        edits, failures = self._edits(now, new_scratch)
        with new_scratch() as scratch:  # Made only now, so that an agent has had no chance to prepare it.
            changes = describe(self._known, edits, store := Plumbing(scratch))
            if edits and not changes.patch:  # It is refused, but the next attempt should find the rest.
                smaller = describe(self._known, _smaller(self._known, edits), store)
                changes = changes.model_copy(update={"patch": smaller.patch})
        problems = [*changes.problems, *now.problems(), *failures.values()]
        # A chain may also leave by way of an ignored link, which the patch does not hold.
        leaving = [link for link in self.tree.links(edits) if not self._resolves_inside(link)]
        return changes.model_copy(
            update={
                "paths": shown([*edits, *failures]),
                "ignored": shown(now.ignored - self._given.ignored)[:_MAX_PROBLEMS],
                "escaping_links": shown([*changes.escaping_links, *leaving]),
                "problems": list(dict.fromkeys(problems))[:_MAX_PROBLEMS],
            }
        )

    def _edits(self, now: Survey, new_scratch: Scratch) -> tuple[Edits, dict[str, str]]:
        written, originals, failures, room = {}, {}, {}, MAX_CHANGED_BYTES
        for path in sorted(path for path, stamp in now.files.items() if stamp != self._given.files.get(path)):
            if room < 0:
                failures[path] = _TOO_LARGE
                continue
            try:
                file = read_file(self.path, path)
            except CannotCapture as error:
                failures[path] = f"{printable(path)} {error}."
                continue
            if holds_configured_secret(os.fsencode(path) + b"\0" + file.content):
                failures[path] = f"{printable(path)} {_HOLDS_SECRET}"
            elif file != (original := self._known.read(path)):
                written[path], originals[path] = file, original
                room -= len(file.content)
        self._known = self.tree.but({**self.tree.edits, **originals})
        try:
            stored = Endings(self.tree, new_scratch).as_stored(written) if self._converts else written
        except GitError as error:
            if is_machine_fault(error):
                raise
            stored, failures = (
                {},
                failures | dict.fromkeys(written, f"Git cannot store it: {printable(str(error))}."),
            )
        changed = {path: file for path, file in stored.items() if file != originals[path]}
        return {**dict.fromkeys(self._deleted(now)), **changed}, failures

    def _deleted(self, now: Survey) -> list[str]:
        unseen = set(now.unreadable)
        return [
            path
            for path in self._given.files
            if path not in now.files
            and self.tree.has(path)
            and not is_git_path(path)
            and unseen.isdisjoint([".", *folders_above(path)])
        ]

    def _resolves_inside(self, link: str) -> bool:
        return Path(os.path.realpath(self.path / link)).is_relative_to(self.path)


def read_file(root: Path, path: str) -> File:
    """It follows no link, also where a running command puts one in a folder's place."""
    *folders, name = path.split("/")
    try:
        with folder_within(root, folders) as at:
            found = os.lstat(name, dir_fd=at)
            if stat.S_ISLNK(found.st_mode) and git_accepts(path, Kind.LINK):
                return File(Kind.LINK, os.readlink(os.fsencode(name), dir_fd=at))
            if not stat.S_ISREG(found.st_mode):
                raise CannotCapture("is a pipe, socket, device or link that a patch cannot hold. Remove it")
            if found.st_size > MAX_FILE_BYTES:
                raise CannotCapture(f"is over {MAX_FILE_BYTES // MB} MB. Remove it, or list it in .gitignore")
            with file_in(at, name) as file:
                content = file.read(found.st_size)
    except OSError as error:
        if is_machine_fault(error):
            raise
        raise CannotCapture(f"cannot be read ({error.strerror})") from error
    return File(Kind.EXECUTABLE if found.st_mode & stat.S_IXUSR else Kind.FILE, content)


def _stamp_at(place: Path) -> Stamp | None:
    with suppress(OSError):
        return stamp_of(place.lstat())
    return None


def _written_at(place: Path) -> int:
    with suppress(OSError):
        return place.lstat().st_ctime_ns
    return 0


def _smaller(tree: Tree, edits: Edits) -> Edits:
    """As many as surely fit in a patch: those of files that were there first, and then the smallest."""
    sizes = {
        path: _HEADER_BYTES + sum(len(file.content) for file in (tree.read(path), new) if file)
        for path, new in edits.items()
    }
    room, kept = MAX_PATCH_BYTES // 2, {}
    for path in sorted(edits, key=lambda path: (not tree.has(path), sizes[path])):
        if sizes[path] <= room:
            room, kept[path] = room - sizes[path], edits[path]
    return kept


def describe(tree: Tree, edits: Edits, store: Plumbing) -> Changes:
    before = {path: file for path in edits if (file := tree.read(path))}
    after = {path: file for path, file in edits.items() if file}
    patch = store.diff(before, after) if edits else ""
    fits = len(patch.encode()) <= MAX_PATCH_BYTES
    return Changes(
        patch=patch if fits else "",
        paths=shown(edits),
        deleted=shown(edits.keys() - after.keys()),
        escaping_links=shown(escaping(tree.links(edits))),
        problems=[] if fits else [_TOO_LARGE],
    )


def escaping(links: Mapping[str, str]) -> list[str]:
    """A link into `.git` counts: where the patch is applied, that is somebody's real repository."""
    into_git = {link: "/" for link, target in links.items() if is_git_path(target)}
    resolved = {**links, **into_git}
    return [link for link in links if not stays_inside(link, resolved)]


def shown(paths: Iterable[str]) -> list[str]:
    """Sorted, with escapes for the bytes of a name that are not UTF-8, which JSON cannot carry."""
    return sorted({os.fsencode(path).decode(errors="backslashreplace") for path in paths})
