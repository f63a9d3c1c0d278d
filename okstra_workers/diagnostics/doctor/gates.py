"""Whether the configured gates could start here. No set-up or command is run."""

import os
from collections.abc import Iterator

from okstra_workers.config.settings import Gate, Settings
from okstra_workers.diagnostics.doctor import Finding
from okstra_workers.gates.running import FORGO
from okstra_workers.process import allowed_environment, find_executable
from okstra_workers.sandbox import NoSandbox, find_sandbox


def gate_findings(settings: Settings) -> Iterator[Finding]:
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
        return Finding(
            subject, "ok", f"Its sandbox is {find_sandbox().name}, and a trial could not get out of it."
        )
    except NoSandbox as lack:
        return Finding(
            subject, "problem", f"It must run in a sandbox, but {lack.cause}.", f"{lack.fix} {FORGO}"
        )
