"""Which programs a check's shell line needs, as far as that can be told without running it."""

import re
import shlex
from contextlib import suppress

_SEPARATORS = ("&&", ";", "|")
_ASSIGNMENT = re.compile(r"\w+=.*", re.DOTALL)
_PLAIN = re.compile(r"[\w./+@-]+")
# What follows these may be found in another way, or need not run at all.
_UNFORESEEABLE = {
    *(".", "source", "export", "eval", "alias", "function"),
    *("if", "for", "while", "until", "case", "exit"),
}


def commands_in(line: str) -> list[list[str]]:
    """The words of its first commands. A later one that is a path ends them: an earlier one may make it."""
    lexer = shlex.shlex(
        re.sub(r"(?<![\\&|])\n", " ; ", line).replace("\\\n", ""), posix=True, punctuation_chars=True
    )
    lexer.whitespace_split = True
    commands: list[list[str]] = [[]]
    with suppress(ValueError):
        for word in lexer:
            if word in _SEPARATORS:
                commands.append([])
            elif word in ("||", "(", "()", "<<") or word.startswith("PATH="):
                commands.pop()
                break
            elif commands[-1] or not _ASSIGNMENT.fullmatch(word):
                commands[-1].append(word)
    known: list[list[str]] = []
    for words in filter(None, commands):
        program = words[0]
        if program in _UNFORESEEABLE or not _PLAIN.fullmatch(program) or (known and "/" in program):
            break
        known.append(words)
    return known
