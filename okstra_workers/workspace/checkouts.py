"""A worker's side of workspaces: pinning a ref, and giving each attempt a folder of its own."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from okstra_workers.contracts.errors import InvalidInput, NotFound, WorkspaceUnavailable
from okstra_workers.contracts.job import Workspace
from okstra_workers.contracts.pins import WorkspacePin
from okstra_workers.workspace.archive import MB, BadArchive, pack, unpack
from okstra_workers.workspace.cache import Cache
from okstra_workers.workspace.git import GitError
from okstra_workers.workspace.patterns import literal
from okstra_workers.workspace.repository import RepositoryReader
from okstra_workers.workspace.secrets import masked
from okstra_workers.workspace.selection import Selection, printable

CACHED_WORKSPACES = 8
"""The cache has room for this many workspaces of the largest size."""


class Workspaces:
    def __init__(self, cache_dir: Path, get: Callable[[str], bytes], max_mb: float) -> None:
        self._cache_dir = cache_dir
        self._cache = Cache(cache_dir, CACHED_WORKSPACES * max_mb * MB)
        self._get = get
        self._max_mb = max_mb
        with suppress(OSError):  # The first use reports it; jobs without a workspace still run.
            self._cache.remove_leftovers()

    def pin_ref(self, spec: Workspace) -> WorkspacePin:
        url, ref = spec.repo or "", spec.ref or "HEAD"
        with self._explained(url, ref), self._cache.scratch() as scratch:
            selection = Selection(spec.include, spec.exclude)
            with RepositoryReader(scratch, selection) as reader, (scratch / "archive").open("wb") as archive:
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
            # A worker that can fetch more submodules than this one must still get the same files.
            exclude=[*spec.exclude, *map(literal, reader.unfetched_submodules)],
            notices=selection.notices(),
        )

    @contextmanager
    def checkout(self, pin: WorkspacePin) -> Iterator[Path]:
        """Every file is a copy of its own, and the folder holds no `.git`."""
        fetch = self._fetch_commit if pin.repo else self._fetch_chunks
        with ExitStack() as cleanup:
            with self._explained(pin.repo, pin.commit):
                folder = cleanup.enter_context(self._cache.scratch()) / "workspace"
                with self._cache.open_archive(pin.digest, partial(fetch, pin)) as archive:
                    unpack(archive, folder)
            yield folder

    def _fetch_chunks(self, pin: WorkspacePin, archive: BinaryIO) -> None:
        for digest in pin.chunks:
            try:
                archive.write(self._get(digest))
            except (LookupError, NotFound) as error:
                raise BadArchive(f"its chunk {digest} is no longer stored") from error

    def _fetch_commit(self, pin: WorkspacePin, archive: BinaryIO) -> None:
        selection = Selection(pin.include, pin.exclude)
        with self._cache.scratch() as scratch, RepositoryReader(scratch, selection) as reader:
            reader.read(pin.repo or "", pin.commit or "")
            if pack(selection.entries(), archive.write) != pin.digest:
                notices = " ".join(selection.notices())
                raise GitError(f"its files here differ from those that were pinned. {notices}")

    @contextmanager
    def _explained(self, url: str | None, ref: str | None) -> Iterator[None]:
        try:
            yield
        except GitError as error:
            cause = printable(masked(f"{ref} of {url} could not be fetched: {error}", url), 1500).rstrip(". ")
            raise WorkspaceUnavailable(
                f"{cause}. Check workspace.repo and workspace.ref, and that "
                "`git ls-remote` reads the repository without a prompt as the worker's user."
            ) from None  # The cause may hold credentials.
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
