"""Which files a shell command showed, for a CLI whose only way to read is a shell."""

import re
import shlex
from os.path import isfile
from pathlib import Path

_PRINTERS = {"cat", "nl", "head", "tail", "sed"}
_SEARCHERS = {"rg", "grep"}
_LISTERS = {"ls", "pwd", "echo", "printf", "wc", "true", "find"}
_FILTERS = {"sort", "uniq", "cut", "tr"}
_ONLY_NAMES = {"--files", "-l", "--files-with-matches"}
_SEPARATORS = {"|", ";", "&&", "||"}
_MAX_COMMAND_LENGTH = 20_000


def files_shown(command: str, output: str, cwd: Path) -> list[str] | None:
    """None unless every part of the command is understood: a loop or a script may have read anything."""
    parts = _simple_commands(command)
    if parts is None:
        return None
    shown: list[str] = []
    for piped, (program, *arguments) in parts:
        named = [word for word in arguments if _is_file(cwd, word)]
        if program in _SEARCHERS:
            matched = dict.fromkeys(re.findall(r"^([^:\n]{1,500}):", output, re.MULTILINE))
            found = named + [path for path in matched if _is_file(cwd, path)]
            if output.strip() and not (found or piped or _ONLY_NAMES.intersection(arguments)):
                return None  # It ran in another folder, which no event tells, or left the names out.
            shown += found
        elif program in _PRINTERS and (named or piped) and not re.search(r"[*?{]", " ".join(arguments)):
            shown += named
        elif not _shows_no_file(program, arguments, piped):
            return None
    return shown


def _shows_no_file(program: str, arguments: list[str], piped: bool) -> bool:
    if program in _FILTERS:
        return piped
    return program in _LISTERS and not any(word.startswith("-exec") for word in arguments)


def _is_file(cwd: Path, word: str) -> bool:
    return isfile(cwd / word)  # noqa: PTH113 - unlike pathlib's, it takes any word, however long


def _simple_commands(command: str) -> list[tuple[bool, list[str]]] | None:
    """Each command's words, and whether it reads from a pipe."""
    if len(command) > _MAX_COMMAND_LENGTH:
        return None
    try:
        outer = shlex.split(command)
        script = outer[2] if len(outer) == 3 and outer[1] in ("-c", "-lc") else command
        lexer = shlex.shlex(script.replace("\n", " ; "), posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        words = list(lexer)
    except ValueError:
        return None
    if re.search(r"[`$]", re.sub(r"'[^']*'", "", script)):
        return None
    parts: list[tuple[bool, list[str]]] = [(False, [])]
    for word in words:
        if word in _SEPARATORS:
            parts.append((word == "|", []))
        else:
            parts[-1][1].append(word)
    return [part for part in parts if part[1]]
