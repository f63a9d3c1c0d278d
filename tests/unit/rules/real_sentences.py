"""Sentences with a colon before a digit, from the comments and docs of the installed code.

`python -m tests.unit.rules.real_sentences` prints the citation check's rate of false refusals on them.
"""

import hashlib
import os
import re
import sysconfig
from functools import cache
from pathlib import Path

from okstra_workers.rules.citations import citations_in

_LEFT_OUT = {"__pycache__", "site-packages", "test"}
_DOCS = (".md", ".rst", ".txt", "METADATA", "LICENSE", "README")
_COLON_DIGIT = re.compile(r":[0-9]")
_PROSE = re.compile(r"""(\"{3}|'{3})(.*?)\1|(?:^|\s)#([^\n]*(?:\n[ \t]*#[^\n]*)*)""", re.DOTALL)
_C_LIKE = (".c", ".h", ".js", ".css")
_C_COMMENT = re.compile(r"(?m)^\s*(?:/\*((?s:.*?))\*/|//(.*))")
_BREAK = re.compile(r"\n\s*\n|(?<=[a-z)][.!?])\s+(?=[A-Z])|\n\s*(?=[-*] |>>> )")
# Independent of the code under test: a word, outside a URL, that ends in a source file's name and a line.
_FILE_AND_LINE = re.compile(r"(?<!\S)(?!\S*://)\S*\w\.(py|pyi|c|h|cpp|rs|js|rst|txt):[1-9]")


@cache
def installed_files():
    """Each file by its path within the standard library or site-packages."""
    found = {}
    for top in (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib")):
        for parent, folders, names in os.walk(top):
            folders[:] = [name for name in folders if name not in _LEFT_OUT]
            found |= {f"{parent}/{name}"[len(top) + 1 :]: Path(parent, name) for name in names}
    return {name: path for name, path in found.items() if not name.startswith("okstra_workers")}


def _prose_in(name, path):
    if not name.endswith((".py", ".pyi", *_DOCS, *_C_LIKE)) or not _COLON_DIGIT.search(
        text := path.read_text("utf-8", "replace")
    ):
        return []
    if name.endswith(_DOCS):
        return [text]
    if name.endswith(_C_LIKE):
        return [block or line for block, line in _C_COMMENT.findall(text)]
    return [docstring or re.sub(r"\n\s*#", "\n", comment) for _, docstring, comment in _PROSE.findall(text)]


@cache
def sentences():
    """Every distinct one of two or more words. One of over 200 characters is taken line by line."""
    texts = (text for name, path in installed_files().items() for text in _prose_in(name, path))
    pieces = (piece for text in texts if _COLON_DIGIT.search(text) for piece in _BREAK.split(text))
    parts = (part for piece in pieces for part in (piece.split("\n") if len(piece) > 200 else [piece]))
    lines = {" ".join(part.split()) for part in parts if _COLON_DIGIT.search(part)}
    return sorted(line for line in lines if " " in line)


def half(name):
    """`tuning` or `held out`, by each sentence's digest."""
    parity = ["tuning", "held out"].index(name)
    return [each for each in sentences() if hashlib.sha256(each.encode()).digest()[0] % 2 == parity]


def cites_a_file(sentence):
    return _FILE_AND_LINE.search(sentence) is not None


def false_refusals(drawn):
    """Any citation counts, whether or not its file exists. The workspace is the installed code itself."""
    plain = [each for each in drawn if not cites_a_file(each)]
    if not citations_in("\n".join(plain), installed_files):
        return []  # one pass, since each call indexes the files anew
    return [each for each in plain if citations_in(each, installed_files)]


if __name__ == "__main__":
    for part in ("tuning", "held out"):
        drawn = half(part)
        citing = sum(map(cites_a_file, drawn))
        refused = len(false_refusals(drawn))
        print(f"{part}: {refused} of {len(drawn) - citing} refused; {citing} more cite a file")
