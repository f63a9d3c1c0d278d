"""A pull request's branch as a revision's files."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from okstra_workers.model.chunks import ChunkSink
from okstra_workers.model.errors import InvalidInput
from okstra_workers.model.job import Job, Workspace, has_gates
from okstra_workers.model.pins import Onto
from okstra_workers.rules.audit import forbidden_paths
from okstra_workers.service.branch_revising import BranchFiles
from okstra_workers.workspace.archive import MB
from okstra_workers.workspace.clone import Clone
from okstra_workers.workspace.extras import extras_of
from okstra_workers.workspace.folder import select_folder, snapshot_of


class NeedsAPerson(Exception):
    """These files conflict with the base, and a revision may not change them, or cannot."""

    def __init__(self, paths: Sequence[str]) -> None:
        super().__init__(paths)
        self.paths = paths


@dataclass(frozen=True)
class Branch:
    clone: Clone
    tip: str
    base: str
    """The tip of the request's base."""
    prefix: str
    """The workspace's place in the repository."""

    @cached_property
    def _merged(self) -> tuple[Path, list[str]]:
        return self.clone.checkout(self.tip, self.base)

    def conflicts(self) -> bool:
        return bool(self._merged[1])

    def files(self, job: Job, max_mb: float, sink: ChunkSink, *, merge: bool) -> BranchFiles:
        """Raises InvalidInput where they cannot be a workspace."""
        shared = self.base if merge else self.clone.merge_base(self.tip, self.base)
        top, conflicts = self._merged if merge else self.clone.checkout(self.tip)
        folder = top.resolve() / self.prefix
        if not folder.is_dir() or folder.resolve() != folder:  # A link could lead to this machine's files.
            raise InvalidInput(f"Its branch no longer has the folder {self.prefix}.")
        own = {"path": str(folder), "repo": None, "ref": None, "digest": None, "base": None}
        spec = (job.workspace or Workspace()).model_copy(update=own)
        selection, source = select_folder(spec, max_mb, job.protected_paths)
        source = source and replace(source, base=shared)
        extras = partial(extras_of, selection, source, max_mb * MB, for_gates=has_gates(job))
        pin = snapshot_of(selection, spec, sink, extras, self.tip, shared)
        inside = [path.removeprefix(self.prefix) for path in conflicts if path.startswith(self.prefix)]
        barred = forbidden_paths(job, None, inside)
        barred |= {path for path in inside if selection.hides(path) or not _is_text(folder / path)}
        if beyond := [
            path
            for path in conflicts
            if not path.startswith(self.prefix) or path.removeprefix(self.prefix) in barred
        ]:
            raise NeedsAPerson(beyond)
        ends = re.compile(rb"(?m)^>{7,} " + self.base.encode())
        present = (folder / path for path in inside if path in selection.paths)
        markers = 2 * sum(len(ends.findall(file.read_bytes())) for file in present)
        return BranchFiles(pin, Onto(commit=self.tip, merges=self.base if merge else None), inside, markers)


def _is_text(file: Path) -> bool:
    """Or absent, as one is that both sides have moved."""
    if file.is_symlink() or file.is_dir():
        return False
    return not file.exists() or b"\0" not in file.read_bytes()
