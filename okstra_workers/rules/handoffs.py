"""Reading a handoff or a synthesis: its claimed status, and what refuses it."""

import re
from dataclasses import dataclass

from okstra_workers.model.codes import ErrorClass

_CONTENT = re.compile(r"[^\s\u200b-\u200d\u2060\ufeff#*_`~>|=+:.!\\()\[\]-]")
_FENCE = re.compile(r"[ \t>]*(?:(?:[-*+]|\d+[.)])[ \t]+)?(`{3,}(?=[^`]*$)|~{3,})(.*)")
_TICKS = re.compile(r"`+")
_TOOL_MARKUP = re.compile(
    r"</?(?:\w{1,20}:)?(?:function_calls?|tool_calls?|tool_use|tool_code)(?:\s[^<>]{0,200})?>"
    r"|<(?:\w{1,20}:)?(?:invoke|parameter)\s+name="
    r"|<function=\w"
    r"|<[|\uff5c]tool[_\u2581]calls?\w*"
    r"|\[TOOL_CALLS\]"
    r"|\bto=functions\.\w",
)
_WORDS = r"COMPLETED|PARTIAL|FAILED|BLOCKED|NO(?:\\?_|[ -])CHANGES?|START(?:\\?_|[ -])OVER"
_STATUS = rf"STATUS[\s*_`:=\u2013\u2014\uff1a-]{{1,12}}({_WORDS})(?![A-Za-z])"
_STATED_STATUS = re.compile(rf"(?:^[ \t#*_`-]{{0,12}}|[.;] [*_]{{0,2}}){_STATUS}", re.MULTILINE)
_CLOSING_STATUS = re.compile(rf"^[ \t#*_`-]{{0,12}}{_STATUS}.*\s*\Z", re.MULTILINE | re.IGNORECASE)
_CLOSING_CHARS = 500
_REASON_CHARS = 1500
DISOWNING = ("no_change", "start_over")
"""The statuses that stand behind no patch."""


@dataclass(frozen=True)
class Flaw:
    message: str
    error_class: str | None = None
    spares_patch: bool = False
    """Whether it says nothing against the changes that were made."""


def without_fences(text: str) -> str:
    kept: list[str] = []
    fence = ""
    for line in text.splitlines():
        marker = _FENCE.match(line)
        if not fence and marker:
            fence = marker[1]
        elif not fence:
            kept.append(line)
        elif marker and marker[1].startswith(fence) and not marker[2].strip():
            fence = ""
    return "\n".join(kept)


def _without_spans(paragraph: str) -> str:
    runs = list(_TICKS.finditer(paragraph))
    closers: dict[int, int] = {}
    next_of_length: dict[int, int] = {}
    for index in reversed(range(len(runs))):
        length = len(runs[index][0])
        if length in next_of_length:
            closers[index] = next_of_length[length]
        next_of_length[length] = index
    kept: list[str] = []
    position = 0
    for index, run in enumerate(runs):
        if run.start() >= position and index in closers:
            kept.append(paragraph[position : run.start()])
            position = runs[closers[index]].end()
    return " ".join([*kept, paragraph[position:]])


def _plain(status: str) -> str:
    return {"no": "no_change", "st": "start_over"}.get(status[:2].lower(), status.lower())


def _closing_status(prose: str) -> str | None:
    match = _CLOSING_STATUS.search("\n" + prose.rstrip()[-_CLOSING_CHARS:])
    return _plain(match[1]) if match else None


def claimed_status(handoff: str) -> str:
    """The last status that the handoff states for itself, such as `completed`, or `unstated`."""
    if "status" not in handoff.lower():
        return "unstated"
    prose = without_fences(handoff)
    stated: list[str] = _STATED_STATUS.findall(prose)
    return _closing_status(prose) or (_plain(stated[-1]) if stated else "unstated")


def _text_flaws(text: str) -> list[Flaw]:
    if not _CONTENT.search(text):
        return [Flaw("The reply was empty.", ErrorClass.EMPTY_REPLY, spares_patch=True)]
    if not any(sign in text for sign in ("<", "[TOOL_CALLS]", "to=functions.")):
        return []
    prose = "\n\n".join(map(_without_spans, without_fences(text).split("\n\n")))
    if markup := _TOOL_MARKUP.search(prose):
        return [
            Flaw(
                f"The reply holds raw tool-call markup (`{markup[0]}`) in place of finished work.",
                spares_patch=True,
            )
        ]
    return []


def self_declared_failure(handoff: str) -> list[Flaw]:
    return [Flaw("The handoff declares itself FAILED.")] if claimed_status(handoff) == "failed" else []


def blockage(handoff: str) -> list[Flaw]:
    """The reason stands beside the status, at the end."""
    if claimed_status(handoff) != "blocked":
        return []
    words = " ".join(handoff.split())
    cut = "\u2026" * (len(words) > _REASON_CHARS)
    return [Flaw(f"It says that it cannot be done as asked: {cut}{words[-_REASON_CHARS:]}")]


def handoff_flaws(handoff: str) -> list[Flaw]:
    return _text_flaws(handoff) + self_declared_failure(handoff)


def synthesis_flaws(synthesis: str) -> list[Flaw]:
    flaws = _text_flaws(synthesis)
    # Only a closing status is its own: elsewhere it reports a packet's.
    if _closing_status(without_fences(synthesis)) == "failed":
        flaws.append(Flaw("The synthesis declares itself FAILED."))
    return flaws
