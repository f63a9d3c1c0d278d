"""Looking up a reply's citations in the checkout. The rules decide what the answers mean."""

import posixpath
import stat
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from itertools import accumulate, takewhile
from pathlib import Path

from okstra_workers.model.checks import Citation, Cited
from okstra_workers.model.limits import MAX_CITATIONS, MAX_CITED_FILES
from okstra_workers.rules.citation_excuses import (
    GivenLines,
    is_of_a_dependency,
    names_in,
    places_in,
    proposed_files,
)
from okstra_workers.rules.citations import candidates_for, citations_in
from okstra_workers.text import encoding_of
from okstra_workers.workspace.checkouts import Checkout
from okstra_workers.workspace.environments.inputs import is_manifest

_QUOTED_LINES = 10
_QUOTED_FILES = 10
_MOST_MANIFESTS = 20
_QUOTED_CHARACTERS = 1000
_ALL_QUOTED_CHARACTERS = 2**20
_MOST_GIVEN_PLACES = 5000
"""For each file's name."""
_LARGEST_FILE_BYTES = 64 * 2**20


def _content_of(root: Path, path: str) -> bytes:
    """Nothing for what is not a plain file within the checkout."""
    try:
        file = (root / path).resolve(strict=True)
        facts = file.stat()
        plain = stat.S_ISREG(facts.st_mode) and facts.st_size <= _LARGEST_FILE_BYTES
        return file.read_bytes() if plain and file.is_relative_to(root.resolve()) else b""
    except (OSError, RuntimeError):
        return b""


def _name_of(path: str) -> str:
    return posixpath.basename(posixpath.normpath(path))


def _lines_in(content: bytes) -> list[bytes]:
    # In UTF-16 and UTF-32 a byte that looks like a line's end may be part of any character.
    text = content.decode(encoding_of(content), "replace").encode()
    return text.splitlines() + [b""] * text.endswith(b"\n")  # claude numbers the empty line after the last.


@dataclass(frozen=True)
class Sources:
    """Each is called only where it is needed: a call without tools has no checkout yet."""

    checkout: Callable[[], Checkout]
    earlier: Callable[[], Mapping[str, bytes]] = dict
    """Files that were since changed or deleted, as they were."""
    quoted: Callable[[], Sequence[str]] = list
    """Texts that the call was given, such as a log or a diff."""


def look_up(reply: str, sources: Sources, root: Path | None) -> tuple[list[Cited], bool]:
    """The citations, as far as the limits go, and whether the reply has more."""
    lookup = _Lookup(sources, reply)
    citations = citations_in(reply, lambda: lookup.files, str(root or ""), MAX_CITATIONS + 1)
    meant = accumulate(len(lookup.meanings(citation.path)) for citation in citations[:MAX_CITATIONS])
    taken = citations[: sum(1 for _ in takewhile(lambda count: count <= MAX_CITED_FILES, meant))]
    by_path = defaultdict(list)
    for citation in taken:
        by_path[citation.path].append(citation)
    found = {key: cited for path, same in by_path.items() for key, cited in lookup.find(path, same)}
    return [found[citation] for citation in taken if citation in found], len(taken) < len(citations)


class _Lookup:
    def __init__(self, sources: Sources, reply: str) -> None:
        self._checkout, self._reply = sources.checkout, reply
        self._earlier, self._quoted = cache(sources.earlier), cache(sources.quoted)
        self.meanings = cache(lambda path: candidates_for(path, self._by_name[_name_of(path)]))
        self._versions = lru_cache(maxsize=8)(self._read_versions)
        self._room_to_quote = _ALL_QUOTED_CHARACTERS

    def find(self, name: str, citations: Sequence[Citation]) -> Iterator[tuple[Citation, Cited]]:
        """For citations of one name. It leaves out a place elsewhere that the reply had reason to name."""
        meanings = self.meanings(name)
        having: dict[Citation, dict[str, str | None]] = {citation: {} for citation in citations}
        for path in meanings:
            versions = self._versions(path)
            for citation, files in having.items():
                if lines := next((each for each in versions if citation.end_line <= len(each)), None):
                    files[path] = self._quote(lines, citation) if len(files) < _QUOTED_FILES else None
        given = [lines for lines in self._given.get(name.rpartition("/")[2], ()) if lines.is_of(name)]
        is_elsewhere = cache(lambda: not meanings and self._is_elsewhere(name))
        for citation, files in having.items():
            is_given = any(lines.covers(citation) for lines in given)
            if files or not (is_given or is_elsewhere()):
                texts = {path: text for path, text in files.items() if text is not None}
                found = {"file_exists": bool(meanings), "matches": list(files), "texts": texts}
                yield citation, Cited(**dict(citation) | found, is_given=is_given)

    def _quote(self, lines: list[bytes], citation: Citation) -> str | None:
        if self._room_to_quote <= 0:
            return None
        cited = lines[citation.line - 1 : min(citation.end_line, citation.line - 1 + _QUOTED_LINES)]
        opening = b"\n".join(line[: 4 * _QUOTED_CHARACTERS] for line in cited)
        text = opening.decode(errors="replace")[:_QUOTED_CHARACTERS]
        self._room_to_quote -= len(text)
        return text

    @cached_property
    def _by_name(self) -> dict[str, set[str]]:
        files = defaultdict(set)
        for path in self.files:
            files[_name_of(path)].add(path)
        return files

    @cached_property
    def files(self) -> Collection[str]:
        return {*self._checkout().files(), *self._earlier()}

    def _read_versions(self, path: str) -> list[list[bytes]]:
        """The newest first."""
        return list(
            map(_lines_in, (_content_of(self._checkout().path, path), self._earlier().get(path, b"")))
        )

    @cached_property
    def _given(self) -> dict[str, set[GivenLines]]:
        """By the file's name."""
        given: dict[str, set[GivenLines]] = defaultdict(set)
        for lines in (lines for text in self._quoted() for lines in places_in(text)):
            if len(places := given[lines.path.rpartition("/")[2]]) < _MOST_GIVEN_PLACES:
                places.add(lines)
        return given

    def _is_elsewhere(self, path: str) -> bool:
        if path.removeprefix("./") in self._proposed:
            return True
        if path.partition("/")[0] in self._folder_names:
            return False
        packages = self._checkout().path.glob(".venv/lib/*/site-packages")
        is_installed = "/" in path and any(_content_of(folder, path) for folder in packages)
        return is_installed or is_of_a_dependency(path, self._manifests)

    @cached_property
    def _folder_names(self) -> set[str]:
        return {name for path in self.files for name in path.split("/")[:-1]}

    @cached_property
    def _proposed(self) -> set[str]:
        return proposed_files(self._reply)

    @cached_property
    def _manifests(self) -> set[str]:
        paths = sorted(filter(is_manifest, self.files), key=len)[:_MOST_MANIFESTS]
        contents = (_content_of(self._checkout().path, path) for path in paths)
        return {name for content in contents for name in names_in(content.decode(errors="replace"))}
