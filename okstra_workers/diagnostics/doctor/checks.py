"""`doctor`'s checks in order, and those of the configuration, the gates, git and the state folder."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from okstra_workers.config.loading import config_path, load_settings
from okstra_workers.config.settings import ENV_PREFIX, Gate, Settings
from okstra_workers.diagnostics.doctor import Finding, version_of
from okstra_workers.diagnostics.doctor.forges import forge_findings
from okstra_workers.diagnostics.doctor.models import agent_findings, model_findings
from okstra_workers.diagnostics.doctor.server import server_findings
from okstra_workers.gates.running import FORGO
from okstra_workers.model.codes import PROGRAM
from okstra_workers.model.errors import InvalidInput
from okstra_workers.process.supervisor import allowed_environment, find_executable
from okstra_workers.sandbox.proof import NoSandbox, find_sandbox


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
    place = str(file) if file.exists() else f"No file at {file}; none is needed."
    yield Finding("configuration", "ok", place)
    yield from model_findings(settings)
    yield from agent_findings(settings)
    yield _shell_finding()
    yield from gate_findings(settings)
    yield from _git_findings()
    yield from forge_findings(settings)
    yield from _state_findings(settings.state_dir)
    yield from server_findings(settings)


def _shell_finding() -> Finding:
    try:
        return Finding("sandbox", "ok", f"Shells, set-ups and checks run in {find_sandbox().name}.")
    except NoSandbox as lack:
        message = f"Models get no shell, and a job's setup and check are refused, since {lack.cause}."
        return Finding("sandbox", "warning", message, lack.fix)


def gate_findings(settings: Settings) -> Iterator[Finding]:
    """Whether the configured gates could start here. No set-up or command is run."""
    for name, gate in settings.gates.items():
        yield from _program_findings(name, gate)
        yield _sandbox_finding(name, gate, settings.require_proven_isolation)


def _program_findings(name: str, gate: Gate) -> Iterator[Finding]:
    # A set-up may install the command, and a relative path lies in the checkout.
    setting, program = ("setup", gate.setup[0]) if gate.setup else ("command", next(iter(gate.command), ""))
    in_checkout = os.sep in program and not program.startswith(os.sep)
    if not in_checkout and not find_executable(program, allowed_environment(gate.pass_env, gate.env)):
        message = f"{program!r} was not found, or is not executable."
        yield Finding(f"gate {name}", "problem", message, f"Install it, or correct gates.{name}.{setting}.")
    for variable in gate.pass_env:
        if variable not in os.environ:
            remedy = f"Set it where the worker runs, or remove it from gates.{name}.pass_env."
            yield Finding(f"gate {name}", "warning", f"{variable} is not set.", remedy)


def _sandbox_finding(name: str, gate: Gate, required: bool) -> Finding:
    subject = f"gate {name}"
    if not gate.sandbox and required:
        message = "It has sandbox = false, which require_proven_isolation forbids."
        return Finding(subject, "problem", message, "Remove one of the two.")
    if not gate.sandbox:
        return Finding(subject, "ok", "It runs without a sandbox, as configured.")
    try:
        message = f"Its sandbox is {find_sandbox().name}, and a trial could not get out of it."
        return Finding(subject, "ok", message)
    except NoSandbox as lack:
        message = f"It must run in a sandbox, but {lack.cause}."
        return Finding(subject, "problem", message, f"{lack.fix} {FORGO}")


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
