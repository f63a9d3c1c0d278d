"""The two sandboxes of Linux: bubblewrap, and Landlock where that cannot run."""

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from okstra_workers.sandbox.launcher import FILTER_DESCRIPTOR, launcher, seccomp
from okstra_workers.sandbox.launcher.kernel import MACHINES
from okstra_workers.sandbox.limits import kernel_limits
from okstra_workers.sandbox.policy import Policy, Sandbox, own_python

_SYSTEM_NAMES = "usr bin sbin lib lib32 lib64 libx32 etc opt sys nix gnu snap"
_SYSTEM_FOLDERS = [Path("/", name) for name in _SYSTEM_NAMES.split()]
_ISOLATED = ("--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL")
_TEMPORARY = ("/tmp", "/var/tmp", "/dev/shm")
_HAND_OVER = "/dev/proxy"
_DEVICES = [Path("/dev", name) for name in ("null", "zero", "full", "random", "urandom")]
_SEMAPHORES = Path("/dev/shm")

_Mount = tuple[str | Path, ...]


class Bubblewrap(Sandbox):
    """A command gets namespaces of its own, in which only what it may use exists."""

    name = "bubblewrap"
    has_mounts = True

    def __init__(self, executable: str) -> None:
        self._executable = executable

    def prefix(self, policy: Policy) -> list[str]:
        proxy = policy.proxy
        view = _view([*policy.readable, *(own_python() if proxy else ())], policy.unreadable)
        writable = {path: path for path in (*policy.writable, policy.tmp)} | dict(policy.mounts)
        # These folders live in memory, where no limit would count what is written to them.
        in_memory = ["/", "/dev", *(mount[1] for mount in view if mount[0] == "--tmpfs")]
        mounts = [
            *[("--proc", "/proc"), ("--dev", "/dev")],
            *(("--bind", policy.tmp, place) for place in _TEMPORARY),
            *view,
            *(("--bind", folder, place) for place, folder in writable.items()),
            *([("--bind", proxy.hand_over_path, _HAND_OVER)] if proxy else []),
            *(("--remount-ro", place) for place in in_memory),
        ]
        orders: dict[str, object] = {"limits": kernel_limits(policy.limits)}
        if os.uname().machine in MACHINES:
            orders["filter"] = seccomp.program_of(seccomp.NO_KEYRINGS)
            mounts.append(("--seccomp", str(FILTER_DESCRIPTOR)))
        return [
            *launcher(**orders),
            *(self._executable, *_ISOLATED, *(str(word) for mount in mounts for word in mount)),
            *("--chdir", str(policy.cwd), "--"),
            *(launcher(hand_over={"path": _HAND_OVER, "port": proxy.port}) if proxy else ()),
        ]


def _view(readable: Iterable[Path], secret: Collection[Path]) -> list[_Mount]:
    """Mounts, outermost first. The closer path decides, and between equals `secret` does."""
    links = [path for path in _SYSTEM_FOLDERS if path.is_symlink()]
    mounts: list[_Mount] = [("--symlink", link.readlink(), link) for link in links]
    shown = {path for path in (*_SYSTEM_FOLDERS, *readable) if os.path.exists(path) and path not in links}  # noqa: PTH110
    decided = dict.fromkeys(links, True)
    for path in sorted({*shown, *secret}, key=lambda path: (len(path.parts), path)):
        visible = next((decided[parent] for parent in path.parents if parent in decided), False)
        if (real := path.resolve()) in secret:
            decided[path] = False
        elif not visible:
            decided[path] = True
            mounts.append(("--ro-bind", path, path))
            # A folder that is reached through a link shows its secrets under another name.
            inner = [each for each in sorted(secret) if real != path and each.is_relative_to(real)]
            mounts += [_mask(each, path / each.relative_to(real)) for each in inner]
        if path in secret and visible:
            mounts.append(_mask(path, path))
    return mounts


def _mask(path: Path, place: Path) -> _Mount:
    return ("--tmpfs", place) if path.is_dir() else ("--ro-bind", "/dev/null", place)


class Landlock(Sandbox):
    """With seccomp, for a Linux that allows no user namespaces. The launcher applies both."""

    name = "Landlock"

    def prefix(self, policy: Policy) -> list[str]:
        secret = policy.unreadable
        shown = {Path(os.path.realpath(path)) for path in (*_SYSTEM_FOLDERS, Path("/proc"), *policy.readable)}
        parts = [part for path in sorted(shown) for part in _without(secret, path)]
        holds_secrets = any(path.is_relative_to(_SEMAPHORES) for path in secret)
        orders = {
            "readable": [str(path) for path, whole in parts if whole],
            "listable": [str(path) for path, whole in parts if not whole],
            "writable": list(map(str, policy.real_writable)),
            "shared": list(map(str, [*_DEVICES, *([] if holds_secrets else [_SEMAPHORES])])),
            "proxy_port": policy.proxy.port if policy.proxy else None,
        }
        return launcher(limits=kernel_limits(policy.limits), landlock=orders, cwd=str(policy.cwd))


def _without(secret: Collection[Path], path: Path) -> Iterator[tuple[Path, bool]]:
    """Landlock can only allow. So a folder that holds a secret is allowed piece by piece, and not whole."""
    if path in secret:
        return
    inner = [each for each in secret if each.is_relative_to(path)]
    yield path, not inner
    if inner:
        with suppress(OSError):
            for child in sorted(path.iterdir()):
                if not child.is_symlink():
                    yield from _without(inner, child)
