"""The files that a gate's command runs, and whose exit code it takes for its own. Pure."""

import json
import posixpath
import re
import shlex
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import pairwise

_MOST_COMMANDS = 2000
_MOST_CHARACTERS = 2**19
_MOST_USES, _LONGEST_VALUE = 200, 4096
"""Of make's variables, in one recipe."""
_SEPARATOR = re.compile(r"&&|\|\||[;\n]|\b(?:then|do|else|if)\b")
_NOISE = re.compile(r"\d?>&\d|[\d&]?>\s*/dev/null|\|\s*(?:tee|tail|head)\b[^|]*")
_READS_OUTPUT = re.compile(r"[|`]|\$\(")
_WRITTEN = re.compile(r">\s*([^\s;&|)]+)")
_TAKES_A_VALUE = ("-o", "-O", "-W", "-X", "-r", "--require", "--import", "--loader")
_SHELL = re.compile(r"(ba|da|z)?sh|source|\.")
_INTERPRETER = re.compile(r"python[\d.]*|node|tsx|ts-node|deno|bun|ruby|perl|php|bats")
_WRAPPER = re.compile(
    r"\w+=.*|-.*|!|\d+[sm]?|env|exec|time|timeout|uv|poetry|pipenv|pdm|hatch|npx|run|coverage"
)
_MANAGERS = ("npm", "yarn", "pnpm", "bun")
_MAKEFILES = ("GNUmakefile", "makefile", "Makefile")
_RULE = re.compile(r"^([^\s:=#][^:=\n]*):(?!=)([^;\n]*);?(.*(?:\n+\t.*)*)", re.MULTILINE)
_VARIABLE = re.compile(r"^(\w+)[ \t]*[:?]?=[ \t]*(.*)", re.MULTILINE)

Read = Callable[[str], str | None]
"""A file's text by its path, or None if there is no such file."""


def scripts_of(line: str, cwd: str, read: Read) -> set[str]:
    """Also through make, npm and other scripts. A program whose output is examined is under test."""
    found: set[str] = set()
    lines, seen = [(cwd, line)], set[tuple[str, str]]()
    while lines and len(seen) < _MOST_COMMANDS:
        if (entry := lines.pop()) in seen:
            continue
        seen.add(entry)
        for folder, words in _commands(*entry):
            program = posixpath.basename(words[0])
            if program == "make":
                targets, recipes = _rules(folder, words[1:], read)
                lines += recipes
                # make skips a target once there is a file of its name.
                found |= {path for path in map(posixpath.normpath, targets) if read(path) is None}
            elif program in _MANAGERS:
                lines += _package_scripts(folder, words[1:], read)
            if _SHELL.fullmatch(program) and re.fullmatch(r"-\w*c", "".join(words[1:2])):
                lines += [(folder, text) for text in words[2:3]]
            for path in (posixpath.normpath(posixpath.join(folder, name)) for name in _files_run_by(words)):
                found.add(path)
                if _SHELL.fullmatch(program) or re.match(r"#!.*sh\b", read(path) or ""):
                    lines.append((folder, read(path) or ""))
    return found


def _commands(folder: str, text: str) -> Iterator[tuple[str, list[str]]]:
    text = text[:_MOST_CHARACTERS].replace("\\\n", " ")
    whole = _words(text)
    if len(whole) == 3 and _SHELL.fullmatch(posixpath.basename(whole[0])) and whole[1].startswith("-"):
        yield folder, whole
        return
    outer: list[str] = []
    for command in map(str.strip, _SEPARATOR.split(text := _NOISE.sub(" ", text))):
        outer += [folder] * command.startswith("(")
        is_kept = any(text.count(file) > 1 for file in _WRITTEN.findall(command))
        words = _words(command.lstrip("@-+({").rstrip(")}"))
        while words and _WRAPPER.fullmatch(words[0]):
            del words[0]
        if words[:1] == ["cd"]:
            folder = posixpath.join(folder, *words[1:2]) if "$" not in command else folder
        elif words and not (is_kept or _READS_OUTPUT.search(command)):
            yield folder, words
        if outer and command.count(")") > command.lstrip("(").count("("):
            folder = outer.pop()


def _words(command: str) -> list[str]:
    try:
        return shlex.split(command, comments=True)
    except ValueError:
        return command.split()


def _files_run_by(words: list[str]) -> list[str]:
    program = posixpath.basename(words[0])
    if not (_SHELL.fullmatch(program) or _INTERPRETER.fullmatch(program)):
        return [words[0]] if "/" in words[0] or "." in program else []
    for before, word in pairwise(words):
        if before == "-m":
            stem = word.replace(".", "/")
            return [f"{stem}.py", f"{stem}/__main__.py"]
        if word in ("-c", "-p", "--check", "--eval", "-n"):
            break
        if not word.startswith("-") and word != "run" and before not in _TAKES_A_VALUE:
            return [word]
    return []


def _rules(folder: str, words: list[str], read: Read) -> tuple[list[str], list[tuple[str, str]]]:
    """The paths of the targets that are asked for, and their commands."""
    options = dict(pairwise(words))
    folder = posixpath.join(folder, options.get("-C", ""))
    names = [options["-f"]] if "-f" in options else _MAKEFILES
    texts = (read(posixpath.normpath(posixpath.join(folder, name))) for name in names)
    text = next(filter(None, texts), "").replace("\\\n", " ")
    values = {"MAKE": "make", "PYTHON": "python"} | {
        name: value[:_LONGEST_VALUE] for name, value in _VARIABLE.findall(text)
    }
    rules = [rule for rule in _RULE.findall(text) if not rule[0].startswith(".")]
    given = (options.get("-C"), options.get("-f"))
    targets = {word for word in words if not word.startswith("-") and "=" not in word and word not in given}
    reached, recipes = [], []
    for heads, needs, recipe in rules if targets else rules[:1]:
        if not targets or targets.intersection(heads.split()):
            reached += [posixpath.join(folder, head) for head in heads.split()]
            filled = re.sub(
                r"\$[({](\w+)[)}]", lambda found: values.get(found[1], ""), recipe, count=_MOST_USES
            )
            recipes += [*filled.split("\n"), *(f"make {need}" for need in needs.split())]
    return reached, [(folder, recipe) for recipe in recipes]


def _package_scripts(folder: str, words: list[str], read: Read) -> list[tuple[str, str]]:
    options = dict(pairwise(part for word in words for part in word.split("=", 1)))
    folder = posixpath.join(
        folder, *(options[name] for name in ("--prefix", "--dir", "--cwd", "-C") if name in options)
    )
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        scripts = json.loads(read(posixpath.normpath(f"{folder}/package.json")) or "")["scripts"]
        names = [stage + ("test" if word == "t" else word) for word in words for stage in ("pre", "", "post")]
        return [(folder, str(scripts[name])) for name in names if name in scripts]
    return []
