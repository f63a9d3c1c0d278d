"""Finds a server program, and installs the pinned Valkey where there is none."""

import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import platformdirs

from okstra_workers.model.errors import OkstraError
from okstra_workers.process.locks import locked

VALKEY_VERSION = "9.1.0"
OLDEST_MAJOR_VERSION = 7
INSTALL_TIMEOUT_SECONDS = 900
_INSTALLED_MARKER = ".installed"
_REMEDY = "Put valkey-server or redis-server (version 7 or later) on PATH, or set redis_url."


def server_executable(say: Callable[[str], None]) -> Path:
    for name in ("valkey-server", "redis-server"):
        found = shutil.which(name)
        if found and is_usable(Path(found)):
            return Path(found).absolute()
    return _cached_valkey(say)


def version_banner(executable: str | Path) -> bytes:
    """Empty for a program that does not run."""
    try:
        return subprocess.run(
            [executable, "--version"], stdin=subprocess.DEVNULL, capture_output=True, timeout=20, check=True
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return b""


def is_usable(executable: Path) -> bool:
    version = re.search(rb"\bv=(\d+)\.", version_banner(executable))
    return version is not None and int(version[1]) >= OLDEST_MAJOR_VERSION


def valkey_in(prefix: Path) -> Path:
    return prefix / "bin" / "valkey-server"


def install_valkey(prefix: Path, say: Callable[[str], None], lock_fds: tuple[int, ...] = ()) -> None:
    say(f"Downloading Valkey (about 17 MB) from conda-forge into {prefix}")
    script = Path(__file__).with_name("download.py")
    try:
        done = subprocess.run(
            [sys.executable, "-P", script, prefix],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=INSTALL_TIMEOUT_SECONDS,
            pass_fds=lock_fds,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise _install_error(f"the download took over {INSTALL_TIMEOUT_SECONDS} s") from None
    if done.returncode != 0:
        raise _install_error(done.stderr.decode(errors="replace").strip()[-600:] or "the installer died")
    if not is_usable(valkey_in(prefix)):
        raise _install_error(f"{valkey_in(prefix)} does not run on this machine")


def _cached_valkey(say: Callable[[str], None]) -> Path:
    prefix = platformdirs.user_cache_path("okstra-workers").absolute() / f"valkey-{VALKEY_VERSION}"
    try:
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with locked(prefix.parent / "valkey.lock") as lock_fd:
            if not ((prefix / _INSTALLED_MARKER).exists() and valkey_in(prefix).exists()):
                # A conda prefix cannot be moved into place, so a marker written last says that it is whole.
                shutil.rmtree(prefix, ignore_errors=True)
                install_valkey(prefix, say, (lock_fd,))
                (prefix / _INSTALLED_MARKER).touch()
    except OSError as error:
        raise _install_error(str(error)) from error
    return valkey_in(prefix)


def _install_error(cause: str) -> OkstraError:
    return OkstraError(f"Could not install Valkey from conda-forge: {cause}\n{_REMEDY}")
