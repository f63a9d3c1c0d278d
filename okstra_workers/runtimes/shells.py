"""A call's shell, as each CLI starts it: a script in the call's own folder, which leads into the sandbox."""

import json
import shlex
import sys

from okstra_workers.config.settings import ModelSettings
from okstra_workers.runtimes import shell_grants
from okstra_workers.runtimes.call import Call, mark_of_use
from okstra_workers.runtimes.programs import private_file

NO_GIT = {"GIT_DIR": "/dev/null"}
"""For a CLI itself. It runs git unconfined, and its shell can put commands into the settings in `.git`."""


def shell_script(call: Call, takes_line: str = "line=$1", then: str = "", name: str = "shell") -> str:
    """Its path. `takes_line` sets `$line` from its arguments. `then` may change a line that is granted."""
    assert call.shell
    lines = ["#!/bin/sh", takes_line]
    if grants := call.model.shell_commands:
        check = [sys.executable, "-I", "-S", shell_grants.__file__, call.model.runtime, json.dumps(grants)]
        lines.append(f'line=$({shlex.join(check)} "$line") || exit')  # Only the text that was checked.
    lines += [then, f": > {shlex.quote(str(mark_of_use(call.scratch)))}", call.shell.script()]
    return private_file(call.scratch / name, "\n".join(lines), 0o700)


def shell_sentence(model: ModelSettings, has_shell: bool, *, writes: bool, narrows: bool = True) -> str:
    if not has_shell:
        return "You cannot run commands." if writes else "You cannot change files or run commands."
    sentence = "Your shell has no network, and ends background jobs."
    if model.shell_commands:
        named = ", ".join(f"`{command}`" for command in model.shell_commands)
        manner = " and no redirection or substitution" * narrows
        sentence = f"Run only these, with any arguments{manner}: {named}."
    return sentence if writes else f"{sentence} Do not edit files: whatever you leave behind is thrown away."
