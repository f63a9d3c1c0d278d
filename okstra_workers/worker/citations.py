"""Looking up a reply's citations in the checkout. The rules decide what the answers mean."""

import stat
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from itertools import islice
from pathlib import Path

from okstra_workers.model.checks import Citation, Cited
from okstra_workers.rules.citation_excuses import GivenLines, is_of_a_dependency, places_in, proposed_files
from okstra_workers.rules.citations import candidates_for, citations_in
from okstra_workers.text import encoding_of
from okstra_workers.workspace.checkouts import Checkout
from okstra_workers.workspace.environments.inputs import is_manifest

_QUOTED_LINES = 10
_QUOTED_FILES = 10
_MOST_MANIFESTS = 20
_QUOTED_CHARACTERS = 1000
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


def cited_in(reply: str, sources: Sources, root: Path | None) -> list[Cited]:
    lookup = _Lookup(sources, reply)
    citations = citations_in(reply, lambda: lookup.files, str(root or ""))
    by_path = sorted(citations, key=lambda citation: citation.path)
    found = {citation: lookup.find(citation) for citation in by_path}
    return [cited for citation in citations if (cited := found[citation])]


class _Lookup:
    def __init__(self, sources: Sources, reply: str) -> None:
        self._checkout, self._reply = sources.checkout, reply
        self._earlier, self._quoted = cache(sources.earlier), cache(sources.quoted)
        self._meanings = cache(lambda path: candidates_for(path, self.files))
        self._versions = lru_cache(maxsize=8)(self._read_versions)

    def find(self, citation: Citation) -> Cited | None:
        """None for a place outside the workspace that the reply had reason to name."""
        first, last, meanings = citation.line, citation.end_line, self._meanings(citation.path)
        having = {
            path: version[first - 1 : min(last, first - 1 + _QUOTED_LINES)]
            for path in meanings
            for version in reversed(self._versions(path))
            if last <= len(version)
        }
        is_given = any(
            given.covers(citation) for given in self._given.get(citation.path.rpartition("/")[2], ())
        )
        if not having and (is_given or (not meanings and self._is_elsewhere(citation.path))):
            return None
        texts = {
            path: b"\n".join(lines).decode(errors="replace")[:_QUOTED_CHARACTERS]
            for path, lines in islice(having.items(), _QUOTED_FILES)
        }
        return Cited(
            **dict(citation), file_exists=bool(meanings), matches=list(having), texts=texts, is_given=is_given
        )

    @cached_property
    def files(self) -> Collection[str]:
        return {*self._checkout().files(), *self._earlier()}

    def _read_versions(self, path: str) -> list[list[bytes]]:
        """The newest first."""
        return list(
            map(_lines_in, (_content_of(self._checkout().path, path), self._earlier().get(path, b"")))
        )

    @cached_property
    def _given(self) -> dict[str, list[GivenLines]]:
        """By the file's name."""
        given = defaultdict(list)
        for lines in (lines for text in self._quoted() for lines in places_in(text)):
            given[lines.path.rpartition("/")[2]].append(lines)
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
    def _manifests(self) -> str:
        paths = sorted(filter(is_manifest, self.files), key=len)[:_MOST_MANIFESTS]
        return b"\n".join(_content_of(self._checkout().path, path) for path in paths).decode(errors="replace")
