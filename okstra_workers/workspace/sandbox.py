"""Bubblewrap: a command sees the system read-only, its own work folder, and no user's files."""

import os
import shutil
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from okstra_workers.process import Bounds, Program, allowed_environment, find_executable, supervise
from okstra_workers.process.toolchains import manager_variables

MOUNT_POINT = Path("/okstra-gate")
"""Where the work folder appears, so that paths which a set-up stored hold for every run."""

_ISOLATED = ("--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL")
_SYSTEM = ("usr", "bin", "sbin", "lib", "lib32", "lib64", "libx32", "etc", "opt", "sys", "nix", "gnu", "snap")
_PRIVATE_VARIABLES = (
    *("CLAUDE_CONFIG_DIR", "CODEX_HOME", "OKSTRA_WORKERS_CONFIG"),
    *("XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_RUNTIME_DIR"),
)
_TRIAL_SECONDS = 30


class NoSandbox(Exception):
    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(f"{cause}. {fix}")
        self.cause, self.fix = cause, fix


@dataclass(frozen=True)
class Sandbox:
    executable: str
    hidden: Sequence[Path] = ()

    def around(
        self, work: Path, tmp: Path, cwd: Path, readable: Iterable[Path], *, network: bool
    ) -> list[str]:
        """The words to put before a command."""
        return [
            *(self.executable, *_ISOLATED, *(["--share-net"] if network else [])),
            *("--proc", "/proc", "--dev", "/dev", "--bind", str(tmp), "/tmp"),
            *("--bind", str(tmp), "/var/tmp"),
            *_view([*readable, Path("/etc/resolv.conf").resolve()], [*self.hidden, *_private()]),
            *(_own_shims(tmp) if network else []),
            *("--bind", str(work), str(MOUNT_POINT), "--remount-ro", "/", "--chdir", str(cwd), "--"),
        ]


def find_sandbox(hidden: Sequence[Path] = ()) -> Sandbox:
    """Tried once: many containers have the program, but may not make namespaces."""
    if sys.platform != "linux":
        raise NoSandbox("only Linux has one", "Run it on a Linux worker.")
    env = allowed_environment((), {})
    if not (executable := find_executable("bwrap", env)):
        raise NoSandbox("bwrap was not found on PATH", "Install the bubblewrap package.")
    argv = [executable, *_ISOLATED, "--proc", "/proc", "--dev", "/dev", *_view([], []), "/bin/sh", "-c", ":"]
    trial = supervise(Program(argv, env, Path("/")), Bounds(_TRIAL_SECONDS))
    if trial.exit_code != 0:
        cause = (trial.stderr.strip()[-300:] or str(trial.start_error or trial.ending)).rstrip(".")
        raise NoSandbox(
            f"bwrap does not start: {cause}", "Allow unprivileged user namespaces on this worker."
        )
    return Sandbox(executable, hidden)


def _own_shims(tmp: Path) -> list[str]:
    """pyenv fails a `pip install` after which it cannot rewrite its shims, so a set-up gets a copy."""
    root = manager_variables().get("PYENV_ROOT")
    if not root or not (shims := Path(root, "shims")).is_dir():
        return []
    copy = shutil.copytree(shims, tmp / "pyenv-shims", symlinks=True, ignore=shutil.ignore_patterns(".*"))
    return ["--bind", str(copy), str(shims)]


def _private() -> list[Path]:
    return [Path.home(), *(Path(os.environ[name]) for name in _PRIVATE_VARIABLES if os.environ.get(name))]


def _view(readable: Iterable[Path], hidden: Iterable[Path]) -> list[str]:
    """Mounts, outermost first. The closer path decides, and between equals `hidden` does."""
    system = [Path("/", name) for name in _SYSTEM]
    links = [path for path in system if path.is_symlink()]
    secret = {path.resolve() for path in hidden if os.path.exists(path)} - {Path("/")}  # noqa: PTH110
    words = [word for link in links for word in ("--symlink", str(link.readlink()), str(link))]
    mounts = {path for path in (*system, *readable) if os.path.exists(path) and path not in links}  # noqa: PTH110
    decided = dict.fromkeys(links, True)
    for path in sorted(mounts | secret, key=lambda path: (len(path.parts), path)):
        visible = next((decided[parent] for parent in path.parents if parent in decided), False)
        if path.resolve() in secret:
            decided[path] = False
        elif not visible:
            decided[path] = True
            words += ["--ro-bind", str(path), str(path)]
            # A folder that is reached through a link shows its secrets under another name.
            for inner in sorted(secret) if path.resolve() != path else ():
                if inner.is_relative_to(path.resolve()):
                    words += _mask(inner, path / inner.relative_to(path.resolve()))
        if path in secret and visible:
            words += _mask(path, path)
    return words


def _mask(path: Path, place: Path) -> list[str]:
    return ["--tmpfs", str(place)] if path.is_dir() else ["--ro-bind", "/dev/null", str(place)]
