"""This process's files and folders that hold secrets. No confined command may read them."""

import os
import stat
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from okstra_workers.config.store_urls import folder_of

if TYPE_CHECKING:
    from okstra_workers.config.settings import Settings

_VARIABLES = (
    *("CLAUDE_CONFIG_DIR", "CODEX_HOME", "OKSTRA_WORKERS_CONFIG", "CREDENTIALS_DIRECTORY", "GH_CONFIG_DIR"),
    *("XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_RUNTIME_DIR", "TMPDIR"),
)
_LOGIN_FOLDERS = ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "HOME", "GOOGLE_APPLICATION_CREDENTIALS")
_OWN_FOLDERS = ("/etc/okstra", "/etc/okstra-workers", "/etc/claude-code", "/etc/codex")
_SETTINGS_FOLDER = "/etc"

_learnt: frozenset[Path] = frozenset()
_learning = threading.Lock()


def learn_private(*paths: Path) -> None:
    global _learnt  # noqa: PLW0603 - swapped whole, so that readers need no lock
    with _learning:
        _learnt |= {path.absolute() for path in paths}


def private_paths_in(settings: "Settings") -> list[Path]:
    """The state, the store, the models' own logins, and the ledger's socket."""
    variables = [pair for model in settings.models.values() for pair in model.env.items()]
    logins = [Path(value) for name, value in variables if name in _LOGIN_FOLDERS and value.startswith("/")]
    ledger = urlsplit(settings.redis_url or "")
    sockets = [Path(unquote(ledger.path))] if ledger.scheme in ("unix", "redis+socket") else []
    return [settings.state_dir, *filter(None, [folder_of(settings.store_url)]), *logins, *sockets]


def learnt_private() -> list[Path]:
    return sorted(_learnt)


def private_paths() -> list[Path]:
    """Those that exist, by their real names. A checkout or a toolchain may still lie inside one."""
    named = [os.environ[name] for name in _VARIABLES if os.environ.get(name)]
    # Under /etc, a configuration shares its folder with such things as a service's variables.
    folders = [path.parent for path in _learnt if Path(_SETTINGS_FOLDER) in path.parent.parents]
    paths = [Path.home(), *named, *_OWN_FOLDERS, *_learnt, *folders, *closed_to_others(_SETTINGS_FOLDER)]
    real = {os.path.realpath(str(path)) for path in paths} - {"/"}
    return sorted(Path(path) for path in real if os.path.exists(path))  # noqa: PTH110 - never raises


@cache
def closed_to_others(folder: str) -> list[str]:
    """What not every user may read there was closed for a reason, though the worker's user may read it."""
    closed = []
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            with suppress(OSError):
                if not entry.stat(follow_symlinks=False).st_mode & stat.S_IROTH:
                    closed.append(entry.path)
                elif entry.is_dir(follow_symlinks=False):
                    closed += closed_to_others.__wrapped__(entry.path)
    return closed
