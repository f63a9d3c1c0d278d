"""A set-up, wherever it comes from: the job, a gate, or the project's own files."""

import posixpath
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from okstra_workers.config.settings import Gate
from okstra_workers.sandbox.shell import shell_program

_STOP_AT_FAILURE = '\nstatus_of_line=$?; [ "$status_of_line" = 0 ] || exit "$status_of_line"\n'


@dataclass(frozen=True)
class Recipe:
    command: Sequence[str]
    settings: Gate
    """What it runs with. Only a gate's own has any."""
    shown: str
    remedy: str
    project: str | None = None
    """What it was chosen for. None if somebody stated it."""

    def named(self) -> list[str]:
        """What may be paths in its command."""
        words = {part for word in self.command for part in re.split(r"""[\s=;&|<>()'"]+""", word)}
        return [posixpath.normpath(posixpath.join(self.settings.cwd, word)) for word in words]


def of_gate(name: str, gate: Gate) -> Recipe:
    remedy = (
        f"Correct gates.{name}.setup: it must install into the checkout, has an empty HOME, "
        f"and gets a registry's login only through gates.{name}.pass_env."
    )
    return Recipe(gate.setup, gate.model_copy(update={"command": []}), shlex.join(gate.setup), remedy)


def of_lines(lines: Sequence[str]) -> Recipe:
    """One shell runs them all, so a line may activate an environment for the next."""
    script = "".join(line + _STOP_AT_FAILURE for line in lines)
    remedy = "Correct the job's setup: it must install into the checkout or HOME, and gets no login."
    return Recipe([shell_program(), "-ec", script], Gate(command=[]), " && ".join(lines), remedy)


def uses(program: str, argv: Sequence[str]) -> bool:
    return any(re.search(rf"(^|[\s/]){program}(\s|$)", word) for word in argv)
