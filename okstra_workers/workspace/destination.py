"""Which folder a run's patch is for. Where that cannot be shown, the user must name it."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from pathlib import Path

from okstra_workers.config.masking import masked_with_url
from okstra_workers.model.errors import InvalidInput
from okstra_workers.model.receipt import WorkspaceRecord
from okstra_workers.workspace.git import git_line
from okstra_workers.workspace.selection import printable, some
from okstra_workers.workspace.trees import folders_above, is_git_path
from okstra_workers.workspace.worktree import find_commit, is_repository

_REMOTE = re.compile(r"(?:[\w+.-]+://(?:[^/]*@)?([^/:]*)(?::\d*)?|(?:[^/:]*@)?([^/:]+):)(.*)")
_GIVE_TO = "Give --to the folder that holds the run's files."

BlobIds = Callable[[], Mapping[str, str]]
"""Some of the workspace's files, each with its blob's id."""


def choose_folder(workspace: WorkspaceRecord, asked: Path | None, blob_ids: BlobIds) -> tuple[Path, str]:
    """The folder, and why that one."""
    if asked:
        return _checked(asked.expanduser(), workspace), "given by --to"
    if found := _of_repo(workspace) if workspace.repo else _of_folder(workspace, blob_ids):
        return found
    if repo := workspace.repo:
        origin = f"{masked_with_url(repo, repo)}, and this folder is not in a clone of it"
    elif workspace.path:
        origin = f"{workspace.path}, which is gone or now holds something else"
    else:
        origin = "an upload, and this machine cannot tell of which folder"
    raise InvalidInput(f"The run's files came from {printable(origin, 400)}. Nothing was changed. {_GIVE_TO}")


class Clones:
    """For a batch: the repositories in a folder or directly below it. Without one, the current folder."""

    def __init__(self, asked: Path | None) -> None:
        self._asked, self._root = asked, _existing(asked.expanduser()) if asked else Path.cwd()

    def of(self, workspace: WorkspaceRecord) -> Path:
        """Only by its origin: repositories that were made from one template share a history."""
        repo = workspace.repo or ""
        found = self._by_address.get(_address(repo, self._root), [])
        around = [top for top in found if self._root.is_relative_to(top)]
        main = [top for top in found if (top / ".git").is_dir()]
        if len(best := around[:1] or main or found) > 1:
            raise InvalidInput(
                f"{some([top.name for top in best])} in {self._root} are clones of one repository. "
                "Apply this item's run alone, and name one with --to."
            )
        if best:
            return best[0]
        if not self._asked and (own := _own_checkout(workspace)):
            return own
        raise InvalidInput(
            f"No clone of {printable(masked_with_url(repo, repo))} is in {self._root} or directly below it. "
            "Clone it there, or name the folder of your clones with --to."
        )

    @cached_property
    def _by_address(self) -> dict[str, list[Path]]:
        try:
            below = sorted(filter(is_repository, self._root.iterdir()))
        except OSError as error:
            raise InvalidInput(f"{self._root} cannot be read: {error.strerror}. {_GIVE_TO}") from None
        found = defaultdict(list)
        for top in dict.fromkeys([*_tops(self._root), *map(Path.resolve, below)]):
            for address in _addresses(top):
                found[address].append(top)
        return found


def has_branch_of(folder: Path, commit: str, *, checked_out: bool) -> bool:
    """Whether the folder's repository has that commit, and if asked, whether HEAD builds on it."""
    is_below = ("merge-base", "--is-ancestor", commit, "HEAD")
    return bool(find_commit(folder, commit)) and not (
        checked_out and git_line("-C", folder, *is_below) is None
    )


def _existing(folder: Path) -> Path:
    if not os.path.isdir(folder):  # noqa: PTH112 (this one never raises)
        raise InvalidInput(f"{folder} is not a folder. {_GIVE_TO}")
    return folder.resolve()


def _checked(folder: Path, workspace: WorkspaceRecord) -> Path:
    folder = _existing(folder)
    if is_git_path(str(folder)):
        raise InvalidInput(f"{folder} is inside .git. {_GIVE_TO}")
    top = next(_tops(folder), folder)
    if workspace.repo and top != folder and _find(folder, f"{workspace.commit}:./"):
        raise InvalidInput(f"{folder} is only a part of the run's repository. Give --to its top, {top}.")
    return folder


