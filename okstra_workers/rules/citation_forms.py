"""Turning citations that are written in words, or as fields of typed output, into `path:line`."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from okstra_workers.model.limits import MAX_DATA_DEPTH, is_deeper
from okstra_workers.rules.structured import InvalidReply, values_in

PATH = r"(?:[\w@+.-]{1,200}+/){0,30}+[\w@+.-]{1,200}+"
_LINE = r"[1-9][0-9]{0,17}+"
_TO = rf"(?:[-\u2013\u2014]|\.\.)L?{_LINE}"
_RANGE = rf"{_LINE}(?::[0-9]++{_TO}:[0-9]++|(?:C[0-9]++)?(?:{_TO}(?:C[0-9]++)?)?)"
_END = r"(?![A-Za-z0-9%]|\.[0-9]|_[A-Za-z0-9])"
# After a comma and a space, a number that words follow is prose: "a.py:12, 300 times".
_FURTHER = rf",L?{_RANGE}{_END}|, L?{_RANGE}{_END}(?! ?\w)"
LINES = re.compile(rf"(?::L?|#L)({_RANGE}{_END}(?:{_FURTHER})*+)")
"""What follows a path in a citation."""

_NUMBER = r"\d{1,18}+"
_SPAN = rf"{_NUMBER}(?:(?: ?[-\u2013] ?| to | through ){_NUMBER})?"
_LINES = (
    rf"(?:[Ll]ines[:*]{{0,3}} (?P<many>{_SPAN}(?:(?:, |,? and ){_SPAN}){{0,20}})"
    rf"|[Ll]ine[:*]{{0,3}} `?(?P<one>{_NUMBER}(?:[-\u2013]{_NUMBER})?))"
)
_MARKS = r"""(?:\\?["'`*)]){0,3}"""
_BETWEEN = r"[,:]?(?: [-\u2013\u2014])?(?: |\n[ *-]{0,6})\(?(?:at |on |around |near )?"
_AFTER = re.compile(rf"(?<=\w){_MARKS}{_BETWEEN}{_LINES}(?! of )")
_BEFORE = re.compile(rf"""\b{_LINES} (?:of|in) (?:the file )?["'`*]{{0,3}}(?P<path>{PATH})""")
_AS_A_COMPILER_DOES = re.compile(rf"(?<=\.ts|tsx|\.cs|\.py)\(({_NUMBER}),{_NUMBER}\)")
# A program's input is spoken of in the same words: "if orders.csv line 3 is empty".
_DATA_FILE = re.compile(r"(?<![\w./-])[\w.-]+\.(?:csv|tsv|jsonl?|ya?ml|txt|toml|ini|log|xml|cfg|conf)\Z")
_LOOK_BACK = 200

_PATH_KEYS = ("path", "file", "filepath", "filename")
_LINE_KEYS = ("line", "linenumber", "lineno", "startline", "linestart")
_LIST_KEYS = ("lines", "linerange", "linenumbers")
_END_KEYS = ("endline", "lineend")


def _spans(found: re.Match[str]) -> str:
    spans = re.split(r", (?:and )?| and ", found["many"] or found["one"])
    return ":" + ",".join("-".join(re.findall(r"\d+", span)) for span in spans)


def with_colons(text: str) -> str:
    """Turns "a.py, line 3" and "line 3 of a.py" into "a.py:3"."""

    def with_path_last(found: re.Match[str]) -> str:
        path = found["path"].rstrip(".")
        is_path = ("." in path or "/" in path or path.endswith("file")) and not _DATA_FILE.search(path)
        return f"{path}{_spans(found)} " if is_path else found[0]

    def with_path_first(found: re.Match[str]) -> str:
        before = found.string[max(found.start() - _LOOK_BACK, 0) : found.start()]
        return found[0] if _DATA_FILE.search(before) else _spans(found)

    return _AS_A_COMPILER_DOES.sub(r":\1", _AFTER.sub(with_path_first, _BEFORE.sub(with_path_last, text)))


def as_citations(reply: str) -> str:
    """`path:line` for each object in typed output that has both as fields.

    One path may have any number of lines below it, so it is not written again for each.
    """
    by_path: dict[str, list[str]] = defaultdict(list)
    with suppress(InvalidReply):
        values = values_in(reply)[:1]
        for path, lines in () if is_deeper(values, MAX_DATA_DEPTH + 1) else _places(values):
            if spans := LINES.match(f":{lines}"):
                by_path[path].append(spans[1])
    places = (f"{path}:{','.join(spans)}" for path, spans in by_path.items())
    return "".join(f"\n{json.dumps(place, ensure_ascii=False)}" for place in places)


def _places(value: Any, path: str | None = None) -> Iterator[tuple[str, str | int]]:
    """A file's findings may stand in a list below its path."""
    if isinstance(value, list):
        yield from (place for item in value for place in _places(item, path))
    if not isinstance(value, dict):
        return
    fields = {re.sub("[_-]", "", key.lower()): item for key, item in value.items()}
    own, line, end, lines = (
        next((fields[key] for key in keys if fields.get(key)), None)
        for keys in (_PATH_KEYS, _LINE_KEYS, _END_KEYS, _LIST_KEYS)
    )
    path = own if isinstance(own, str) else path
    spans = [f"{line}-{end}" if end else line] if isinstance(line, str | int) else []
    is_range = isinstance(lines, str) and "-" in lines  # A number is a count.
    spans += lines if isinstance(lines, list) else [str(lines)] if is_range else []
    if path and "create" not in fields.values():
        yield from ((path, span) for span in spans if isinstance(span, str | int))
    for item in value.values():
        yield from _places(item, path if isinstance(item, list) else None)
