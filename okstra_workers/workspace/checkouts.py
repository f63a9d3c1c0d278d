"""A worker's side of workspaces: pinning a ref, and giving each attempt a folder of its own."""

import weakref
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO, Protocol

from okstra_workers.config.masking import configured_secrets, masked_data, masked_with_url
from okstra_workers.model.base import digest_of
from okstra_workers.model.checks import Changes
from okstra_workers.model.errors import InvalidInput, NotFound, WorkspaceUnavailable
from okstra_workers.model.job import Workspace
from okstra_workers.model.pins import AttachmentPin, WorkspacePin
from okstra_workers.workspace.archive import MB, BadArchive, pack, unpack
from okstra_workers.workspace.cache import Cache
from okstra_workers.workspace.capture import WritableCheckout, describe
from okstra_workers.workspace.git import GitError
from okstra_workers.workspace.merging import merge_patches
from okstra_workers.workspace.patches import BadPatch
from okstra_workers.workspace.patterns import literal
from okstra_workers.workspace.pool import Pool, ReadOnlyCheckout
from okstra_workers.workspace.repository import RepositoryReader
from okstra_workers.workspace.selection import Reason, Selection, notice_of, printable
from okstra_workers.workspace.store import Store, make_repository
from okstra_workers.workspace.trees import Tree, write_edits
from okstra_workers.workspace.withholding import is_withheld

CACHED_WORKSPACES = 8
"""The cache has room for this many workspaces of the largest size."""
POOLED_WORKSPACES = 4
"""Likewise for the read-only checkouts that wait to be used again."""
_REMEMBERED_WORKSPACES = 256

Attachments = Sequence[AttachmentPin]


class Checkout(Protocol):
    path: Path

    def files(self) -> Collection[str]:
        """The relative paths of the files there now, without `.git` and new files that are ignored."""

    def changes(self) -> Changes:
        """The difference from what was handed out. Only a writable checkout gives a patch."""


