"""This process's files and folders that hold secrets. No confined command may read them."""

import os
from pathlib import Path

_VARIABLES = (
    *("CLAUDE_CONFIG_DIR", "CODEX_HOME", "OKSTRA_WORKERS_CONFIG", "CREDENTIALS_DIRECTORY"),
    *("XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_RUNTIME_DIR"),
)
# Where a machine's own secrets lie among the system's folders, which are readable otherwise.
_OF_THE_SYSTEM = (
    *("/etc/okstra", "/etc/okstra-workers", "/etc/claude-code", "/etc/codex", "/etc/redis", "/etc/valkey"),
    *("/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-", "/etc/ssh", "/etc/ssl/private"),
    *("/etc/environment", "/etc/credstore", "/etc/letsencrypt", "/etc/kubernetes"),
)

_learnt: frozenset[Path] = frozenset()


def learn_private(*paths: Path) -> None:
    global _learnt  # noqa: PLW0603 - swapped whole, so that threads need no lock
    _learnt |= {path.absolute() for path in paths}


def learnt_private() -> list[Path]:
    return sorted(_learnt)


def private_paths() -> list[Path]:
    """Those that exist, by their real names. A checkout or a toolchain may still lie inside one."""
    named = [os.environ[name] for name in _VARIABLES if os.environ.get(name)]
    paths = {os.path.realpath(str(path)) for path in (Path.home(), *named, *_OF_THE_SYSTEM, *_learnt)}
    return sorted(Path(path) for path in paths - {"/"} if os.path.exists(path))  # noqa: PTH110 - never raises
