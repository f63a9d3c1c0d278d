"""Finding the reports that a gate's command left. Nothing that it wrote is trusted."""

import os
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from okstra_workers.config.settings import Gate
from okstra_workers.gates import reports
from okstra_workers.gates.reports import Case
from okstra_workers.workspace.archive import MB, Kind
from okstra_workers.workspace.capture import CannotCapture, read_file
from okstra_workers.workspace.environments.bench import Bench
from okstra_workers.workspace.environments.files import remove_entry
from okstra_workers.workspace.trees import blocked_by

FOLDER = ".okstra"
"""Ours, in the bench's temporary folder."""
MOST_REPORT_BYTES = 256 * MB
_NOT_SEARCHED = {".git", ".venv", "node_modules"}
_READERS: dict[str, reports.Reader] = {
    ".json": reports.jest,
    ".jsonl": reports.json_lines,
    ".lines": reports.unittest,
    ".go": reports.go,
}


def content_of(root: Path, path: str) -> bytes:
    """Nothing for a link, which could lead out of the sandbox."""
    with suppress(CannotCapture):
        if not blocked_by(root, path) and (file := read_file(root, path)).kind != Kind.LINK:
            return file.content
    return b""


class Collector:
    def __init__(self, bench: Bench, gate: Gate) -> None:
        """Just before the command runs."""
        self._bench, self._gate, self._room = bench, gate, MOST_REPORT_BYTES
        for path in self._named():  # A patch may have brought one.
            if not blocked_by(bench.checkout, path):
                remove_entry(bench.checkout / path)
        self._start = (bench.tmp / FOLDER).stat().st_ctime_ns  # By the disk's own clock.
        self._placed = Counter[tuple[str, ...]]()

    def reports(self, output: str, piped: bytes) -> list[list[Case]]:
        """`piped` is what pytest wrote."""
        bench, gate = self._bench, self._gate
        if gate.junit:
            return self._junit(self._contents(bench.checkout, self._named()))
        found = self._junit(re.split(rb"(?=<\?xml )", piped)[1:])
        for ending, reader in _READERS.items():
            files = sorted(bench.tmp.glob(f"{FOLDER}/reports/*{ending}"))
            contents = self._contents(bench.tmp, (str(file.relative_to(bench.tmp)) for file in files))
            found += [cases for content in contents if (cases := reports.read(reader, content)) is not None]
        found += filter(None, [reports.unbuilt_packages(output, gate.cwd)])
        return found or self._junit(self._contents(bench.checkout, self._new_xml_files()))

    def _named(self) -> list[str]:
        top, gate = self._bench.checkout, self._gate
        found = (top / gate.cwd).glob(gate.junit) if gate.junit else ()
        paths = (path for each in found for path in (each.glob("*.xml") if each.is_dir() else [each]))
        return sorted(os.path.relpath(path, top) for path in paths)

    def _new_xml_files(self) -> Iterator[str]:
        """As Maven writes, or a pytest with a --junitxml of its own."""
        for path in sorted(path for path in self._files if path.endswith(".xml")):
            with suppress(OSError):
                if (self._bench.checkout / path).lstat().st_ctime_ns > self._start:
                    yield path

    def _contents(self, root: Path, paths: Iterable[str]) -> Iterator[bytes]:
        for path in paths:
            if self._room > 0:
                yield (content := content_of(root, path))
                self._room -= len(content)

    def _junit(self, contents: Iterable[bytes]) -> list[list[Case]]:
        found = (reports.read(reports.junit, content) for content in contents)
        return [self._from_the_top(cases) for cases in found if cases is not None]

    def _from_the_top(self, cases: list[Case]) -> list[Case]:
        """pytest names files from its own root, which is whatever folder has them all.

        Where several have, as in packages of one pattern, each report gets the next.
        """
        files = set(filter(self._roots_of, {case.file for case in cases} - {""}))
        if not files:
            return cases
        roots = sorted(set.intersection(*map(self._roots_of, files)), key=self._by_nearness)
        root = roots[self._placed[tuple(roots)] % len(roots)] if roots else ""
        self._placed[tuple(roots)] += 1
        return [case._replace(file=root + case.file) if case.file in files else case for case in cases]

    def _by_nearness(self, root: str) -> tuple[bool, str]:
        return posixpath.normpath(root) != posixpath.normpath(self._gate.cwd), root

    def _roots_of(self, file: str) -> set[str]:
        paths = self._by_name.get(posixpath.basename(file), ())
        return {path.removesuffix(file) for path in paths if f"/{path}".endswith(f"/{file}")}

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for path in self._files:
            found[posixpath.basename(path)].append(path)
        return found

    @cached_property
    def _files(self) -> list[str]:
        top, found = self._bench.checkout, []
        for folder, inner, names in os.walk(top):
            inner[:] = set(inner) - _NOT_SEARCHED
            found += [f"{folder}/{name}"[len(str(top)) + 1 :] for name in names]
        return found
