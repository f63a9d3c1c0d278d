"""A repository's files as a clone has them, where `.gitattributes` asks for CRLF, `ident` or an encoding.

Its snapshot and its patches hold what git stores. No filter is ever run.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from okstra_workers.workspace.archive import Kind
from okstra_workers.workspace.conversions import ATTRIBUTES, Conversions
from okstra_workers.workspace.plumbing import Files, sealed_git
from okstra_workers.workspace.trees import File, Tree

_CONVERTS = re.compile(rb"eol=crlf|\bident\b|working-tree-encoding")

Scratch = Callable[[], AbstractContextManager[Path]]


class Endings:
    def __init__(self, tree: Tree, scratch: Scratch) -> None:
        self._tree, self._scratch = tree, scratch
        rules = (tree.read(path) for path in tree.paths() if f"/{path}".endswith(f"/{ATTRIBUTES}"))
        self._converts = any(file and _CONVERTS.search(file.content) for file in rules)

    def checked_out(self) -> Files:
        """Those of the tree's files that a clone may hold in another form."""
        if not self._converts:
            return {}
        with self._conversions() as conversions:
            return conversions.as_checked_out(self._stored(conversions.converted(self._tree.paths())))

    def as_stored(self, files: Files) -> Files:
        if not self._converts:
            return files
        with self._conversions() as conversions:
            paths = conversions.converted(files)
            return {
                **files,
                **conversions.as_stored({path: files[path] for path in paths}, self._stored(paths)),
            }

    def _stored(self, paths: set[str]) -> dict[str, File]:
        return {path: file for path in paths if (file := self._tree.read(path))}

    @contextmanager
    def _conversions(self) -> Iterator[Conversions]:
        with self._scratch() as top:

            def attributes(place: Path) -> bytes:
                file = self._tree.read(place.relative_to(top).as_posix())
                return file.content if file and file.kind is not Kind.LINK else b""

            (top / ".git").mkdir()
            sealed_git(top / ".git", f"--work-tree={top}", "init", "--quiet", "--template=")
            yield Conversions(top, attributes, sealed=True)
