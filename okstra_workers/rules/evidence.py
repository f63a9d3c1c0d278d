"""Checked citations: each must exist, and must have been read or written here or upstream."""

from collections.abc import Iterable, Sequence

from pydantic import RootModel

from okstra_workers.model.base import Document
from okstra_workers.model.checks import Cited, Evidence
from okstra_workers.model.limits import MAX_CITATIONS, MAX_CITED_FILES
from okstra_workers.model.step import ReadText

_FAULTS = {
    "missing_file": "there is no such file in the workspace",
    "missing_line": "the file does not have those lines",
    "unread": "neither this packet nor one before it has read or written that file",
}
_SHOWN_FAULTS = 30
TOO_MANY = (
    f"It has more citations than the {MAX_CITATIONS:,} that are checked, or short names that mean over "
    f"{MAX_CITED_FILES:,} files in all. Cite only what matters, join lines into ranges, and give whole paths."
)


class EvidenceList(RootModel[list[Evidence]]):
    """As it is stored."""


class Seen(Document):
    read: list[str] = []
    written: list[str] = []
    blind: bool = False
    """Some attempt's runtime could not show its reads."""


def seen_in(digests: Iterable[str | None], own: Seen, read: ReadText) -> Seen:
    parts = [own, *(Seen.model_validate_json(read(digest)) for digest in set(digests) if digest)]
    return Seen(
        read=sorted({path for part in parts for path in part.read}),
        written=sorted({path for part in parts for path in part.written}),
        blind=any(part.blind for part in parts),
    )


def weigh(cited: Sequence[Cited], seen: Seen) -> list[Evidence]:
    written, read = set(seen.written), set(seen.read)

    def weighed(citation: Cited) -> Evidence:
        path, state = citation.path, "read_not_observed" if seen.blind else "unread"
        if not citation.matches:
            state = "missing_line" if citation.file_exists else "missing_file"
        elif citation.is_given:
            state = "read"
        for known, name in ((read, "read"), (written, "written")):
            if found := next(filter(known.__contains__, citation.matches), None):
                path, state = found, name
        text = citation.texts.get(
            path, next(iter(citation.texts.values())) if len(citation.texts) == 1 else None
        )
        lines = {"line": citation.line, "end_line": citation.end_line, "text": text}
        return Evidence.model_validate({"path": path, "state": state, **lines})

    return [weighed(citation) for citation in cited]


def quotations(evidence: Iterable[Evidence]) -> str:
    """Each cited place once, with its lines. Faults come first, so that a cut never hides one."""
    places = {_place(item): item for item in sorted(evidence, key=lambda item: item.state not in _FAULTS)}
    faults = {state: f" (at fault: {fault})" for state, fault in _FAULTS.items()}
    return "\n\n".join(
        f"{place}{faults.get(item.state, '')}\n{item.text or ''}".rstrip() for place, item in places.items()
    )


def _place(item: Evidence) -> str:
    return f"{item.path}:{item.line}{f'-{item.end_line}' if item.end_line != item.line else ''}"


def faults(evidence: Sequence[Evidence]) -> list[str]:
    found = [
        f"It cites {_place(item)}, but {_FAULTS[item.state]}." for item in evidence if item.state in _FAULTS
    ]
    more = len(found) - _SHOWN_FAULTS
    return [*found[:_SHOWN_FAULTS], f"{more} more citations are at fault."] if more > 0 else found
