"""What a confined command may reach, and what every kind of sandbox provides."""

import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from okstra_workers.config.private_files import private_paths
from okstra_workers.config.settings import SandboxSettings
from okstra_workers.process.toolchains import toolchain_paths
from okstra_workers.sandbox.proxy import Proxy


@dataclass(frozen=True, kw_only=True)
class Policy:
    """Beside these it reads the system's folders, but nothing private. The closer of two paths decides."""

    cwd: Path
    """As the command sees it."""
    tmp: Path
    """A private folder for temporary files, with a short path. Name it in TMPDIR."""
    writable: Sequence[Path] = ()
    readable: Sequence[Path] = ()
    hidden: Sequence[Path] = ()
    mounts: Mapping[Path, Path] = field(default_factory=dict)
    """Writable folders that appear in the place of others. Only for a sandbox that `has_mounts`."""
    proxy: Proxy | None = None
    """Its only way out of a loopback of its own. Give it the proxy's `variables`."""
    limits: SandboxSettings = field(default_factory=SandboxSettings)

    @property
    def unreadable(self) -> set[Path]:
        """By their real names."""
        named = {path.resolve() for path in self.hidden if os.path.exists(path)}  # noqa: PTH110 - never raises
        return {*named, *private_paths()} - {Path("/")}

    @property
    def real_writable(self) -> list[Path]:
        return [path.resolve() for path in (self.tmp, *self.writable)]


class Sandbox(ABC):
    name: str
    has_mounts = False

    @abstractmethod
    def prefix(self, policy: Policy) -> list[str]:
        """The words to put before a command. Start them in a folder that the command cannot write."""


def own_python() -> list[Path]:
    """What must be readable for the launcher to run inside."""
    return toolchain_paths([os.path.realpath(sys.executable)], "/usr/bin", [Path(__file__).parent])
