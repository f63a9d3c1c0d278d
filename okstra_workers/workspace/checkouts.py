"""A worker's side of workspaces: giving each attempt a folder of its own."""

import shutil
import threading
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import BinaryIO, Protocol

from okstra_workers.config.masking import configured_secrets, masked_data
from okstra_workers.model.base import digest_of
from okstra_workers.model.checks import Changes
from okstra_workers.model.errors import WorkspaceUnavailable
from okstra_workers.model.pins import AttachmentPin, WorkspacePin
from okstra_workers.workspace import git_folder
from okstra_workers.workspace.archive import MB, Kind, unpack
from okstra_workers.workspace.capture import WritableCheckout, describe
from okstra_workers.workspace.comparison import Comparison, compare
from okstra_workers.workspace.endings import Endings
from okstra_workers.workspace.git import GitError
from okstra_workers.workspace.merging import merge_patches
from okstra_workers.workspace.plumbing import Plumbing
from okstra_workers.workspace.pool import Pool, ReadOnlyCheckout
from okstra_workers.workspace.selection import Reason, Selection, notice_of, printable
from okstra_workers.workspace.shelf import Shelf, key_of
from okstra_workers.workspace.snapshots import CACHED_WORKSPACES, Snapshots, extras_key
from okstra_workers.workspace.trees import Edits, File, Tree, write_edits

POOLED_WORKSPACES = 4
"""The idle read-only checkouts have room for this many workspaces of the largest size."""
_REMEMBERED_WORKSPACES = 256
_UNPACKED_HISTORY = 64
"""How many times the largest workspace a history may unpack to."""

Attachments = Sequence[AttachmentPin]


class Checkout(Protocol):
    path: Path
    """Its parent folder is its alone, and has a name of its own, as long as any other's."""

    def files(self) -> Collection[str]:
        """The relative paths of the files there now, without `.git` and new files that are ignored."""

    def changes(self) -> Changes:
        """The difference from what was handed out. Only a writable checkout gives a patch."""


