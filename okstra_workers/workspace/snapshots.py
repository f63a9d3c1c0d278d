"""How a worker comes by a pin's archives: from its cache, from the ledger, or from the repository."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO

from okstra_workers.config.masking import masked_with_url
from okstra_workers.model.base import digest_of
from okstra_workers.model.errors import InvalidInput, NotFound, WorkspaceUnavailable
from okstra_workers.model.job import Workspace, fixtures_of
from okstra_workers.model.pins import AttachmentPin, WorkspacePin
from okstra_workers.workspace.archive import MB, BadArchive, pack
from okstra_workers.workspace.cache import Cache
from okstra_workers.workspace.extras import Extras, extras_of
from okstra_workers.workspace.git import GitError
from okstra_workers.workspace.patches import BadPatch
from okstra_workers.workspace.patterns import literal
from okstra_workers.workspace.repository import RepositoryReader
from okstra_workers.workspace.selection import Selection, printable
from okstra_workers.workspace.trees import Tree

CACHED_WORKSPACES = 8
"""The cache has room for this many workspaces of the largest size."""


class Snapshots:
    def __init__(self, cache_dir: Path, get: Callable[[str], bytes], max_mb: float) -> None:
        self.cache = Cache(cache_dir, CACHED_WORKSPACES * max_mb * MB)
        self._cache_dir, self._get, self._max_mb = cache_dir, get, max_mb

    def pin_ref(
        self, spec: Workspace, allowed_repos: list[str] | None = None, protected: Sequence[str] = ()
    ) -> WorkspacePin:
        url, ref = spec.repo or "", spec.ref or "HEAD"
        with self.explained(), _fetch_explained(url, ref), self.cache.scratch() as scratch:
            selection = Selection.of(spec, protected)
            reader = RepositoryReader(scratch, selection, allowed_repos)
            with reader, (scratch / "archive").open("wb") as archive, (scratch / "extras").open("wb") as more:
                source = reader.read(url, ref, spec.base)
                selection.check_size(self._max_mb)
                digest = pack(selection.entries(), archive.write)
                pack(extras_of(selection, source, self._max_mb * MB, for_gates=True), more.write)
            pin = WorkspacePin(
                digest=digest,
                commit=source.commit,
                repo=url,
                ref=spec.ref,
                base=source.base,
                include=spec.include,
                # A worker that can fetch more submodules must still get the same files.
                exclude=[*spec.exclude, *map(literal, reader.unfetched_submodules)],
                fixtures=fixtures_of(spec),
                withheld=selection.withheld,
                projects=selection.projects(),
                notices=selection.notices(),
                allowed_repos=allowed_repos,
            )
            self.cache.keep(scratch / "archive", digest)
            self.cache.keep(scratch / "extras", extras_key(pin))
        return pin

    def files(self, pin: WorkspacePin) -> BinaryIO:
        fetch = partial(self._fetch_files, pin) if pin.repo else partial(self._fetch_chunks, pin.chunks)
        with self.explained(), _fetch_explained(pin.repo, pin.commit):
            return self.cache.open_archive(pin.digest, fetch)

    @contextmanager
    def extras(self, pin: WorkspacePin) -> Iterator[Extras]:
        if not (pin.repo or pin.extras):
            yield Extras(None)
            return
        fetch = partial(self._fetch_chunks, pin.extra_chunks)
        if pin.repo:
            fetch = partial(self._fetch_commit, pin, None)
        with self.explained(), _fetch_explained(pin.repo, pin.commit):
            archive = self.cache.open_archive(extras_key(pin), fetch, verified=not pin.repo)
        with archive:
            yield Extras(Tree(archive))

    def attachment(self, pin: AttachmentPin) -> bytes:
        with self.cache.open_archive(pin.digest, partial(self._fetch_chunks, pin.chunks)) as cached:
            return cached.read()

    def _fetch_chunks(self, chunks: Sequence[str], archive: BinaryIO) -> None:
        for digest in chunks:
            try:
                archive.write(self._get(digest))
            except (LookupError, NotFound) as error:
                raise BadArchive(f"its chunk {digest} is no longer stored") from error

    def _fetch_files(self, pin: WorkspacePin, archive: BinaryIO) -> None:
        with self.cache.scratch() as scratch:
            with (scratch / "extras").open("wb") as extras:
                self._fetch_commit(pin, archive, extras)
            self.cache.keep(scratch / "extras", extras_key(pin))

    def _fetch_commit(self, pin: WorkspacePin, archive: BinaryIO | None, extras: BinaryIO) -> None:
        selection = Selection(pin.include, pin.exclude, fixtures=pin.fixtures, withheld=pin.withheld)
        with (
            self.cache.scratch() as scratch,
            RepositoryReader(scratch, selection, pin.allowed_repos) as reader,
        ):
            source = reader.read(pin.repo or "", pin.commit or "", pin.base)
            if pack(selection.entries(), archive.write if archive else len) != pin.digest:
                notices = " ".join(selection.notices())
                raise GitError(f"its files here differ from those that were pinned. {notices}")
            pack(extras_of(selection, source, self._max_mb * MB, for_gates=True), extras.write)

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Gives what goes wrong on this machine its cause and remedy."""
        try:
            yield
        except GitError as error:
            raise WorkspaceUnavailable(
                f"Git failed on the worker: {printable(str(error))}. "
                "Jobs that write or compare need git there, and room on its disk."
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


def extras_key(pin: WorkspacePin) -> str:
    """Each worker makes a repository's extras for itself, so these have no digest in the pin."""
    return pin.extras or digest_of(pin.model_dump_json(exclude={"notices", "ref"}))


@contextmanager
def _fetch_explained(url: str | None, ref: str | None) -> Iterator[None]:
    try:
        yield
    except GitError as error:
        cause = printable(masked_with_url(f"{ref} of {url} could not be fetched: {error}", url), 1500)
        raise WorkspaceUnavailable(
            f"{cause.rstrip('. ')}. Check workspace.repo and workspace.ref, and that "
            "`git ls-remote` reads the repository without a prompt as the worker's user."
        ) from None  # The cause may hold credentials.
