"""Fetching a commit and its recent history into a bare repository of our own."""

import re
import tempfile
from pathlib import Path

from okstra_workers.workspace.git import GitError, git, git_line, new_store
from okstra_workers.workspace.history import MOST_COMMITS

_COMMIT_ID = re.compile(r"[0-9a-fA-F]{4,64}")
_REF = re.compile(r"(?![-+])[^\x00-\x20\x7f~^:?*\[\\]+")
_NOT_SERVED_BY_NAME = re.compile(r"couldn't find remote ref|unadvertised object|not our ref")
_REDIRECT = re.compile(r"returned error: 30\d")


class Remote:
    """Its methods raise GitError."""

    store: str
    commit: str

    def __init__(self, scratch: Path, url: str, protocols: str, *, follows_redirects: bool) -> None:
        if not url or url.startswith("-") or "\0" in url:
            raise GitError("that is not a git URL")
        self._scratch, self.url, self.protocols = scratch, url, protocols
        self._settings = () if follows_redirects else ("-c", "http.followRedirects=false")

    def fetch(self, ref: str, commits: int) -> None:
        def into_new_store(object_format: str) -> None:
            self.store = tempfile.mkdtemp(dir=self._scratch)
            new_store(self.store, object_format)
            self._ref, self.commit = ref, self._fetch(ref, commits)

        try:
            into_new_store("sha256" if len(ref) == 64 and _COMMIT_ID.fullmatch(ref) else "sha1")
        except GitError as error:
            if self._settings and _REDIRECT.search(str(error)):
                raise GitError(
                    "it redirects, and a remote job follows no redirect; give the final URL"
                ) from None
            if "mismatched algorithms" not in str(error):
                raise
            into_new_store("sha256")

    def deepen(self, base: str | None) -> str | None:
        """Fetches on until the history reaches a tag and the base. Returns the merge base."""
        if Path(self.store, "shallow").exists():
            has_tag = self._query("describe", "--tags", self.commit)
            if base or (not has_tag and self._git("ls-remote", "--tags", "--", self.url)):
                self._fetch(self._ref, MOST_COMMITS)
        if not base:
            return None
        try:
            is_here = len(base) == len(self.commit) and self._query(
                "rev-parse", "--verify", f"{base}^{{commit}}"
            )
            other = is_here or self._fetch(base, MOST_COMMITS)
        except GitError as error:
            raise GitError(f"workspace.base, {base}: {error}") from None
        if not (shared := self._query("merge-base", other, self.commit)):
            raise GitError(f"it shares no commit with workspace.base, {base}")
        return shared

    def _fetch(self, ref: str, commits: int) -> str:
        if not _REF.fullmatch(ref):
            raise GitError("the ref is not the name of a branch, tag or commit")

        def fetch(*refspecs: str, depth: tuple[str, ...] = ()) -> None:
            tags = ("--no-tags",) if commits == 1 else ()
            options = ("--quiet", "--no-recurse-submodules", "--update-shallow", *tags, *depth)
            self._git("fetch", *options, "--", self.url, *refspecs)

        # Only into a ref does git also fetch the tags that point into the history.
        wanted = "refs/fetched/last"
        try:
            fetch(f"+{ref}:{wanted}", depth=(f"--depth={commits}",))
        except GitError as error:
            # No server resolves a short commit id, and some serve only what a ref points at.
            needs_history = _COMMIT_ID.fullmatch(ref) and _NOT_SERVED_BY_NAME.search(str(error))
            if "does not support shallow" not in str(error) and not needs_history:
                raise
            if _COMMIT_ID.fullmatch(ref):
                fetch("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")
                wanted = ref
            else:
                fetch(f"+{ref}:{wanted}")
        if commit := self._query("rev-parse", "--verify", "--quiet", f"{wanted}^{{commit}}"):
            return commit
        raise GitError("no branch, tag or single commit has that name")

    def _git(self, *args: str) -> str:
        return git(*self._settings, f"--git-dir={self.store}", *args, protocols=self.protocols)

    def _query(self, *args: str) -> str | None:
        return git_line(f"--git-dir={self.store}", *args)
