"""Reads one commit of a repository, with its submodules, straight from git's objects.

Nothing is ever checked out by git, so no filter, hook or attribute of the repository takes effect.
"""

import re
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from subprocess import Popen

from okstra_workers.config.masking import masked_with_url
from okstra_workers.config.urls import is_allowed
from okstra_workers.workspace.archive import Kind
from okstra_workers.workspace.git import GitError, git, git_line, new_store, start_git
from okstra_workers.workspace.selection import Candidate, Reason, Selection

_NETWORK_PROTOCOLS = "https:http:ssh:git"
_KINDS = {"100755": Kind.EXECUTABLE, "120000": Kind.LINK}
_COMMIT_ID = re.compile(r"[0-9a-fA-F]{4,64}")
_REF = re.compile(r"(?![-+])[^\x00-\x20\x7f~^:?*\[\\]+")
_NOT_SERVED_BY_NAME = re.compile(r"couldn't find remote ref|unadvertised object|not our ref")
_REDIRECT = re.compile(r"returned error: 30\d")
_MAX_SUBMODULE_DEPTH = 8


class RepositoryReader(ExitStack):
    """Offers a commit's files to a selection, which can read them until this is closed."""

    def __init__(self, scratch: Path, selection: Selection, allowed: list[str] | None = None) -> None:
        """With `allowed`, git is sent to no URL outside those prefixes, and follows no redirect."""
        super().__init__()
        self._allowed = allowed
        self._scratch = scratch
        self._selection = selection
        self.unfetched_submodules: list[str] = []

    def read(self, url: str, ref: str) -> str:
        """Returns the commit that `ref` names. Raises GitError."""
        if self._forbids(url):
            raise GitError("its URL is not in api.allowed_repos")
        # A repository on another machine may not name this machine's folders as submodules.
        protocols = f"{_NETWORK_PROTOCOLS}:file" if _is_local(url) else _NETWORK_PROTOCOLS
        return self._read(url, ref, protocols, "", 0)

    def _forbids(self, url: str) -> bool:
        return self._allowed is not None and not is_allowed(url, self._allowed)

    def _read(self, url: str, ref: str, protocols: str, prefix: str, depth: int) -> str:
        git_dir, commit = self._fetch_into_store(url, ref, protocols)
        listing = git(git_dir, "ls-tree", "-r", "-l", "-z", commit)
        objects = self.enter_context(start_git(git_dir, "cat-file", "--batch"))
        submodules = {}
        for record in listing.split("\0")[:-1]:
            details, _, name = record.partition("\t")
            mode, kind, object_id, size = details.split()
            if kind == "commit":
                submodules[name] = object_id
            elif self._selection.wants(prefix + name):
                read = partial(_read_blob, objects, object_id)
                self._selection.offer(Candidate(prefix + name, _KINDS.get(mode, Kind.FILE), int(size), read))
        urls = _submodule_urls(git_dir, commit, url) if submodules else {}
        for name, object_id in submodules.items():
            self._read_submodule(urls.get(name), object_id, protocols, prefix + name, depth + 1)
        return commit

    def _fetch_into_store(self, url: str, ref: str, protocols: str) -> tuple[str, str]:
        settings = () if self._allowed is None else ("-c", "http.followRedirects=false")

        def fetch(object_format: str) -> tuple[str, str]:
            store = tempfile.mkdtemp(dir=self._scratch)
            new_store(store, object_format)
            return f"--git-dir={store}", _fetch(f"--git-dir={store}", url, ref, protocols, settings)

        try:
            return fetch("sha256" if len(ref) == 64 and _COMMIT_ID.fullmatch(ref) else "sha1")
        except GitError as error:
            if settings and _REDIRECT.search(str(error)):
                raise GitError(
                    "it redirects, and a remote job follows no redirect; give the final URL"
                ) from None
            if "mismatched algorithms" not in str(error):
                raise
        return fetch("sha256")

    def _read_submodule(self, url: str | None, commit: str, protocols: str, path: str, depth: int) -> None:
        if self._selection.excludes(path, True):
            return
        if url and self._forbids(url):
            self._selection.leave_out(Reason.SUBMODULE_FORBIDDEN, f"{path} ({masked_with_url(url, url)})")
            self.unfetched_submodules.append(path)
            return
        try:
            if url is None:
                raise GitError(".gitmodules gives no URL")
            if depth > _MAX_SUBMODULE_DEPTH:
                raise GitError("nested too deeply")
            self._read(url, commit, protocols if _is_local(url) else _NETWORK_PROTOCOLS, f"{path}/", depth)
        except GitError as error:
            self._selection.leave_out(
                Reason.SUBMODULE_UNFETCHED, f"{path} ({masked_with_url(str(error), url)})"
            )
            self.unfetched_submodules.append(path)


