"""Finding a line of the files that a run saw in a pull request's diff, which may be of a later commit."""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from difflib import SequenceMatcher

from okstra_workers.views.findings import Place
from okstra_workers.workspace.patches import BadPatch, split_patch

Shown = dict[int, tuple[str, bool]]
"""The lines of a file's new version that a diff shows, by number: each one's text, and whether it is new."""

_HUNK = re.compile(r"@@ -\S+ \+(\d+)")


def shown_in(diff: str) -> dict[str, Shown]:
    files = {}
    for section in re.split(r"(?m)^(?=diff --git )", diff):
        with suppress(BadPatch):
            for part in split_patch(section.encode(errors="replace")):
                files[part.new_path] = _shown(section)
    return files


def _shown(section: str) -> Shown:
    lines, number = {}, None
    for line in section.split("\n"):
        if hunk := _HUNK.match(line):
            number = int(hunk[1])
        elif number is not None and line.startswith((" ", "+")):
            lines[number] = line[1:].rstrip(), line[0] == "+"
            number += 1
    return lines


def meant(path: str, folder: str, known: Collection[str]) -> str:
    """From the repository's top. A model may also give that, a diff's `b/`, or only the path's end."""
    for each in (folder + path, path, re.sub(r"^[ab]/", "", path), folder + re.sub(r"^[ab]/", "", path)):
        if each in known:
            return each
    ending = [each for each in known if each.startswith(folder) and each.endswith(f"/{path}")]
    return ending[0] if len(ending) == 1 else folder + path


def numbers_now(seen: Sequence[str], shown: Shown) -> dict[int, int]:
    """For each line that the run saw and the diff has, its number there."""
    texts = [text for text, _ in shown.values()]
    if all(list(seen[number - 1 : number]) == [text] for number, (text, _) in shown.items()):
        return {number: number for number in shown}
    numbers = list(shown)
    return {
        old + step + 1: numbers[new + step]
        for old, new, size in SequenceMatcher(None, list(seen), texts).get_matching_blocks()
        # A lone `return None` may be any other.
        if size > 2 or (size and any(seen.count(text) == 1 for text in seen[old : old + size]))
        for step in range(size)
    }


def line_for(place: Place, numbers: Mapping[int, int], shown: Shown) -> int | None:
    """Of a range, the first line that is new."""
    first = place.line or 0
    within = [now for seen, now in numbers.items() if first <= seen <= (place.end or first)]
    return min(within, key=lambda number: (not shown[number][1], number), default=None)
