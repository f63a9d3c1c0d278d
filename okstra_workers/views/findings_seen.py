"""Telling whether a finding has been posted before, though its lines have moved and its words are others.

A posted finding leaves a trace in its hidden marker: digests of its file, its line with both neighbours,
and its words. In doubt a finding is new, since saying it twice does less harm than not saying it.
"""

import hashlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property, lru_cache
from math import sqrt
from typing import Self

from okstra_workers.views.findings import Finding

_KEY = re.compile(r"finding:(\w{8}):(\d{1,9}):([01]):(\w{18}|):(\w{8}):((?:\w{4})*)")
_FILLERS = """
    the and are but can could does for from has have into its may not that then there this was when where
    which will with would than them they any all also being because been before after instead should use used
    uses using call calls called caller function code line value passed passes given gives cause causes
    leads add
"""
_FILLER_WORDS = frozenset(_FILLERS.split())
_MOST_WORDS = 40
_NEAR = 5
_ALIKE_ON_ONE_LINE, _ALIKE_NEARBY, _ALIKE_WITH_NO_LINE = 0.3, 0.45, 0.7


def _digest(text: str, length: int) -> str:
    return hashlib.sha256(" ".join(text.split()).encode(errors="replace")).hexdigest()[:length]


def _stems(text: str) -> list[str]:
    """Scripts without spaces are taken in pairs of characters."""
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text[:5000]).lower())
    stems = []
    for word in words:
        if max(word) >= "\u2e80":
            stems += [word[at : at + 2] for at in range(len(word) - 1)]
        elif len(word) > 2 and word not in _FILLER_WORDS:
            stems.append(re.sub(r"(?<=...)(?:ing|ed|es|e|s)$", "", word)[:5])
    return [_digest(stem, 4) for stem in dict.fromkeys(stems)]


@dataclass(frozen=True)
class Trace:
    file: str
    line: int
    is_unique: bool
    """Whether no other line of its file read the same."""
    around: str
    summary: str
    words: frozenset[str]

    @property
    def key(self) -> str:
        fields = [
            self.file,
            self.line,
            int(self.is_unique),
            self.around,
            self.summary,
            "".join(sorted(self.words)),
        ]
        return ":".join(map(str, ["finding", *fields]))

    @classmethod
    def of_key(cls, key: str) -> Self | None:
        if not (found := _KEY.fullmatch(key)):
            return None
        file, line, is_unique, around, summary, words = found.groups()
        return cls(file, int(line), is_unique == "1", around, summary, frozenset(re.findall("....", words)))


@lru_cache(16)
def _surroundings(lines: tuple[str, ...]) -> list[tuple[str, str, str]]:
    digests = [_digest(line, 6) for line in ("", *lines, "")]
    return list(zip(digests, digests[1:], digests[2:], strict=False))


@dataclass(frozen=True)
class Sighting:
    """A finding at its first place."""

    finding: Finding
    path: str = ""
    line: int = 0
    lines: tuple[str, ...] = ()
    """Its file as the run saw it, where that is known."""

    @cached_property
    def trace(self) -> Trace:
        all_lines = _surroundings(self.lines)
        around = all_lines[self.line - 1] if 0 < self.line <= len(all_lines) else ()
        is_unique = bool(around) and sum(each[1:2] == around[1:2] for each in all_lines) == 1
        said = " ".join([self.finding.summary, *(text for _, text in self.finding.details)])
        file, summary = _digest(self.path, 8), _digest(self.finding.summary.lower(), 8)
        return Trace(
            file, self.line, is_unique, "".join(around), summary, frozenset(_stems(said)[:_MOST_WORDS])
        )

    def _now_at(self, earlier: Trace) -> int | None:
        """The line that the earlier one was about. It may have been edited since."""
        if not (earlier.around and self.trace.around):
            return earlier.line
        before, own, after = (earlier.around[at : at + 6] for at in (0, 6, 12))
        blank = _digest("", 6)

        def fit(each: tuple[str, str, str]) -> float:
            beside = [
                0.5 if old == blank else 1 for old, new in ((before, each[0]), (after, each[2])) if old == new
            ]
            return sum(beside) + (each[1] == own) * (2.1 if earlier.is_unique else 1)

        fits = enumerate(map(fit, _surroundings(self.lines)), 1)
        best, _, line = max((score, -abs(line - earlier.line), line) for line, score in fits)
        return line if best >= 1.5 else None

    def likeness(self, earlier: Trace) -> float:
        """0 for a different finding."""
        own = self.trace
        if earlier.file != own.file:
            return 0
        if not (earlier.line and own.line):
            return self._alike(earlier, "", _ALIKE_WITH_NO_LINE)
        if (line := self._now_at(earlier)) is None or abs(line - own.line) > _NEAR:
            return 0
        there, here = ("".join(self.lines[number - 1 : number]) for number in (line, own.line))
        if line == own.line:
            # Whatever is said about a line uses its names.
            alike = self._alike(earlier, here, _ALIKE_ON_ONE_LINE)
            return 1 + alike if alike else 0
        # A line much like the other, or beside one that was put right, has the mistake a second time.
        is_twin = SequenceMatcher(None, there.strip()[:500], here.strip()[:500]).ratio() > 0.6
        was_edited = earlier.around[6:12] not in ("", _digest(there, 6))
        return 0 if is_twin or was_edited else self._alike(earlier, "", _ALIKE_NEARBY)

    def _alike(self, earlier: Trace, code: str, enough: float) -> float:
        if earlier.summary == self.trace.summary:
            return 1
        old, new = (trace.words.difference(_stems(code)) for trace in (earlier, self.trace))
        shared = len(old & new)
        cosine = shared / sqrt(len(old) * len(new)) if shared > 1 else 0
        return cosine if cosine >= enough else 0


def unseen(sightings: Sequence[Sighting], keys: Iterable[str]) -> list[Sighting]:
    """An earlier finding accounts for one at most: the one most like it."""
    earlier = list(filter(None, map(Trace.of_key, sorted(keys))))
    pairs = [
        (-likeness, new, old)
        for new, sighting in enumerate(sightings)
        for old, trace in enumerate(earlier)
        if (likeness := sighting.likeness(trace))
    ]
    matched: dict[int, int] = {}
    for _, new, old in sorted(pairs):
        if new not in matched and old not in matched.values():
            matched[new] = old
    return [sighting for new, sighting in enumerate(sightings) if new not in matched]
