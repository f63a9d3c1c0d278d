"""What every run needs of this machine."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from okstra_workers.diagnostics.doctor import Finding, version_of


def git_findings() -> Iterator[Finding]:
    git = shutil.which("git")
    if git and (version := version_of(git)):
        yield Finding("git", "ok", f"{version} at {git}")
    else:
        fault = f"{git} does not run" if git else "It is not on PATH"
        yield Finding("git", "problem", f"{fault}, and workspaces need it.", "Install git.")


def state_findings(state_dir: Path) -> Iterator[Finding]:
    existing = next(folder for folder in (state_dir, *state_dir.parents) if os.path.lexists(folder))
    if os.access(existing, os.W_OK | os.X_OK) and existing.is_dir():
        yield Finding("state_dir", "ok", str(state_dir))
    else:
        message = f"{existing} is not a folder that this user can write to."
        yield Finding("state_dir", "problem", message, "Set state_dir to another folder.")
