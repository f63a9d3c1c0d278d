"""All of `doctor`'s checks in their order, and those of the configuration, git and the state folder."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from okstra_workers.config.loading import config_path, load_settings
from okstra_workers.config.settings import ENV_PREFIX
from okstra_workers.diagnostics.doctor import Finding, version_of
from okstra_workers.diagnostics.doctor.gates import gate_findings
from okstra_workers.diagnostics.doctor.models import agent_findings, model_findings
from okstra_workers.diagnostics.doctor.server import server_findings
from okstra_workers.model.codes import PROGRAM
from okstra_workers.model.errors import InvalidInput


def all_findings(config: Path | None) -> Iterator[Finding]:
    file = config_path(config)
    try:
        settings = load_settings(config)
    except InvalidInput as error:
        for problem in error.problems:
            source = "the variable" if problem.place.startswith(ENV_PREFIX) else file
            yield Finding("configuration", "problem", str(problem), f"Correct {source}.")
        if not error.problems:
            yield Finding("configuration", "problem", error.summary, f"`{PROGRAM} init` writes a new one.")
        yield from _git_findings()
        return
    yield Finding(
        "configuration", "ok", str(file) if file.exists() else f"No file at {file}; none is needed."
    )
    yield from model_findings(settings)
    yield from agent_findings(settings)
    yield from gate_findings(settings)
    yield from _git_findings()
    yield from _state_findings(settings.state_dir)
    yield from server_findings(settings)


def _git_findings() -> Iterator[Finding]:
    git = shutil.which("git")
    if git and (version := version_of(git)):
        yield Finding("git", "ok", f"{version} at {git}")
    else:
        fault = f"{git} does not run" if git else "It is not on PATH"
        yield Finding("git", "problem", f"{fault}, and workspaces need it.", "Install git.")


def _state_findings(state_dir: Path) -> Iterator[Finding]:
    existing = next(folder for folder in (state_dir, *state_dir.parents) if os.path.lexists(folder))
    if os.access(existing, os.W_OK | os.X_OK) and existing.is_dir():
        yield Finding("state_dir", "ok", str(state_dir))
    else:
        message = f"{existing} is not a folder that this user can write to."
        yield Finding("state_dir", "problem", message, "Set state_dir to another folder.")
