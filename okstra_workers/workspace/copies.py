"""Finds what an agent copied from files that the user has not committed."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

from okstra_workers.workspace.archive import Entry, Kind
from okstra_workers.workspace.originals import Read
from okstra_workers.workspace.plumbing import Files

_LEAST_LINE = 8
"""Shorter lines, such as braces, are in every file."""
_LEAST_QUOTE = 16
"""Shorter lines are also plain words."""


def copied_from(
    written: Files, read: Read, differing: Iterable[Entry], committed: Callable[[str], Sequence[bytes]]
) -> dict[str, str]:
    """Each copy, with its source. `differing` are the files that the run saw and its commit lacks.

    As for git, a copy shares half of its lines: here, of those that it adds to what `read` gives. It counts
    if one of them is not in the source as `committed` gives it.
    """
    lines = {
        path: _lines(file.content) - (_lines(old.content) if (old := read(path)) else set())
        for path, file in written.items()
        if file.kind is not Kind.LINK
    }
    holders = defaultdict(list)
    for path, own in lines.items():
        for line in own:
            holders[line].append(path)
    found = {}
    for entry in differing:
        seen = _lines(entry.content)
        for path, shared in Counter(path for line in seen for path in holders.get(line, ())).items():
            is_copy = 2 * shared >= max(len(seen), len(lines[path])) or shared == len(seen) > 2
            if is_copy and (seen & lines[path]).difference(*map(_lines, committed(entry.path))):
                found[path] = entry.path
    return found


def quoted_in(text: str, differing: Iterable[Entry], committed: Callable[[str], Sequence[bytes]]) -> set[str]:
    """The whole lines of `differing` that are in the text, and not in their files as committed."""
    said, quoted = text.encode(errors="replace"), set[bytes]()
    openings = {said[at : at + _LEAST_QUOTE] for at in range(len(said) - _LEAST_QUOTE + 1)}
    for entry in differing:
        if found := {
            line for line in _lines(entry.content) if line[:_LEAST_QUOTE] in openings and line in said
        }:
            quoted |= found.difference(*map(_lines, committed(entry.path)))
    return {line.decode(errors="replace") for line in quoted}


def _lines(content: bytes) -> set[bytes]:
    lines = set(filter(None, map(bytes.strip, content.splitlines())))
    return {line for line in lines if len(line) >= _LEAST_LINE} or lines