class Workspaces:
    def __init__(self, cache_dir: Path, get: Callable[[str], bytes], max_mb: float) -> None:
        self._cache_dir = cache_dir
        self._cache = Cache(cache_dir, CACHED_WORKSPACES * max_mb * MB)
        self._get = get
        self._max_mb = max_mb
        self._pool = Pool(POOLED_WORKSPACES * max_mb * MB)
        self._withheld: dict[tuple[str, frozenset[str]], list[str]] = {}
        weakref.finalize(self, self._pool.clear)
        with suppress(OSError):  # The first use reports it; jobs without a workspace still run.
            self._cache.remove_leftovers()

    def close(self) -> None:
        """Removes the idle checkouts. Needed only before `os._exit`, which runs no finalizer."""
        self._pool.clear()

    def pin_ref(
        self, spec: Workspace, allowed_repos: list[str] | None = None, protected: Sequence[str] = ()
    ) -> WorkspacePin:
        url, ref = spec.repo or "", spec.ref or "HEAD"
        with self._explained(url, ref), self._cache.scratch() as scratch:
            selection = Selection(spec.include, spec.exclude, protected)
            reader = RepositoryReader(scratch, selection, allowed_repos)
            with reader, (scratch / "archive").open("wb") as archive:
                commit = reader.read(url, ref)
                selection.check_size(self._max_mb)
                digest = pack(selection.entries(), archive.write)
            self._cache.keep(scratch / "archive", digest)
        return WorkspacePin(
            digest=digest,
            commit=commit,
            repo=url,
            ref=spec.ref,
            include=spec.include,
            # A worker that can fetch more submodules, or knows other secrets, must still get the same files.
            exclude=[*spec.exclude, *map(literal, [*reader.unfetched_submodules, *selection.withheld])],
            notices=selection.notices(),
            allowed_repos=allowed_repos,
        )

    @contextmanager
    def checkout(
        self,
        pin: WorkspacePin,
        patches: Sequence[str] = (),
        *,
        writable: bool = False,
        attachments: Attachments = (),
    ) -> Iterator[Checkout]:
        """A folder that nobody else is using, with the patches merged in order. Raises PatchConflict."""
        with (self._writable if writable else self._read_only)(pin, patches, attachments) as checkout:
            yield checkout

    def combine(self, pin: WorkspacePin, patches: Sequence[str]) -> Changes:
        """The patches as one, against the workspace as it was pinned. Raises PatchConflict."""
        if not any(patches):
            return Changes()
        with self._open(pin) as archive, self._explained_locally(), self._cache.scratch() as scratch:
            base, store = self._tree(pin, archive)[0], Store(scratch)
            return describe(base, merge_patches(base.read, patches, store), store)

    @contextmanager
    def _writable(
        self, pin: WorkspacePin, patches: Sequence[str], attachments: Attachments
    ) -> Iterator[Checkout]:
        with self._open(pin) as archive, ExitStack() as cleanup:
            with self._explained_locally():
                folder = cleanup.enter_context(self._cache.scratch()) / "workspace"
                tree = self._fill(folder, pin, archive, patches)
                make_repository(folder, tree.items())
                self._attach(folder, attachments)
                checkout = WritableCheckout(folder, tree, self._late_store)
            yield checkout

    @contextmanager
    def _late_store(self) -> Iterator[Store]:
        """Made only when it is needed, so that an agent has had no chance to prepare it."""
        with self._explained_locally(), self._cache.scratch() as scratch:
            yield Store(scratch)

    @contextmanager
    def _read_only(
        self, pin: WorkspacePin, patches: Sequence[str], attachments: Attachments
    ) -> Iterator[Checkout]:
        attached = [(attachment.name, attachment.digest) for attachment in attachments]
        key = (
            pin.digest,
            configured_secrets(),
            tuple(attached),
            tuple(map(digest_of, filter(None, patches))),
        )
        checkout = self._pool.take(key) or self._new_read_only(pin, patches, attachments)
        try:
            yield checkout
        finally:
            self._pool.give_back(key, checkout)

    def _new_read_only(
        self, pin: WorkspacePin, patches: Sequence[str], attachments: Attachments
    ) -> ReadOnlyCheckout:
        with self._open(pin) as archive, self._explained_locally(), ExitStack() as cleanup:
            folder = cleanup.enter_context(self._cache.scratch()) / "workspace"
            self._fill(folder, pin, archive, patches)
            self._attach(folder, attachments)
            return ReadOnlyCheckout(folder, cleanup)

    def notices(self, pin: WorkspacePin) -> list[str]:
        """On the files that this worker has kept out of its checkouts, and the pin does not name."""
        withheld = self._withheld.get((pin.digest, configured_secrets()))
        return [notice_of(Reason.SECRET, withheld)] if withheld else []

    def _tree(self, pin: WorkspacePin, archive: BinaryIO) -> tuple[Tree, list[str]]:
        """Without the files that hold this worker's secrets, which the submitter may not know; and those."""
        tree, key = Tree(archive), (pin.digest, configured_secrets())
        if (withheld := self._withheld.get(key)) is None:
            withheld = [path for path, file in tree.items() if is_withheld(path, file.content)]
            self._withheld = dict([*self._withheld.items(), (key, withheld)][-_REMEMBERED_WORKSPACES:])
        tree.forget(withheld)
        return tree, withheld

    def _fill(self, folder: Path, pin: WorkspacePin, archive: BinaryIO, patches: Sequence[str]) -> Tree:
        tree, withheld = self._tree(pin, archive)
        if any(patches):
            with self._cache.scratch() as scratch:
                tree.edits = merge_patches(tree.read, patches, Store(scratch))
        unpack(archive, folder)
        write_edits(folder, {**dict.fromkeys(withheld), **tree.edits})
        return tree

    def _attach(self, folder: Path, attachments: Attachments) -> None:
        for attachment in attachments:
            place = folder / attachment.path
            place.parent.mkdir(exist_ok=True)
            fetch = partial(self._fetch_chunks, attachment)
            with self._cache.open_archive(attachment.digest, fetch) as cached, place.open("xb") as file:
                file.write(masked_data(cached.read()))

    def _open(self, pin: WorkspacePin) -> BinaryIO:
        fetch = self._fetch_commit if pin.repo else self._fetch_chunks
        with self._explained(pin.repo, pin.commit):
            return self._cache.open_archive(pin.digest, partial(fetch, pin))

    def _fetch_chunks(self, pin: WorkspacePin | AttachmentPin, archive: BinaryIO) -> None:
        for digest in pin.chunks:
            try:
                archive.write(self._get(digest))
            except (LookupError, NotFound) as error:
                raise BadArchive(f"its chunk {digest} is no longer stored") from error

    def _fetch_commit(self, pin: WorkspacePin, archive: BinaryIO) -> None:
        selection = Selection(pin.include, pin.exclude, withholds=False)
        with (
            self._cache.scratch() as scratch,
            RepositoryReader(scratch, selection, pin.allowed_repos) as reader,
        ):
            reader.read(pin.repo or "", pin.commit or "")
            if pack(selection.entries(), archive.write) != pin.digest:
                notices = " ".join(selection.notices())
                raise GitError(f"its files here differ from those that were pinned. {notices}")

    @contextmanager
    def _explained(self, url: str | None, ref: str | None) -> Iterator[None]:
        with self._explained_locally(), self._fetch_explained(url, ref):
            yield

    @contextmanager
    def _fetch_explained(self, url: str | None, ref: str | None) -> Iterator[None]:
        try:
            yield
        except GitError as error:
            cause = printable(
                masked_with_url(f"{ref} of {url} could not be fetched: {error}", url), 1500
            ).rstrip(". ")
            raise WorkspaceUnavailable(
                f"{cause}. Check workspace.repo and workspace.ref, and that "
                "`git ls-remote` reads the repository without a prompt as the worker's user."
            ) from None  # The cause may hold credentials.

    @contextmanager
    def _explained_locally(self) -> Iterator[None]:
        try:
            yield
        except GitError as error:
            raise WorkspaceUnavailable(
                f"Git failed on the worker: {printable(str(error))}. "
                "Jobs that write need git there, and room on its disk."
            ) from error
        except BadPatch as error:
            raise WorkspaceUnavailable(f"A patch cannot be used: {error}. Submit the job again.") from error
        except InvalidInput as error:
            raise WorkspaceUnavailable(str(error)) from error
        except BadArchive as error:
            raise WorkspaceUnavailable(
                f"The workspace's snapshot cannot be used: {error}. Submit the job again."
            ) from error
        except FileExistsError as error:
            raise WorkspaceUnavailable(
                f"Two paths of the workspace are the same on this worker's disk: {error}. "
                "Leave one out with workspace.exclude."
            ) from error
        except OSError as error:
            raise WorkspaceUnavailable(
                f"Could not write the workspace: {error}. "
                f"Check that the worker can write to {self._cache_dir} and that its disk has room."
            ) from error
