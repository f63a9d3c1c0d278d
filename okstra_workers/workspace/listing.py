"""Lists an archive that nobody vouches for. A segment is read once: what it holds is kept in a note."""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from okstra_workers.workspace.archive import MAX_FILES, MB, BadArchive, Kind, read_segment
from okstra_workers.workspace.kept import Notes
from okstra_workers.workspace.objects import id_of
from okstra_workers.workspace.shelf import key_of
from okstra_workers.workspace.trees import Place, ReadChunk, Segment

_MAX_NAMES_BYTES = 128 * MB
_KINDS = {kind.decode(): kind for kind in Kind}


@dataclass
class Listing:
    places: dict[str, Place] = field(default_factory=dict)
    withheld: dict[str, Place] = field(default_factory=dict)
    """Files that hold this worker's secrets, which the submitter may not know."""
    folders: set[str] = field(default_factory=set)
    """Those above any file."""
    size: int = 0


@dataclass(frozen=True)
class Lister:
    read: ReadChunk
    notes: Notes
    algorithm: str
    max_bytes: float
    withholds: Callable[[str, bytes], bool] = lambda _path, _content: False
    rules: str = ""
    """All that `withholds` depends on."""

    def list(self, chunks: Sequence[str]) -> Listing:
        """Raises BadArchive."""
        listing, start, names_bytes = Listing(), 0, 0
        while not start or start < len(chunks):
            own, ends, files = self._segment(chunks, start)
            segment, start = Segment(own, ends), start + len(own)
            for path, code, size, offset, blob, is_withheld in files:
                if path in listing.places or path in listing.withheld:
                    raise BadArchive(f"it holds {path[:300]!r} twice")
                place = Place(_KINDS[code], size, segment, offset, bytes.fromhex(blob))
                (listing.withheld if is_withheld else listing.places)[sys.intern(path)] = place
                listing.size += size
                names_bytes += len(folder := path)
                while (folder := folder.rpartition("/")[0]) and folder not in listing.folders:
                    listing.folders.add(folder)
                    names_bytes += len(folder)
                if names_bytes > _MAX_NAMES_BYTES or len(listing.folders) > MAX_FILES:
                    raise BadArchive("it holds too many folders, or too long names")
            self._check_size(listing.size, len(listing.places) + len(listing.withheld))
        if not (listing.folders.isdisjoint(listing.places) and listing.folders.isdisjoint(listing.withheld)):
            raise BadArchive("it holds a path that leads through a file or a link")
        return listing

    def _segment(self, chunks: Sequence[str], start: int) -> Sequence[Any]:
        if not chunks:
            raise BadArchive("it is empty")
        key = key_of("segment", chunks[start], start == 0, self.algorithm, self.rules)
        if (noted := self.notes.get(key)) and noted[0] == chunks[start : start + len(noted[0])]:
            return tuple(noted)
        ends, files, names_bytes = [0], [], 0

        def following() -> Iterator[bytes]:
            for number in range(start, len(chunks)):
                ends.append(ends[-1] + len(chunk := self.read(chunks[number])))
                yield chunk

        for (path, kind, content), offset in read_segment(following(), is_first=start == 0):
            blob = id_of(b"blob", content, self.algorithm).hex()
            files.append((path, kind.decode(), len(content), offset, blob, self.withholds(path, content)))
            self._check_size(offset - (names_bytes := names_bytes + len(path)), len(files))
            if names_bytes > _MAX_NAMES_BYTES:
                raise BadArchive("it holds too long names")
        self.notes.put(key, found := (chunks[start : start + len(ends) - 1], ends[1:], files))
        return found

    def _check_size(self, size: int, files: int) -> None:
        if size > self.max_bytes or files > MAX_FILES:
            raise BadArchive(
                f"it holds over {MAX_FILES:,} files or {self.max_bytes / MB:g} MB; "
                "narrow it, or raise limits.max_workspace_mb on the workers too"
            )
