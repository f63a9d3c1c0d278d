"""How a repository words its commits' subjects, learnt from the recent ones."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

_TYPES = "feat|feature|fix|bugfix|docs?|style|refactor|perf|tests?|build|ci|chore|revert"
CONVENTIONAL = re.compile(rf"(?i)(?P<type>{_TYPES})(?:\((?P<area>[^()]{{1,40}})\))?!?: +")
AREA = re.compile(r"(?P<area>[\w./*-]{1,40}(?:, ?[\w./-]{1,40})*): +")
TAG = re.compile(r"\[(?P<area>[\w./ -]{1,30})\]:? +")
_TICKET = re.compile(r"^[\[(]?(?:(?:[A-Z][A-Z0-9]+|gh|bpo)-|#)\d+[\])]?:?(?: -)? +|(?: +\(?[#!]\d+\)?)+$")
_NOT_A_PERSON_S = re.compile(
    r"(?i)Merged? (?:branch|pull|remote|tag|PR|commit|\S+ into)|Revert \"|(?:fixup|squash|amend)!|"
    r"(?:\S+: )?(?:Bump \S+ from |Bump the \S+ group|Update (?:dependency|module) \S+ to |Lock file maint|"
    r"Update \S+ (?:action|digest|docker tag) to )|\[pre-commit\.ci\]|.*\[(?:bot|skip ci|ci skip)\]|"
    r"(?:\S+: )?(?:release )?v?\d+\.\d+\S*$|(?:Initial|First) commit$"
)
_USUAL_LENGTH, _SHORT_LENGTH, _MOST_LENGTH = 72, 50, 100
_ENOUGH = 10
"""Subjects, to tell a rule on their length from chance."""

Prefix = Literal["conventional", "area", "tag"]
_PREFIXES: dict[Prefix, re.Pattern[str]] = {"conventional": CONVENTIONAL, "area": AREA, "tag": TAG}


@dataclass(frozen=True)
class Style:
    prefix: Prefix | None = None
    types: Sequence[str] = ()
    """As the repository spells them, the commonest first. So are `areas`: its scopes, prefixes or tags."""
    areas: Sequence[str] = ()
    always_scoped: bool = False
    is_capital: bool = True
    has_full_stop: bool = False
    longest: int = _USUAL_LENGTH

    @classmethod
    def of(cls, subjects: Sequence[str]) -> Self:
        own = [
            _TICKET.sub("", each.strip()[:300]) for each in subjects if not _NOT_A_PERSON_S.match(each[:300])
        ]
        if not (own := [each for each in own if each]):
            return cls()
        prefix, found = _prefix_of(own)
        rests = (
            [each[match.end() :] for each in own for match in [_any_prefix(each)] if match] if prefix else own
        )
        cased = [rest[0].isupper() for rest in rests if rest[:1].lower() != rest[:1].upper()]
        areas = [match["area"] for match in found if match["area"]]
        return cls(
            prefix=prefix,
            types=_commonest([match["type"] for match in found if prefix == "conventional"]),
            areas=_commonest(areas),
            always_scoped=len(areas) >= 0.8 * len(found) > 0,
            is_capital=2 * sum(cased) >= len(cased),
            has_full_stop=2 * sum(bool(re.search(r"[^.]\.$", each)) for each in own) > len(own),
            longest=_longest(sorted(map(len, own))),
        )


def _prefix_of(subjects: Sequence[str]) -> tuple[Prefix | None, list[re.Match[str]]]:
    found = {name: list(filter(None, map(pattern.match, subjects))) for name, pattern in _PREFIXES.items()}
    # `docs:` and `tests:` are areas too, among others that are no types.
    if 3 * len(found["conventional"]) < 2 * len(found["area"]):
        del found["conventional"]
    return next(((name, each) for name, each in found.items() if 2 * len(each) > len(subjects)), (None, []))


def _any_prefix(subject: str) -> re.Match[str] | None:
    return next(filter(None, (pattern.match(subject) for pattern in _PREFIXES.values())), None)


def _commonest(words: Sequence[str]) -> list[str]:
    return [word for word, _ in Counter(words).most_common()]


def _longest(lengths: Sequence[int]) -> int:
    if len(lengths) < _ENOUGH:
        return _USUAL_LENGTH
    # Subjects that come close to 50 and never pass it show a rule. Those that are merely short do not.
    if _SHORT_LENGTH - 5 <= lengths[-1] <= _SHORT_LENGTH:
        return _SHORT_LENGTH
    return min(max(lengths[len(lengths) * 9 // 10 - 1], _USUAL_LENGTH), _MOST_LENGTH)