def _fetch(git_dir: str, url: str, ref: str, protocols: str, settings: tuple[str, ...]) -> str:
    if not url or url.startswith("-") or "\0" in url:
        raise GitError("that is not a git URL")
    if not _REF.fullmatch(ref):
        raise GitError("the ref is not the name of a branch, tag or commit")

    def fetch(*refspecs: str, depth: tuple[str, ...] = ()) -> None:
        options = ("--quiet", "--no-tags", "--no-recurse-submodules", "--update-shallow", *depth)
        git(*settings, git_dir, "fetch", *options, "--", url, *refspecs, protocols=protocols)

    wanted = "FETCH_HEAD"
    try:
        fetch(ref, depth=("--depth=1",))
    except GitError as error:
        if "does not support shallow" not in str(error) and not _needs_history(ref, error):
            raise
        if _COMMIT_ID.fullmatch(ref):
            fetch("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")
            wanted = ref
        else:
            fetch(ref)
    if commit := git_line(git_dir, "rev-parse", "--verify", "--quiet", f"{wanted}^{{commit}}"):
        return commit
    raise GitError("no branch, tag or single commit has that name")


def _needs_history(ref: str, error: GitError) -> bool:
    """No server resolves a short commit id, and some serve only what a ref points at."""
    return bool(_COMMIT_ID.fullmatch(ref) and _NOT_SERVED_BY_NAME.search(str(error)))


def _read_blob(objects: Popen[bytes], object_id: str, limit: int) -> bytes:
    assert objects.stdin and objects.stdout
    objects.stdin.write(f"{object_id}\n".encode())
    objects.stdin.flush()
    header = objects.stdout.readline().split()
    if header[1:2] != [b"blob"]:
        raise GitError(f"the object {object_id} is missing")
    return objects.stdout.read(int(header[2]) + 1)[: min(limit, int(header[2]))]


def _submodule_urls(git_dir: str, commit: str, parent_url: str) -> dict[str, str]:
    listing = git_line(git_dir, "config", "--no-includes", f"--blob={commit}:.gitmodules", "--list", "-z")
    settings = dict(item.partition("\n")[::2] for item in (listing or "").split("\0"))
    return {
        path: _absolute_url(url, parent_url)
        for key, path in settings.items()
        if key.endswith(".path") and (url := settings.get(key.removesuffix("path") + "url"))
    }


def _absolute_url(url: str, parent_url: str) -> str:
    if not url.startswith(("./", "../")):
        return url
    # Only the path is climbed: the parent's credentials must not go to another host.
    origin = re.match(r"[\w+.-]+://[^/]*|[^/]*:|", parent_url)
    assert origin
    parts = parent_url[origin.end() :].rstrip("/").split("/")
    for part in url.split("/"):
        if part == ".." and parts and parts != [""]:
            parts.pop()
        elif part not in ("", ".", ".."):
            parts.append(part)
    return origin[0] + "/".join(parts)


def _is_local(url: str) -> bool:
    return url.startswith("file://") or ":" not in url.partition("/")[0]
