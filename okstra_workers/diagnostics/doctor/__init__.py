"""What `doctor` looks at. No check calls a model or downloads anything."""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class Finding:
    subject: str
    status: Literal["ok", "warning", "problem", "unreachable"]
    message: str
    remedy: str | None = None


def version_of(executable: str | Path) -> str | None:
    """None for a program that does not run."""
    try:
        done = subprocess.run(
            [executable, "--version"], stdin=subprocess.DEVNULL, capture_output=True, timeout=20, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return None
    version = re.search(rb"\d+(\.\d+)+", done.stdout)
    return version[0].decode() if version else None
