"""Git's diff, apply and merge as functions of file contents, in a bare repository of our own.

It has no work tree and reads no settings, so no attribute, filter or hook of a workspace has a say.
"""

import io
import os
import tempfile
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path

from okstra_workers.process.disks import is_machine_fault
from okstra_workers.workspace.archive import MB
from okstra_workers.workspace.git import GitError, output_of, sealed_environment, start_git
from okstra_workers.workspace.objects import MODES
from okstra_workers.workspace.patches import BadPatch, quoted, split_patch
from okstra_workers.workspace.trees import File

KINDS = {mode: kind for kind, mode in MODES.items()}
NAME, EMAIL = "okstra-workers", "okstra-workers@localhost"
TOOL_CACHES = """
    __pycache__/ *.py[co] .pytest_cache/ .mypy_cache/ .ruff_cache/ .hypothesis/ .tox/ .nox/ .coverage
    *.egg-info/ .venv/ .ipynb_checkpoints/ node_modules/ .eslintcache .gradle/ .DS_Store .nyc_output/
    .coverage.*
""".split()  # noqa: SIM905 (a list would take a line each)

_EXACT_NAMES = ("-c", "core.ignoreCase=false", "-c", "core.precomposeUnicode=false")

Files = Mapping[str, File]


class Plumbing:
    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch

    def diff(self, before: Files, after: Files) -> str:
        parts = split_patch(self._diff(before, after))
        text = b"".join(part.text for part in parts if _is_text(part.text))
        if odd := {path for part in parts if not _is_text(part.text) for path in part.paths}:
            (self._scratch / "binary").write_text("* -diff\n")
            old, new = ({path: files[path] for path in odd & files.keys()} for files in (before, after))
            text += self._diff(old, new, "-c", f"core.attributesFile={self._scratch / 'binary'}")
        return text.decode()

    def apply(self, files: Files, patch: bytes, *options: str) -> dict[str, File] | None:
        """The files afterwards, or None where the patch does not fit them."""
        import_branches(self._folder, {"before": files.items()})
        sealed_git(self._folder, "read-tree", "before")
        try:
            sealed_git(self._folder, "apply", "--cached", "--whitespace=nowarn", *options, given=patch)
        except GitError as error:
            if is_machine_fault(error):
                raise
            return None
        listing = sealed_git(self._folder, "ls-files", "--stage", "-z").split(b"\0")[:-1]
        entries = [(*record.split(b" ", 2)[:2], record.partition(b"\t")[2]) for record in listing]
        if any(mode not in KINDS for mode, _, _ in entries):
            raise BadPatch("it holds a submodule")
        ids = b"".join(blob + b"\n" for _, blob, _ in entries)
        blobs = io.BytesIO(sealed_git(self._folder, "cat-file", "--batch", given=ids))
        return {os.fsdecode(path): File(KINDS[mode], _next_blob(blobs)) for mode, _, path in entries}

    def merge(self, ancestor: bytes, ours: bytes, theirs: bytes) -> bytes | None:
        """None for a conflict, as between any two edits of a binary file."""
        sides = {
            self._scratch / "ours": ours,
            self._scratch / "base": ancestor,
            self._scratch / "new": theirs,
        }
        for place, content in sides.items():
            place.write_bytes(content)
        try:
            return sealed_git(self._folder, "merge-file", "--stdout", "--quiet", *sides)
        except GitError as error:
            if is_machine_fault(error):
                raise
            return None

    @cached_property
    def _folder(self) -> Path:
        folder = self._scratch / "store"
        folder.mkdir()
        sealed_git(folder, "init", "--quiet", "--bare", "--template=")
        return folder

    def _diff(self, before: Files, after: Files, *settings: str) -> bytes:
        import_branches(self._folder, {"before": before.items(), "after": after.items()})
        options = ("-r", "--patch", "--binary", "--full-index", "--find-renames")
        return sealed_git(self._folder, *settings, "diff-tree", *options, "before", "after")


def file_command(path: str, file: File) -> bytes:
    """For `git fast-import`."""
    return b"M %s inline %s\ndata %d\n%s\n" % (
        MODES[file.kind],
        quoted(path),
        len(file.content),
        file.content,
    )


def sealed_git(git_dir: Path, *args: str | Path, given: bytes | None = None) -> bytes:
    return output_of(start_git("-C", git_dir, "--git-dir=.", *args, env=sealed_environment()), given)


def import_branches(git_dir: Path, branches: Mapping[str, Iterable[tuple[str, File]]]) -> None:
    """Makes each branch one commit that holds just those files."""
    with tempfile.TemporaryFile(dir=git_dir) as stream:
        for branch, files in branches.items():
            stream.write(f"commit refs/heads/{branch}\ncommitter {NAME} <{EMAIL}> now\n".encode())
            stream.write(b"data 10\nWorkspace\n")
            stream.writelines(file_command(path, file) for path, file in files)
        stream.seek(0)
        settings = (*_EXACT_NAMES, "-c", "core.compression=1", "-c", "fastimport.unpackLimit=0")
        command = ("fast-import", "--quiet", "--force", "--date-format=now", "--depth=0")
        # Without the pad, glibc grows and shrinks the heap for each file that git compresses.
        env = {**sealed_environment(), "MALLOC_TOP_PAD_": str(4 * MB)}
        output_of(start_git(f"--git-dir={git_dir}", *settings, *command, env=env, stdin=stream))


def _next_blob(batch: io.BytesIO) -> bytes:
    return batch.read(int(batch.readline().split()[2]) + 1)[:-1]


def _is_text(patch: bytes) -> bool:
    try:
        return "\0" not in patch.decode()
    except UnicodeDecodeError:
        return False
