"""The findings in a run's data, whichever way its schema and its model spell them."""

import json
import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from okstra_workers.model.outcome import Gist
from okstra_workers.views import format
from okstra_workers.views.cells import one_line
from okstra_workers.views.private import without_checkout

Level = Literal["error", "warning", "note"]

_FIELDS = {
    "summary": (
        "summary",
        "title",
        "message",
        "problem",
        "issue",
        "finding",
        "description",
        "text",
        "comment",
    ),
    "severity": ("severity", "level", "priority", "risk"),
    "rule": ("ruleid", "rule", "category"),
    "location": ("location", "locations", "where", "place"),
    "path": ("path", "file", "filepath", "filename"),
    "line": ("line", "linenumber", "lineno", "startline", "linestart", "lines", "linerange"),
    "end": ("endline", "lineend"),
}
TONES = {"error": "failed", "warning": "waiting", "note": "pending", "none": "passed"}
"""By level, the status whose colour it takes."""
_RANKS: tuple[tuple[Level, str], ...] = (
    ("error", r"critical|block(er|ing)|fatal|p0"),
    ("error", r"high|error|major|severe|p1"),
    ("warning", r"medium|moderate|warn\w*|p2"),
    ("warning", ""),  # Any word that is not listed.
    ("note", r"low|minor|p3"),
    ("note", r"info\w*|note|nit\w*|trivial|suggestion|p4"),
)
_UNKNOWN_RANK = 3
_WORD = re.compile(r"(?:no[nt]?[ _-])?[a-z0-9]+")
"""With its denial, so that "non-blocking" is not "blocking"."""
_DECISIONS: dict[str, Level] = {"reject": "error", "inconclusive": "warning"}
"""Those of the template final-verification that a bare "passed" would belie."""
_MOST_SEVERITIES = 4
_NUMBER = r"\d{1,9}+"
_SPAN = rf"L?({_NUMBER})(?::\d++|C\d++)?(?: ?(?:[-\u2013\u2014]|\.\.|to) ?L?({_NUMBER})(?::\d++|C\d++)?)?"
_PATH = r"(?:[\w@+$./\\\[\]-]|\([\w.-]{1,50}\)(?=/)){1,500}+"
_PLACE = re.compile(
    rf"(?P<path>{_PATH})(?:(?:: ?|#|\((?=\d)|,? \(?(?:at |around )?(?:[Ll]ines? |(?=L\d)))"
    rf"(?P<spans>{_SPAN}(?:(?:, ?|,? and ):?{_SPAN}(?![\w./]*[A-Za-z/]))*+))?"
)
_LINE_FIRST = re.compile(rf"(?i)\blines? (?P<spans>{_SPAN}) (?:of|in) (?P<path>{_PATH})")
_WITH_SPACES = re.compile(rf"(?P<path>[\w./-]*/[\w ./-]+\.\w+):(?P<spans>{_SPAN})")
_FILE_NAME = re.compile(r"\w\w/[\w.\[(]|\.[A-Za-z]\w*$|(?:file|README|LICENSE)$")
_MOST_PLACES = 20


@dataclass(frozen=True)
class Place:
    path: str
    """As the model gave it: relative to the workspace, as a rule."""
    line: int | None = None
    end: int | None = None

    def __str__(self) -> str:
        return self.path + f":{self.line}" * bool(self.line) + f"-{self.end}" * bool(self.end)

    def from_top(self, folder: str) -> "Place":
        """`folder` is the workspace's place in its repository."""
        return replace(self, path=posixpath.normpath(folder + self.path.lstrip("/")))


@dataclass(frozen=True)
class Finding:
    summary: str
    places: tuple[Place, ...] = ()
    severity: str = ""
    rule: str = ""
    details: tuple[tuple[str, str], ...] = ()
    """Its other fields, each with a label."""
    item: str = field(default="", compare=False)
    """In a batch, the first value of the item that found it."""

    @property
    def rank(self) -> int:
        """0 is the gravest."""
        said = _WORD.findall(self.severity.lower())
        fitting = (n for n, (_, words) in enumerate(_RANKS) for word in said if re.fullmatch(words, word))
        return next(fitting, _UNKNOWN_RANK)

    @property
    def level(self) -> Level:
        return _RANKS[self.rank][0]


def findings_in(data: Any) -> list[Finding] | None:
    """None where the data has no list of them. A batch's data has a row for each item."""
    found = _every_finding(data)
    return found and list(dict.fromkeys(found))


def lists_of_findings(data: Any) -> dict[tuple[str, ...], list[Any]]:
    """Those named `findings`, or else those whose records have a severity. Each is by its keys."""
    values: dict[tuple[str, ...], Any] = {}
    for name, value in data.items() if isinstance(data, dict) else ():
        values |= (
            {(name, key): each for key, each in value.items()}
            if isinstance(value, dict)
            else {(name,): value}
        )
    lists = {keys: value for keys, value in values.items() if isinstance(value, list)}
    named = {keys: each for keys, each in lists.items() if keys[-1].lower() == "findings"}
    return named or {keys: each for keys, each in lists.items() if any(map(_is_rated, each))}


def _is_rated(record: Any) -> bool:
    return isinstance(record, dict) and "severity" in map(str.lower, record)


