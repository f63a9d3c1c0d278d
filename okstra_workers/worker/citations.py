"""Looking up a reply's citations in the checkout. The rules decide what the answers mean."""

import stat
from collections.abc import Callable, Collection, Mapping
from functools import cache, lru_cache
from pathlib import Path

from okstra_workers.model.checks import Citation, Cited
from okstra_workers.rules.citations import candidates_for, citations_in
from okstra_workers.text import encoding_of
from okstra_workers.workspace.checkouts import Checkout

_QUOTED_LINES = 10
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
    return content.decode(encoding_of(content), "replace").encode().splitlines()


def cited_in(
    reply: str, checkout: Callable[[], Checkout], root: Path | None, deleted: Mapping[str, bytes]
) -> list[Cited]:
    """`checkout` is called only if the reply may cite something: a call without tools has none yet.

    `deleted` are the files that only the job's base has.
    """

    @cache
    def files() -> Collection[str]:
        return {*checkout().files(), *deleted} if deleted else checkout().files()

    @cache
    def meanings(path: str) -> list[str]:
        return [path] if path in files() else candidates_for(path, files())

    @lru_cache(maxsize=8)
    def lines(path: str) -> list[bytes]:
        return _lines_in(_content_of(checkout().path, path) or deleted.get(path, b""))

    def looked_up(citation: Citation) -> Cited:
        first, last = citation.line, citation.end_line
        matches = [path for path in meanings(citation.path) if 1 <= first <= last <= len(lines(path))]
        text = None
        if len(matches) == 1:
            quoted = lines(matches[0])[first - 1 : min(last, first - 1 + _QUOTED_LINES)]
            text = b"\n".join(quoted).decode(errors="replace")[:_QUOTED_CHARACTERS]
        return Cited(**dict(citation), file_exists=bool(meanings(citation.path)), matches=matches, text=text)

    citations = citations_in(reply, files, str(root or ""))
    by_path = sorted(citations, key=lambda citation: citation.path)
    found = {citation: looked_up(citation) for citation in by_path}
    return [found[citation] for citation in citations]
