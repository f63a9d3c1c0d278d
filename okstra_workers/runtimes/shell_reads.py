"""Which files a shell command showed."""

import posixpath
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


def files_shown(command: str, output: str, cwd: Path) -> tuple[list[str], bool]:
    """And whether those are all: a loop, a script or a test may have shown anything."""
    parts = _simple_commands(command)
    shown: list[str] = []
    is_all, folder = parts is not None, ""
    for piped, (program, *arguments) in parts or []:
        named = [path for word in arguments if _is_file(cwd, path := posixpath.join(folder, word))]
        if program == "cd" and len(arguments) == 1:
            folder = posixpath.join(folder, arguments[0])
            is_all = False  # Some shells stay there for the next command.
        elif program in _SEARCHERS:
            matched = dict.fromkeys(re.findall(r"^([^:\n]{1,500}):", output, re.MULTILINE))
            found = named + [path for name in matched if _is_file(cwd, path := posixpath.join(folder, name))]
            # Else it ran in another folder, which no event tells, or left the names out.
            is_all &= bool(found or piped or _ONLY_NAMES.intersection(arguments) or not output.strip())
            shown += found
        elif program in _PRINTERS and (named or piped) and not re.search(r"[*?{]", " ".join(arguments)):
            shown += named
        elif not _shows_no_file(program, arguments, piped):
            is_all = False
    return shown, is_all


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
