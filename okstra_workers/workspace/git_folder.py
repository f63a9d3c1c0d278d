"""The `.git` of a checkout. It is for the agent: once a checkout is handed out, we never read it again."""

import re
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from okstra_workers.config.masking import configured_secrets, holds_configured_secret
from okstra_workers.model.pins import ATTACHMENTS_FOLDER
from okstra_workers.workspace.archive import MB
from okstra_workers.workspace.git import GitError, output_of, sealed_environment, start_git
from okstra_workers.workspace.history import History
from okstra_workers.workspace.patterns import literal
from okstra_workers.workspace.plumbing import EMAIL, NAME, TOOL_CACHES, import_branches, sealed_git
from okstra_workers.workspace.trees import Tree, git_accepts

_AS_IT_IS = "* -text -filter -ident -working-tree-encoding\n"
# A set-up's files have their access times reset, which git would take for a change of each.
_SETTINGS = f"""\
[core]
bare = false
trustctime = false
[user]
name = {NAME}
email = {EMAIL}
[commit]
gpgSign = false
[gc]
auto = 0
"""
_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_REF = re.compile(
    r"refs/(?!.*(\.\.|//|@\{|/\.|\.lock\b))[^\x00-\x20\x7f~^:?*\[\\]*[^\x00-\x20\x7f~^:?*\[\\./]"
)
_OVERLAP_BYTES = 64 * 1024


def make_plain(git_dir: Path, tree: Tree) -> None:
    """One commit, which holds the files as they are."""
    _start(git_dir, "sha1")
    _import_files(git_dir, tree)
    (git_dir / "info/attributes").write_text(_AS_IT_IS)
    (git_dir / "HEAD").write_text("ref: refs/heads/main\n")
    sealed_git(git_dir, "read-tree", "HEAD")


def make_from_history(
    git_dir: Path, tree: Tree, history: History, pack: Iterable[bytes], max_bytes: float
) -> None:
    """Nobody vouches for an uploaded history. Raises GitError for one that cannot be used."""
    branch = f"refs/heads/{history.branch}"
    refs = {ref: name for ref, name in {**history.refs, branch: history.head}.items() if _REF.fullmatch(ref)}
    if not history.branch:
        del refs[branch]
    if not all(map(_ID.fullmatch, [history.head, *refs.values(), *history.shallow])):
        raise GitError("it is damaged")
    _start(git_dir, "sha256" if len(history.head) == 64 else "sha1")
    with tempfile.TemporaryFile(dir=git_dir) as stream:
        stream.writelines(pack)
        stream.seek(0)
        output_of(
            start_git(f"--git-dir={git_dir}", "index-pack", "--stdin", env=sealed_environment(), stdin=stream)
        )
    _check_objects(git_dir, max_bytes)
    _import_files(git_dir, tree)
    (git_dir / "refs/heads/main").unlink()
    (git_dir / "packed-refs").write_text("".join(f"{name} {ref}\n" for ref, name in refs.items()), "utf-8")
    (git_dir / "HEAD").write_text(f"ref: {branch}\n" if branch in refs else f"{history.head}\n", "utf-8")
    if history.shallow:
        (git_dir / "shallow").write_text("".join(f"{commit}\n" for commit in history.shallow))
    if history.autocrlf:
        sealed_git(git_dir, "config", "core.autocrlf", "input")
    sealed_git(git_dir, "read-tree", "HEAD")


def install(git_dir: Path, checkout: Path, added: Sequence[str]) -> None:
    """Gives a filled folder a copy, in which `git diff` also shows the `added` files."""
    shutil.copytree(git_dir, checkout / ".git")
    in_checkout(checkout, "update-index", "-q", "--refresh")
    if added:
        listed = "".join(f"{path}\0" for path in added).encode(errors="surrogateescape")
        options = (
            "--intent-to-add",
            "--force",
            "--ignore-errors",
            "--pathspec-from-file=-",
            "--pathspec-file-nul",
        )
        try:
            in_checkout(checkout, "--literal-pathspecs", "add", *options, given=listed)
        except GitError as error:
            if "is in submodule" not in str(error):
                raise


def leave_unlisted(checkout: Path, paths: Iterable[str]) -> None:
    """Keeps these out of `git status`. Only for a checkout that nobody has been given yet."""
    with (checkout / ".git/info/exclude").open("a", encoding="utf-8", errors="surrogateescape") as file:
        file.writelines(f"{literal(path)}\n" for path in paths)


def in_checkout(checkout: Path, *args: str, given: bytes | None = None) -> bytes:
    """Only for a checkout that nobody has been given yet."""
    place = ("-C", checkout, "--git-dir=.git", "--work-tree=.")
    return output_of(start_git(*place, *args, env=sealed_environment()), given)


def _start(git_dir: Path, object_format: str) -> None:
    git_dir.mkdir()
    sealed_git(git_dir, "init", "--quiet", "--bare", "--template=", f"--object-format={object_format}")
    (git_dir / "info").mkdir()
    (git_dir / "info/exclude").write_text("\n".join([*TOOL_CACHES, f"/{ATTACHMENTS_FOLDER}/", ""]))
    config = (git_dir / "config").read_text().replace("\tbare = true\n", "")
    (git_dir / "config").write_text(config + _SETTINGS)


def _import_files(git_dir: Path, tree: Tree) -> None:
    files = ((path, file) for path, file in tree.items() if git_accepts(path, file.kind))
    import_branches(git_dir, {"main": files})


def _check_objects(git_dir: Path, max_bytes: float) -> None:
    """The submitter may not know this worker's secrets."""
    if not configured_secrets():
        return
    command = (f"--git-dir={git_dir}", "cat-file", "--batch-all-objects", "--unordered", "--batch")
    with start_git(*command, env=sealed_environment()) as objects:
        assert objects.stdout
        seen, size = b"", 0
        while block := objects.stdout.read(MB):
            seen, size = seen[-_OVERLAP_BYTES:] + block, size + len(block)
            if size > max_bytes or holds_configured_secret(seen):
                objects.kill()
                raise GitError("it is too large" if size > max_bytes else "it holds a secret of this worker")