def _every_finding(data: Any) -> list[Finding] | None:
    rows = data if isinstance(data, list) else [{"data": data}]
    lists = [
        (findings, row.get("item"))
        for row in rows
        if isinstance(row, dict)
        for findings in lists_of_findings(row.get("data")).values()
    ]
    found = (_finding(each, item) for findings, item in lists for each in findings if each)
    return list(found) if lists else None


def gravest_first(data: Any) -> list[Finding] | None:
    """What several items have found alike is listed for each."""
    found = _every_finding(data)
    return found and sorted({(each, each.item): each for each in found}.values(), key=lambda each: each.rank)


def gist_of(data: Any) -> Gist | None:
    """None where the data concludes nothing that could head its run."""
    if isinstance(data, dict) and (level := _DECISIONS.get(str(data.get("decision")))):
        return Gist(words=f"decision: {data['decision']}", level=level)
    if not (findings := gravest_first(data)):
        return None if findings is None else Gist(words="no findings", level="none")
    counts = Counter(one_line(each.severity.lower(), 20) for each in findings)
    tally = [f"{count:,} {word or 'unrated'}" for word, count in counts.items()]
    words = format.counted(len(findings), "finding")
    if any(counts):
        words += f" ({', '.join(tally[:_MOST_SEVERITIES])}{', …' * (len(tally) > _MOST_SEVERITIES)})"
    return Gist(words=words, level=findings[0].level)


def label_of(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", name).capitalize()


def text_of(value: Any) -> str:
    if isinstance(value, list) and all(isinstance(each, str | int) for each in value):
        return ", ".join(map(str, value))
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return without_checkout(text).strip()


def _known(fields: Mapping[str, Any]) -> dict[str, str]:
    """For each meaning, the name of the field that has it."""
    names = {re.sub(r"[_-]", "", name.lower()): name for name, value in fields.items() if value}
    chosen = {meaning: [names[each] for each in known if each in names] for meaning, known in _FIELDS.items()}
    return {meaning: each[0] for meaning, each in chosen.items() if each}


def _finding(value: Any, item: Any) -> Finding:
    whose = str(next(iter(item.values()), "")) if isinstance(item, dict) else ""
    if not isinstance(value, dict):
        return Finding(text_of(value), tuple(p for p in _places_in(text_of(value)) if p.line), item=whose)
    known = _known(value)
    places = tuple(dict.fromkeys(_places(value, item.get("path") if isinstance(item, dict) else None)))
    said = {meaning: text_of(value[known[meaning]]) if meaning in known else "" for meaning in _FIELDS}
    is_placed = 0 < len(places) <= _MOST_PLACES
    used = [known[each] for each in known if is_placed or each in ("summary", "severity", "rule")]
    details = [
        (label_of(name), text_of(each))
        for name, each in value.items()
        if name not in used and each not in (None, "", [], {})
    ]
    if details and not said["summary"]:  # The longest, since the first may be only an id.
        details.remove(longest := max(details, key=lambda each: len(each[1])))
        said["summary"] = longest[1]
    summary = said["summary"] or "A finding"
    return Finding(summary, places[:_MOST_PLACES], said["severity"], said["rule"], tuple(details), whose)


def _places(value: Any, of_item: str | None) -> Iterator[Place]:
    if isinstance(value, str):
        yield from _places_in(value)
    elif isinstance(value, list):
        yield from (place for each in value for place in _places(each, of_item))
    elif isinstance(value, dict):
        fields = {meaning: value[name] for meaning, name in _known(value).items()}
        located = list(_places(fields.get("location"), of_item))
        path = fields.get("path") or (located[0].path if located else of_item)
        lines = text_of(fields.get("line", "")) + (f"-{fields['end']}" if "end" in fields else "")
        if isinstance(path, str) and re.search(r"\d", lines):
            yield from _spanned(path.strip("` "), lines)
        elif isinstance(path, str) and not located:
            yield from [each for each in _places_in(path) if each.line] or _spanned(path.strip("` "), "")
        yield from (each for each in located if each.line or each.path != path or not lines)


def _places_in(text: str) -> list[Place]:
    """Those with lines. Failing that, the files that it names."""
    text = re.sub(r"[`'\"*]|\]\([^\s()]*\)", "", without_checkout(text[:2000])).strip()
    text = re.sub(r"(?<!\S)\[(?![^\s\]]*\])", "", text)
    text = re.sub(r"(?<=\w)\((\d+), ?\d+\)", r":\1", text)  # a compiler's line and column
    whole = _WITH_SPACES.fullmatch(text)
    matches = (
        [whole]
        if whole and whole["path"].count(".") < 2
        else [*_LINE_FIRST.finditer(text), *_PLACE.finditer(text)]
    )
    files = [each for each in matches if _FILE_NAME.search(each["path"].rstrip("."))]
    chosen = [each for each in files if each["spans"]] or files
    return [place for each in chosen for place in _spanned(each["path"].rstrip("."), each["spans"] or "")]


def _spanned(path: str, spans: str) -> list[Place]:
    path = posixpath.normpath(without_checkout(path).replace("\\", "/"))
    lines = [(int(first), int(last or 0)) for first, last in re.findall(_SPAN, spans)]
    return [Place(path, first, last if last > first else None) for first, last in lines if first] or [
        Place(path)
    ]
