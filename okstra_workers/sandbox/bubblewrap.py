"""Bubblewrap: a command gets namespaces of its own, in which only what it may use exists."""

import os
from collections.abc import Collection, Iterable
from pathlib import Path

from okstra_workers.sandbox.launcher import launcher
from okstra_workers.sandbox.launcher.kernel import MACHINES
from okstra_workers.sandbox.policy import LINUX_FOLDERS, Policy, Sandbox, own_python

_ISOLATED = ("--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL")
_TEMPORARY = ("/tmp", "/var/tmp", "/dev/shm")
_HAND_OVER = "/dev/proxy"


class Bubblewrap(Sandbox):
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
        return [
            *launcher(limits=policy.kernel_limits, no_keyrings=os.uname().machine in MACHINES),
            *(self._executable, *_ISOLATED, *(str(word) for mount in mounts for word in mount)),
            *("--chdir", str(policy.cwd), "--"),
            *(launcher(hand_over={"path": _HAND_OVER, "port": proxy.port}) if proxy else ()),
        ]


_Mount = tuple[str | Path, ...]


def _view(readable: Iterable[Path], secret: Collection[Path]) -> list[_Mount]:
    """Mounts, outermost first. The closer path decides, and between equals `secret` does."""
    links = [path for path in LINUX_FOLDERS if path.is_symlink()]
    mounts: list[_Mount] = [("--symlink", link.readlink(), link) for link in links]
    shown = {path for path in (*LINUX_FOLDERS, *readable) if os.path.exists(path) and path not in links}  # noqa: PTH110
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
