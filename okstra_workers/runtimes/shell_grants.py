"""Holds a CLI's shell to the granted commands. By itself, claude also allows all that it deems read-only.

It is a script too, which prints the model's line if it is granted: see shells.py.
"""

import json
import os
import re
import shlex
import sys

REFUSAL = "This command is not granted."
_WORD = r"""(?:'[^']*'|"(?:[^"$`\\]|\\.)*+"|\\[^\n]|[^\s;&|<>()$`'"\\#])++"""
_COMMAND = re.compile(rf"\s*+((?:(?:2>&1(?![^\s;&|])|{_WORD})[ \t]*+)++)(&&|\|\||[;|\n]|\Z)", re.DOTALL)


def commands_in(line: str) -> list[list[str]] | None:
    """The words of each command of a chain. None with a substitution, a redirection or a subshell."""
    line, commands, position = line.strip(), [], 0
    while position < len(line):
        if not (found := _COMMAND.match(line, position)):
            return None
        commands.append(shlex.split(found[1]))
        position = found.end()
    return commands


def is_grantable(grant: str) -> bool:
    return len(commands_in(grant) or ()) == 1 and not grant.strip().endswith((";", "|", "&"))


def is_granted(line: str, grants: list[str]) -> bool:
    openings = [shlex.split(grant) for grant in grants]
    commands = commands_in(line) or [[]]
    return all(any(words[: len(opening)] == opening for opening in openings) for words in commands)


def _models_line(wrapped: str) -> str:
    """Claude wraps it as `... && eval LINE < /dev/null && pwd -P >| FILE`."""
    try:
        words = shlex.split(wrapped)
    except ValueError:
        return ""
    starts = [place + 2 for place in range(len(words) - 2) if words[place : place + 2] == ["&&", "eval"]]
    return words[starts[-1]] if starts else ""


def main(runtime: str, grants: list[str], given: str) -> None:
    line = _models_line(given) if runtime == "claude" else given
    if not is_granted(line, grants):
        sys.exit(f"{REFUSAL} Run only these, with plain arguments and no redirection: {', '.join(grants)}.")
    sys.stdout.buffer.write(os.fsencode(line))


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]), sys.argv[3])
