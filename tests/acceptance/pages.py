"""Reads the fenced blocks of a Markdown page, and the command lines in them."""

import re
import shlex
from dataclasses import dataclass

from markdown_it import MarkdownIt

_MARKER = re.compile(r"<!--\s*example:\s*(.*?)\s*-->", re.DOTALL)
_INSTRUCTION = re.compile(r"(not run): (\S.*)|(file) (\S+)|(exit) (\d+)|(fleet)()|(schema) (\w+)", re.DOTALL)


@dataclass(frozen=True)
class Block:
    line: int
    language: str
    text: str
    marks: dict[str, str]


def blocks_in(markdown):
    marks = {}
    for token in MarkdownIt().parse(markdown):
        if token.type in ("fence", "code_block"):
            yield Block(token.map[0] + 1, token.info.strip(), token.content, marks)
            marks = {}
        elif token.type == "html_block" and (found := _MARKER.findall(token.content)):
            marks |= dict(map(_instruction, found))
        else:
            assert not marks, f"the marker {marks} is not directly above a block"
    assert not marks, f"the marker {marks} is not directly above a block"


def _instruction(text):
    match = _INSTRUCTION.fullmatch(text)
    assert match, f"unknown marker: {text}"
    return tuple(group for group in match.groups() if group is not None)


def arguments_of(program, script):
    """The arguments of each use of `program` in a shell script, also in `$(...)` and `docker compose run`."""
    script = re.sub(r"(?ms)<<-?\s*['\"]?(\w+)['\"]?.*?^\1$", "", script.replace("\\\n", " "))
    script = re.sub(r'"(\$\([^()]*\))"', r"\1", script)
    for line in script.splitlines():
        if program not in line:
            continue
        lexer = shlex.shlex(re.sub(r"\s\d>", " >", line), posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        commands = [[]]
        for word in lexer:
            if word and not word.strip("();<>|&"):
                commands.append([])
            else:
                commands[-1].append(word)
        for words in commands:
            uses = [index for index, word in enumerate(words) if _is_use(program, word, words[:index])]
            yield from (words[index + 1 :] for index in uses[-1:])


def _is_use(program, word, before):
    only_names_it = {"cd", "clone", "install", "systemctl", "journalctl", "build"} & set(before)
    return word.rpartition("/")[2] == program and not only_names_it