class Workspaces:
    def __init__(self, cache_dir: Path, get: Callable[[str], bytes], max_mb: float) -> None:
        self._snapshots = Snapshots(cache_dir, get, max_mb)
        self._cache, self._explained = self._snapshots.cache, self._snapshots.explained
        self.pin_ref = self._snapshots.pin_ref
        self._max_mb = max_mb
        self._pool = Pool(POOLED_WORKSPACES * max_mb * MB)
        self._repositories = Shelf(self._cache, "repositories", CACHED_WORKSPACES)
        self._withheld: dict[str, list[str]] = {}
        self._without_history: dict[str, str] = {}
        self._compared: dict[str, Comparison] = {}
        weakref.finalize(self, self._pool.clear)
        with suppress(OSError):  # The first use reports it; jobs without a workspace still run.
            self._cache.remove_leftovers()

    def close(self) -> None:
        """Removes the idle checkouts. Needed only before `os._exit`, which runs no finalizer."""
        self._pool.clear()

    @contextmanager
    def checkout(
        self,
        pin: WorkspacePin,
        patches: Sequence[str] = (),
        *,
        attachments: Attachments = (),
        given: Mapping[str, bytes] | None = None,
    ) -> Iterator[Checkout]:
        """A folder that nobody else is using, with the patches merged in order. Raises PatchConflict.

        It may serve again if it is left as it is. `given` are further files in the attachments' folder.
        """
        attached = [(attachment.name, attachment.digest) for attachment in attachments]
        attached += [(path, digest_of(content)) for path, content in (given or {}).items()]
        key = (_key(pin), tuple(attached), tuple(map(digest_of, filter(None, patches))))
        if (checkout := self._pool.take(key)) is None:
            with self._snapshots.files(pin) as archive, self._explained(), ExitStack() as cleanup:
                folder = cleanup.enter_context(self._cache.scratch()) / "workspace"
                self._fill(folder, pin, archive, patches)
                self._attach(folder, attachments, given or {})
                checkout = ReadOnlyCheckout(folder, cleanup)
        try:
            yield checkout
        finally:
            self._pool.give_back(key, checkout)

    @contextmanager
    def writable_checkout(
        self,
        pin: WorkspacePin,
        patches: Sequence[str] = (),
        *,
        attachments: Attachments = (),
        given: Mapping[str, bytes] | None = None,
    ) -> Iterator[WritableCheckout]:
        """Like `checkout`, but it is made afresh, and removed afterwards."""
        with self._snapshots.files(pin) as archive, ExitStack() as cleanup:
            with self._explained():
                folder = cleanup.enter_context(self._cache.scratch()) / "workspace"
                tree = self._fill(folder, pin, archive, patches)
                self._attach(folder, attachments, given or {})
                as_stored = Endings(tree, self._cache).as_stored if pin.repo else dict
                checkout = WritableCheckout(folder, tree, self._late_store, as_stored)
            yield checkout

    @contextmanager
    def pinned(self, pin: WorkspacePin) -> Iterator[Tree]:
        """The files that a call may see, before any patch."""
        with self._snapshots.files(pin) as archive, self._explained():
            yield self._tree(pin, archive)[0]

    def combine(self, pin: WorkspacePin, patches: Sequence[str]) -> Changes:
        """The patches as one, against the workspace as it was pinned. Raises PatchConflict."""
        if not any(patches):
            return Changes()
        with self.pinned(pin) as base, self._cache.scratch() as scratch:
            store = Plumbing(scratch)
            return describe(base, merge_patches(base.read, patches, store), store)

    def edits(self, pin: WorkspacePin, patches: Sequence[str]) -> Edits:
        """What the patches together do to the pinned files. Raises PatchConflict."""
        with self.pinned(pin) as base, self._cache.scratch() as scratch:
            return merge_patches(base.read, patches, Plumbing(scratch))

    def patch_of(self, pin: WorkspacePin, edits: Edits) -> str:
        with self.pinned(pin) as base, self._cache.scratch() as scratch:
            return describe(base, edits, Plumbing(scratch)).patch

    def withheld(self, pin: WorkspacePin) -> dict[str, File]:
        """The tracked files that only gates get. This worker's own secrets are masked in them."""
        with self._snapshots.files(pin) as archive, self._snapshots.extras(pin) as extras, self._explained():
            whole, own = Tree(archive), self._tree(pin, archive)[1]
            files = extras.withheld() | {path: file for path in own if (file := whole.read(path))}
        return {path: File(file.kind, masked_data(file.content)) for path, file in files.items()}

    def comparison(self, pin: WorkspacePin) -> Comparison:
        assert pin.base
        if (found := self._compared.get(key := _key(pin) + pin.base)) is None:
            with self.writable_checkout(pin) as checkout, self._explained():
                if cause := self._without_history.get(_key(pin)):
                    raise WorkspaceUnavailable(f"workspace.base needs the git history, but {cause}.")
                found = compare(checkout.path, pin.base)
            self._compared = dict([*self._compared.items(), (key, found)][-POOLED_WORKSPACES:])
        return found

    def notices(self, pin: WorkspacePin) -> list[str]:
        """On what this worker has kept out of its checkouts, and the pin does not name."""
        withheld, cause = self._withheld.get(_key(pin)), self._without_history.get(_key(pin))
        notices = [notice_of(Reason.SECRET, withheld)] if withheld else []
        return notices + ([f"The checkouts have no git history: {cause}."] if cause else [])

    @contextmanager
    def _late_store(self) -> Iterator[Plumbing]:
        """Made only when it is needed, so that an agent has had no chance to prepare it."""
        with self._explained(), self._cache.scratch() as scratch:
            yield Plumbing(scratch)

    def _tree(self, pin: WorkspacePin, archive: BinaryIO) -> tuple[Tree, list[str]]:
        """Without the files that hold this worker's secrets, which the submitter may not know; and those."""
        tree, key = Tree(archive), _key(pin)
        if (withheld := self._withheld.get(key)) is None:
            rules = Selection([], [], fixtures=pin.fixtures)
            withheld = [path for path, file in tree.items() if rules.withholds(path, file.content)]
            self._withheld = dict([*self._withheld.items(), (key, withheld)][-_REMEMBERED_WORKSPACES:])
        tree.forget(withheld)
        return tree, withheld

    def _fill(self, folder: Path, pin: WorkspacePin, archive: BinaryIO, patches: Sequence[str]) -> Tree:
        tree, withheld = self._tree(pin, archive)
        unpack(archive, folder)
        has_git = shutil.which("git")  # Reading a snapshot needs none.
        with self._git_dir(pin, tree, has_withheld=bool(withheld)) if has_git else nullcontext() as git_dir:
            added: list[str] = []
            if any(patches):
                with self._cache.scratch() as scratch:
                    edits = merge_patches(tree.read, patches, Plumbing(scratch))
                added = [path for path, file in edits.items() if file and not tree.read(path)]
                tree.edits = edits
            converted = Endings(tree, self._cache).checked_out() if pin.repo else {}
            write_edits(folder, {**dict.fromkeys(withheld), **tree.edits, **converted})
            if git_dir:
                git_folder.install(git_dir, folder, added)
        return tree

    @contextmanager
    def _git_dir(self, pin: WorkspacePin, tree: Tree, *, has_withheld: bool) -> Iterator[Path]:
        """The one that each checkout of the pin gets a copy of."""
        shelf, key, never = self._repositories, _key(pin), threading.Event()
        while True:
            with closing(shelf.entries(key, never)) as entries:
                if entry := next(entries, None):
                    if (entry / "cause").exists():
                        self._without_history[key] = (entry / "cause").read_text()
                    yield entry / "git"
                    return
            with self._snapshots.extras(pin) as extras, shelf.turn(key, never), shelf.scratch() as scratch:
                if any(shelf.entries(key, never)):
                    continue
                (made := scratch / "entry").mkdir()
                try:
                    if history := extras.history():
                        if has_withheld:
                            raise GitError("it holds a secret of this worker")
                        most = _UNPACKED_HISTORY * self._max_mb * MB
                        git_folder.make_from_history(made / "git", tree, history, extras.pack(), most)
                except GitError as error:
                    if "No space left" in str(error):
                        raise
                    (made / "cause").write_text(printable(str(error)))
                    shutil.rmtree(made / "git", ignore_errors=True)
                if not (made / "git").exists():
                    git_folder.make_plain(made / "git", tree)
                shelf.keep(key, made)

    def _attach(self, folder: Path, attachments: Attachments, given: Mapping[str, bytes]) -> None:
        for attachment in attachments:
            content = masked_data(self._snapshots.attachment(attachment))
            write_edits(folder, {attachment.path: File(Kind.FILE, content)})
        write_edits(folder, {path: File(Kind.EXECUTABLE, content) for path, content in given.items()})


def _key(pin: WorkspacePin) -> str:
    return key_of(
        pin.digest, pin.fixtures, (pin.repo or pin.extras) and extras_key(pin), sorted(configured_secrets())
    )
