"""Reading a remote's address, in the forms that people have."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from urllib.parse import urlsplit

_SCP_LIKE = re.compile(r"(?:[^/@]*@)?(\[[^/\]]+\]|[^/:@\[]+):(?!//|:)(.*)", re.S)
_WEB_PORTS = {"http": 80, "https": 443}
_SSH = ("ssh", "git+ssh", "ssh+git", "git")
_SAME_HOST = {"ssh.github.com": "github.com", "www.github.com": "github.com"}
_NAME = re.compile(r"(?!\.+$)[A-Za-z0-9_.-]+")
# Parsers disagree on these, so what was checked might not be what was meant.
_AMBIGUOUS = re.compile(r"[\\\s\x00-\x1f\x7f?#]")


@dataclass(frozen=True)
class _Address:
    is_web: bool
    host: str
    port: int | None
    """Only a web address has one, and only if it is not its scheme's own."""
    path: tuple[str, ...]


def _address_of(url: str) -> _Address | None:
    """None for a folder, and for what cannot be read in one way only."""
    if scp := _SCP_LIKE.fullmatch(url):
        url = f"ssh://{scp[1]}/{scp[2]}"
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        return None
    is_web = parts.scheme in _WEB_PORTS
    if not (is_web or parts.scheme in _SSH) or not parts.hostname or _AMBIGUOUS.search(url):
        return None
    path = re.sub(r"(?i)\.git$", "", parts.path.rstrip("/"))
    return _Address(
        is_web,
        _SAME_HOST.get(parts.hostname, parts.hostname),
        port if is_web and port != _WEB_PORTS[parts.scheme] else None,
        tuple(filter(None, path.split("/"))),
    )


def forge_of(url: str) -> str:
    """A key for the remote's host, the same over ssh and https. All folders share one."""
    return address.host if (address := _address_of(url)) else "local"


def repo_of(url: str) -> str:
    """A key for the repository. Spellings that might mean two repositories get two keys."""
    if not (address := _address_of(url)):
        return url.removeprefix("file://").rstrip("/")
    host = f"{address.host}:{address.port}" if address.port else address.host
    return "/".join([host, *address.path]).lower()


def name_on(forge_url: str, url: str, ssh_hosts: Collection[str] = ()) -> str | None:
    """`owner/name`, if the remote is a repository of that forge."""
    forge, remote = _address_of(forge_url), _address_of(url)
    if not forge or not remote:
        return None
    above, name = "/".join(remote.path[:-2]).lower(), remote.path[-2:]
    is_below = above == "/".join(forge.path).lower()
    if remote.is_web:
        is_there = (remote.host, remote.port) == (forge.host, forge.port) and is_below
    else:
        is_there = remote.host in (forge.host, *ssh_hosts) and (is_below or not above)
    return "/".join(name) if is_there and len(name) == 2 and all(map(_NAME.fullmatch, name)) else None
