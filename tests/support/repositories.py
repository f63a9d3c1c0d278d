import os
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from okstra_workers.model.base import digest_of
from okstra_workers.model.job import Workspace
from okstra_workers.workspace.archive import Packer
from okstra_workers.workspace.checkouts import Workspaces
from okstra_workers.workspace.folder import snapshot_folder

LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n"
NOBODY = 65534


def write(root, files):
    root.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def git(folder, *args):
    settings = ["user.name=Test", "user.email=test@example.invalid", "protocol.file.allow=always"]
    command = ["git", "-C", folder, *(word for item in settings for word in ("-c", item)), *args]
    return os.fsdecode(subprocess.run(command, check=True, capture_output=True).stdout).strip()


def commit(folder, files):
    write(folder, files)
    if not (folder / ".git").exists():
        git(folder, "init", "-b", "trunk")
    git(folder, "add", "--all", "--force")
    git(folder, "commit", "-m", "Change")
    return git(folder, "rev-parse", "HEAD")


def contents(root):
    return {
        str(path.relative_to(root)): (
            f"-> {path.readlink()}" if path.is_symlink() else path.read_bytes().decode(errors="replace")
        )
        for path in root.rglob("*")
        if (path.is_symlink() or path.is_file()) and path.relative_to(root).parts[0] != ".git"
    }


@contextmanager
def unprivileged_folder():
    """Permissions do not bind root."""
    user = os.geteuid()
    os.seteuid(user or NOBODY)
    try:
        with tempfile.TemporaryDirectory(dir="/tmp") as folder:
            yield Path(folder)
    finally:
        os.seteuid(user)


def several_chunks():
    """Files enough for a workspace that is worth indexing, and keeping as a spare."""
    return {f"d{number // 5}/f{number}": f"line {number:03}\n" * 14_000 for number in range(40)}


def chunks_of(entries):
    chunks = []
    packer = Packer(chunks.append)
    for entry in entries:
        packer.add(entry)
    packer.cut()
    return chunks


class Fleet:
    """A store of chunks, and workers that each have a cache of their own."""

    def __init__(self, folder):
        self.folder = folder
        self.chunks = {}
        self.fetched = []

    def put(self, chunk):
        self.chunks[digest_of(chunk)] = chunk
        return digest_of(chunk)

    def missing(self, digests):
        return [digest for digest in digests if digest not in self.chunks]

    def get(self, digest):
        self.fetched.append(digest)
        return self.chunks[digest]

    def worker(self, name="first", max_mb=256):
        return Workspaces(self.folder / name, self.get, max_mb)

    def snapshot(self, path, max_mb=256, **globs):
        return snapshot_folder(
            Workspace(path=str(path), **globs), max_mb, self, cache_dir=self.folder / "submitter"
        )

    def pin(self, repo, ref=None, **globs):
        # Unvalidated, because a worker must not rely on the checks that a submitter made.
        return self.worker("pinning").pin_ref(Workspace.model_construct(repo=str(repo), ref=ref, **globs))

    def files(self, pin):
        with self.worker().checkout(pin) as checkout:
            folder = checkout.path
            return contents(folder)

    def changes(self, pin, work, patches=()):
        """What an agent's work gives. `work` is files to write, or a shell script."""
        with self.worker().writable_checkout(pin, patches) as checkout:
            act(checkout.path, work)
            return checkout.changes()

    def patch(self, pin, work, patches=()):
        return self.changes(pin, work, patches).patch

    def merged(self, pin, patches):
        with self.worker().checkout(pin, patches) as checkout:
            return exactly(checkout.path)


def act(folder, work):
    if isinstance(work, str):
        subprocess.run(["sh", "-ec", work], cwd=folder, check=True, capture_output=True)
    else:
        write(folder, work)


def exactly(root):
    """Each file's bytes and executable bit, and each link's target, outside `.git`."""
    return {
        str(path.relative_to(root)): (
            str(path.readlink()) if path.is_symlink() else (path.read_bytes(), path.stat().st_mode & 0o100)
        )
        for path in root.rglob("*")
        if (path.is_symlink() or path.is_file()) and ".git" not in path.relative_to(root).parts
    }


def lines(**changed):
    """Forty numbered lines. `l3="x"` replaces the third."""
    return "".join(f"{changed.get(f'l{number}', f'line {number}')}\n" for number in range(1, 41))
