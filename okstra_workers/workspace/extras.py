"""What travels beside a snapshot, in an archive of its own: the history, and the files for gates alone."""

from collections.abc import Iterator

from pydantic import ValidationError

from okstra_workers.workspace.archive import MAX_FILE_BYTES, BadArchive, Entry, Kind
from okstra_workers.workspace.history import History, Source, pack_history
from okstra_workers.workspace.selection import Selection
from okstra_workers.workspace.trees import File, Tree, git_accepts

_HISTORY, _PACK, _WITHHELD = "history", "pack/", "withheld/"


def extras_of(
    selection: Selection, source: Source | None, max_bytes: float, *, for_gates: bool
) -> list[Entry]:
    """Call it once the selection's entries have been read. `max_bytes` bounds the history."""
    withheld = selection.for_gates if for_gates else []
    extras = [entry._replace(path=_WITHHELD + entry.path) for entry in withheld]
    if source and (packed := pack_history(source, selection, max_bytes)):
        history, pack = packed
        extras.append(Entry(_HISTORY, Kind.FILE, history.model_dump_json().encode()))
        starts = range(0, len(pack), MAX_FILE_BYTES)
        extras += [Entry(f"{_PACK}{at:012}", Kind.FILE, pack[at : at + MAX_FILE_BYTES]) for at in starts]
    return extras


class Extras:
    def __init__(self, tree: Tree | None) -> None:
        self._tree = tree

    def history(self) -> History | None:
        try:
            return History.model_validate_json(file.content) if (file := self._read(_HISTORY)) else None
        except ValidationError:
            raise BadArchive("its history is damaged") from None

    def pack(self) -> Iterator[bytes]:
        return (file.content for _, file in self._below(_PACK))

    def withheld(self) -> dict[str, File]:
        return {path: file for path, file in self._below(_WITHHELD) if git_accepts(path, file.kind)}

    def _read(self, path: str) -> File | None:
        return self._tree.read(path) if self._tree else None

    def _below(self, folder: str) -> Iterator[tuple[str, File]]:
        for path in sorted(self._tree.paths()) if self._tree else []:
            if path.startswith(folder) and (file := self._read(path)):
                yield path.removeprefix(folder), file
