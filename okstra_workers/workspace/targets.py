"""Where a folder's work would be pushed, as far as its repository says. Nothing here writes or connects."""

import os
import re
from pathlib import Path

from okstra_workers.model.delivery import Target
from okstra_workers.workspace.conversions import ATTRIBUTES, attributes_on_disk
from okstra_workers.workspace.git import GitError, git, git_line
from okstra_workers.workspace.repository import is_local
from okstra_workers.workspace.worktree import is_repository

_WITH_SCHEME = re.compile(r"((?:[\w+.-]+::)?([\w+.-]+)://)(.*)", re.S)
_LOGIN = re.compile(r"[^/]*@|[^/\[]*:.*[^/]@|[^/\[]*:\d*[^/\d].*@", re.S)
_LISTED_REMOTE = re.compile(r"(?m)^([^\t\n]+)\t(.+) \((fetch|push)\)")
_YES = ("", "true", "yes", "on", "1", "input")


def target_of(folder: Path | str) -> Target | None:
    """None for a folder with no repository, or no one remote. It never raises."""
    try:
        target = _target_of(Path(folder).expanduser().resolve())
        # A name that is not UTF-8 could not be stored.
        return target if target and target.model_dump_json() else None
    except (GitError, OSError, RuntimeError, ValueError):
        return None


def without_credentials(url: str) -> str:
    """A token may stand as the user or in the query. Only ssh needs its user."""
    if not (parts := _WITH_SCHEME.fullmatch(url)) or parts[2] == "file":
        return url
    start, scheme, rest = parts.groups()
    login = ""
    # A password may hold an unescaped / or @.
    if _LOGIN.match(rest):
        login, _, rest = rest.rpartition("@")
    user = login.partition(":")[0] if "ssh" in scheme else ""
    return start + f"{user}@" * bool(user) + re.split(r"[?#]", rest)[0]


def remote_urls(listing: str) -> dict[tuple[str, str], str]:
    """From `git remote -v`, which has applied `insteadOf`: the first URL, by name and fetch or push."""
    return {(name, use): url for name, url, use in reversed(_LISTED_REMOTE.findall(listing))}


def _target_of(folder: Path) -> Target | None:
    if not (top := next(filter(is_repository, (folder, *folder.parents)), None)):
        return None
    listing = git("-C", top, "config", "--list", "-z").split("\0")
    settings = dict(item.partition("\n")[::2] for item in listing)
    urls = remote_urls(git("-C", top, "remote", "-v"))
    names = {name for name, _ in urls}
    branch = git_line("-C", top, "branch", "--show-current")
    pulls, pushes = (settings.get(f"branch.{branch}.{key}") for key in ("remote", "pushremote"))
    usual = "origin" if "origin" in names else min(names) if len(names) == 1 else None
    choices = (pushes, settings.get("remote.pushdefault"), pulls, usual)
    if not (remote := next((name for name in choices if name and name != "."), None)):
        return None

    def url_of(name: str, use: str) -> str:
        # A branch may give a URL in place of a remote's name.
        url = urls.get((name, use)) or git("-C", top, "ls-remote", "--get-url", "--", name).removesuffix("\n")
        if is_local(url) and not url.startswith("file://"):
            return os.path.realpath(top / Path(url).expanduser())
        return without_credentials(url)

    merges = settings.get(f"branch.{branch}.merge", "")
    if pulls == remote and merges.startswith("refs/heads/"):
        branch = merges.removeprefix("refs/heads/")
    elif not (branch and git_line("-C", top, "show-ref", "--verify", f"refs/remotes/{remote}/{branch}")):
        branch = None
    branch = _holding_head(top, remote, branch)
    source = pulls if pulls and pulls != "." else usual
    url, upstream = url_of(remote, "push"), url_of(source or remote, "fetch")
    # `pushInsteadOf` gives another way to the same repository, where `pushurl` may name a fork.
    is_fork = source not in (None, remote) or f"remote.{remote}.pushurl" in settings
    prefix = "" if folder == top else f"{folder.relative_to(top).as_posix()}/"
    changed = _uncommitted(top, prefix, settings)
    identity = git_line("-C", top, "-c", "user.useConfigOnly=true", "var", "GIT_AUTHOR_IDENT")
    return Target(
        url=url,
        upstream=upstream if is_fork and upstream != url else None,
        folder=prefix,
        branch=branch,
        author=os.fsencode(identity.rsplit(" ", 2)[0]).decode(errors="replace") if identity else None,
        has_uncommitted=any(path.startswith(prefix) for path in changed),
        autocrlf=settings.get("core.autocrlf", "no").lower() in _YES,
        filters=_own_filters(top, changed, settings),
    )


def _holding_head(top: Path, remote: str, own: str | None) -> str | None:
    """A base that lacks the workspace's commit would bring other commits into the pull request."""
    prefix = f"refs/remotes/{remote}/"

    def branches(test: str, *names: str) -> list[str]:
        patterns = [prefix + name for name in names] or [prefix]
        refs = git_line("-C", top, "for-each-ref", "--format=%(refname)", f"--{test}=HEAD", *patterns)
        return [ref.removeprefix(prefix) for ref in (refs or "").split("\n") if ref]

    default = ["HEAD"] if git_line("-C", top, "symbolic-ref", f"{prefix}HEAD") else ["main", "master"]
    if branches("contains", *([own] if own else default)):
        return own
    holding = [name for name in branches("points-at") or branches("contains") if name != "HEAD"]
    current = git_line("-C", top, "branch", "--show-current")
    return current if current in holding else holding[0] if len(holding) == 1 else own


def _uncommitted(top: Path, prefix: str, settings: dict[str, str]) -> list[str]:
    """In the folder, and any attributes above it. Git would run a filter to compare a file."""
    filters = {key.rpartition(".")[0] for key in settings if key.startswith("filter.")}
    keys = [f"{name}.{key}" for name in filters for key in ("clean", "process", "required")]
    off = [word for key in keys for word in ("-c", f"{key}=")]
    options = ("--porcelain", "-z", "--no-renames", "--untracked-files=all", "--ignore-submodules=dirty")
    places = (f":(literal){prefix or '.'}", f":(glob)**/{ATTRIBUTES}")
    return [line[3:] for line in git("-C", top, *off, "status", *options, "--", *places).split("\0")[:-1]]


def _own_filters(top: Path, changed: list[str], settings: dict[str, str]) -> dict[str, str]:
    usual = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "git", "attributes")
    places = [
        ("", top / Path(settings.get("core.attributesfile") or usual).expanduser()),
        *((path.removesuffix(ATTRIBUTES), top / path) for path in changed if Path(path).name == ATTRIBUTES),
        ("", top / git("-C", top, "rev-parse", "--git-path", "info/attributes").removesuffix("\n")),
    ]
    found: dict[str, str] = {}
    for folder, place in places:
        if b"filter=" in (text := attributes_on_disk(Path(os.path.realpath(place)))):
            found[folder] = f"{found.get(folder, '')}{text.decode(errors='replace')}\n"
    return found
