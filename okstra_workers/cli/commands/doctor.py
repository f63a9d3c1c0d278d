from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import typer

from okstra_workers.cli import terminal
from okstra_workers.cli.options import Config, Json
from okstra_workers.config.loading import config_path, load_settings
from okstra_workers.config.settings import ENV_PREFIX
from okstra_workers.diagnostics.doctor import Finding
from okstra_workers.diagnostics.doctor.agents import agent_findings
from okstra_workers.diagnostics.doctor.gates import gate_findings
from okstra_workers.diagnostics.doctor.machine import git_findings, state_findings
from okstra_workers.diagnostics.doctor.models import model_findings
from okstra_workers.diagnostics.doctor.server import server_findings
from okstra_workers.model.codes import PROGRAM
from okstra_workers.model.errors import InvalidInput, Unreachable


def doctor(config: Config = None, as_json: Json = False) -> None:
    """Check the configuration, each model's CLI and login, git and the server. Calls no model.

    Exits 0 when runs can work, 4 when Redis is unreachable, and 2 for any other problem.
    """
    findings = []
    for finding in _findings(config):
        findings.append(finding)
        if not as_json:
            _show(finding)
    statuses = {finding.status for finding in findings}
    problems = sum(finding.status in ("problem", "unreachable") for finding in findings)
    if as_json:
        terminal.show_json({"ok": not problems, "checks": [asdict(finding) for finding in findings]})
    else:
        terminal.show(f"\nProblems to fix: {problems}." if problems else "\nRuns can work.")
    if problems:
        raise typer.Exit(Unreachable.exit_code if "unreachable" in statuses else InvalidInput.exit_code)


def _findings(config: Path | None) -> Iterator[Finding]:
    file = config_path(config)
    try:
        settings = load_settings(config)
    except InvalidInput as error:
        for problem in error.problems:
            source = "the variable" if problem.place.startswith(ENV_PREFIX) else file
            yield Finding("configuration", "problem", str(problem), f"Correct {source}.")
        if not error.problems:
            yield Finding("configuration", "problem", error.summary, f"`{PROGRAM} init` writes a new one.")
        yield from git_findings()
        return
    yield Finding(
        "configuration", "ok", str(file) if file.exists() else f"No file at {file}; none is needed."
    )
    yield from model_findings(settings)
    yield from agent_findings(settings)
    yield from gate_findings(settings)
    yield from git_findings()
    yield from state_findings(settings.state_dir)
    yield from server_findings(settings)


def _show(finding: Finding) -> None:
    terminal.show(f"{finding.status:<12}" + terminal.one_line(f"{finding.subject}: {finding.message}"))
    if finding.remedy:
        terminal.show(f"{'':<12}Fix: {terminal.one_line(finding.remedy)}")
