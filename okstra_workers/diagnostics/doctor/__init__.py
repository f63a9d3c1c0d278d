"""What `doctor` looks at. No check calls a model or downloads anything."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from okstra_workers.embedded.executable import version_banner


@dataclass(frozen=True)
class Finding:
    subject: str
    status: Literal["ok", "warning", "problem", "unreachable"]
    message: str
    remedy: str | None = None


def version_of(executable: str | Path) -> str | None:
    """None for a program that does not run."""
    version = re.search(rb"\d+(\.\d+)+", version_banner(executable))
    return version[0].decode() if version else None