def _of_repo(workspace: WorkspaceRecord) -> tuple[Path, str] | None:
    repo, own = workspace.repo or "", _own_checkout(workspace)
    for top in _tops(Path.cwd()):
        # Beside the repository itself, one that merely shares its history is not the one meant.
        if _address(repo, top) in _addresses(top) or (not own and _shares_history(top, workspace.commit)):
            return top, "a clone of the run's repository"
    return (own, "the run's repository") if own else None


def _own_checkout(workspace: WorkspaceRecord) -> Path | None:
    repo = Path(workspace.repo or "")
    own = repo.parent if repo.name == ".git" else repo
    is_here = own.is_absolute() and is_repository(own) and find_commit(own, workspace.commit)
    return own.resolve() if is_here else None


def _of_folder(workspace: WorkspaceRecord, blob_ids: BlobIds) -> tuple[Path, str] | None:
    path, commit = workspace.path, workspace.commit
    if path and os.path.isdir(path) and (not commit or find_commit(Path(path), commit)):  # noqa: PTH112
        return Path(path).resolve(), "the run's workspace"
    for top in _tops(Path.cwd()):
        if commit and _shares_history(top, commit):
            prefix = _place_in(top, commit, blob_ids())
            if prefix is not None and (top / prefix).is_dir() and (top / prefix).resolve() == top / prefix:
                return top / prefix, "the run's workspace, in this repository"
    return None


def _tops(folder: Path) -> Iterator[Path]:
    return filter(is_repository, (folder, *folder.parents))


def _find(folder: Path, name: str) -> str | None:
    return git_line("-C", folder, "rev-parse", "--verify", "--quiet", "--end-of-options", name)


def _addresses(top: Path) -> set[str]:
    """What it is a clone or a worktree of. Other remotes may be of projects that this one draws on."""
    remotes = (git_line("-C", top, "remote") or "").split()
    names = [name for name in remotes if name == "origin" or len(remotes) == 1]
    urls = [git_line("-C", top, "config", f"remote.{name}.url") for name in names]
    urls += [git_line("-C", top, "remote", "get-url", "--", name) for name in names]  # After `insteadOf`.
    shared = git_line("-C", top, "rev-parse", "--git-common-dir")
    return {_address(url, top) for url in (*urls, shared) if url}


def _address(url: str, top: Path) -> str:
    """The same for one repository, whatever the transport and the login."""
    if (remote := _REMOTE.fullmatch(url)) and (host := remote[1] or remote[2]):
        address = f"{host}/{remote[3].strip('/')}".lower()
    else:
        address = os.path.realpath(top / url.removeprefix("file://"))
    return address.removesuffix(".git").rstrip("/")


def _shares_history(top: Path, commit: str | None) -> bool:
    """By first parents, so that a project that was only fetched or merged in does not count."""
    if not (found := find_commit(top, commit)):
        return False
    ours, theirs = (git_line("-C", top, "rev-list", "--first-parent", tip, "--") for tip in ("HEAD", found))
    return not set((ours or "").split()).isdisjoint((theirs or "").split())


def _place_in(top: Path, commit: str, blob_ids: Mapping[str, str]) -> str | None:
    """The commit's one folder that holds most of these files."""
    paths = defaultdict(set)
    for path, blob in blob_ids.items():
        paths[blob].add(path)
    matches: Counter[str] = Counter()
    for line in (git_line("-C", top, "ls-tree", "-r", "-z", commit) or "").split("\0")[:-1]:
        if known := paths.get(line.split()[2]):
            name = line.partition("\t")[2]
            prefixes = ["", *(f"{above}/" for above in folders_above(name))]
            matches.update(prefix for prefix in prefixes if name.removeprefix(prefix) in known)
    most = max(matches.values(), default=0)
    best = [prefix for prefix, count in matches.items() if count == most]
    return best[0] if len(best) == 1 and 2 * most > len(blob_ids) else None
