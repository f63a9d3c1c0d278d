"""Having a gate's test runners report each test, with no change to its command or its files."""

import os
import re
import selectors
import shlex
import shutil
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Self

from okstra_workers.config.settings import Gate
from okstra_workers.gates import reports
from okstra_workers.model.checks import GateRun, Trial
from okstra_workers.workspace.archive import MB, Kind
from okstra_workers.workspace.capture import CannotCapture, read_file
from okstra_workers.workspace.environments.bench import Added, Bench
from okstra_workers.workspace.environments.files import remove_entry
from okstra_workers.workspace.trees import blocked_by

_HOOKS = Path(__file__).with_name("hooks")
_FOLDER = ".okstra"
_MOST_BYTES = 256 * MB
_READERS: dict[str, reports.Reader] = {
    ".json": reports.jest,
    ".jsonl": reports.json_lines,
    ".lines": reports.unittest,
    ".go": reports.go,
}
# pytest fills a variable in where it is set. So a pytest that a test starts writes somewhere else.
_PYTEST_PIPE = "pytest/$PYTEST_CURRENT_TEST"
_NO_JUNIT_PLUGIN = "unrecognized arguments: --junitxml="
_NOT_SEARCHED = {".git", ".venv", "node_modules"}
_OUR_REMARK = re.compile(rf"(?m)^.*(generated xml file|(results|report) written to).*/{_FOLDER}/.*\n?")


def run_with_reports(bench: Bench, gate: Gate, command: list[str], mask: Callable[[str], str]) -> Trial:
    own = bench.tmp / _FOLDER
    shutil.copytree(_HOOKS, own, copy_function=shutil.copyfile, ignore=shutil.ignore_patterns("__*"))
    own.chmod(0o700)
    (own / "go.sh").chmod(0o700)
    for name in ("reports", "pytest"):
        (own / name).mkdir()
    for path in _named_reports(bench, gate):  # A patch may have brought one.
        if not blocked_by(bench.checkout, path):
            remove_entry(bench.checkout / path)
    start = (own / "go.sh").stat().st_ctime_ns  # By the disk's own clock.
    with _Pipe(own / _PYTEST_PIPE) as pipe:
        run = bench.run(gate, command, () if gate.junit else _variables(bench.tmp_as_seen / _FOLDER))
        if not run.passed and _NO_JUNIT_PLUGIN in run.output:
            run = bench.run(gate, command)
    found = _sound(_asked_for(bench, gate, run, bytes(pipe.content)))
    if not (found or gate.junit):
        found = _sound(
            _read_files((bench.checkout, path, reports.junit) for path in _left_behind(bench, start))
        )
    tests = reports.results_of(found, str(bench.checkout), mask) if found else None
    return Trial(**dict(run) | {"output": mask(_OUR_REMARK.sub("", run.output)), "tests": tests})


def _variables(own: Path) -> Added:
    # One file that does not load would keep pytest from running any other.
    pytest = [
        f"--junitxml={own / _PYTEST_PIPE}",
        "-o",
        "junit_family=xunit1",
        "--continue-on-collection-errors",
    ]
    variables = [
        ("PYTEST_ADDOPTS", " ", shlex.join(pytest)),
        ("PYTHONPATH", os.pathsep, str(own)),
        ("NODE_OPTIONS", " ", f'--require "{own}/node.cjs"'),
    ]
    return variables if " " in str(own) else [*variables, ("GOFLAGS", " ", f"-exec={own}/go.sh")]


def _named_reports(bench: Bench, gate: Gate) -> list[str]:
    found = (bench.checkout / gate.cwd).glob(gate.junit) if gate.junit else ()
    paths = (path for each in found for path in (sorted(each.glob("*.xml")) if each.is_dir() else [each]))
    return sorted(os.path.relpath(path, bench.checkout) for path in paths)


def _left_behind(bench: Bench, start: int) -> Iterator[str]:
    """The XML files that the command wrote, as Maven does, or a pytest with a --junitxml of its own."""
    with suppress(OSError):
        for folder, inner, names in os.walk(bench.checkout):
            inner[:] = sorted(set(inner) - _NOT_SEARCHED)
            for path in (Path(folder, name) for name in sorted(names) if name.endswith(".xml")):
                if path.lstat().st_ctime_ns > start:
                    yield str(path.relative_to(bench.checkout))


def _sound(found: Iterable[list[reports.Case] | None]) -> list[list[reports.Case]]:
    return [cases for cases in found if cases is not None]


def _asked_for(bench: Bench, gate: Gate, run: GateRun, piped: bytes) -> Iterator[list[reports.Case] | None]:
    for report in re.split(rb"(?=<\?xml )", piped)[1:]:
        yield reports.read(reports.junit, report)
    if unbuilt := not gate.junit and reports.unbuilt_packages(run.output, gate.cwd):
        yield unbuilt
    files: list[tuple[Path, str, reports.Reader]]
    files = [(bench.checkout, path, reports.junit) for path in _named_reports(bench, gate)]
    for file in sorted(bench.tmp.glob(f"{_FOLDER}/reports/*")):
        if reader := _READERS.get(file.suffix):
            files.append((bench.tmp, str(file.relative_to(bench.tmp)), reader))
    yield from _read_files(files)


def _read_files(files: Iterable[tuple[Path, str, reports.Reader]]) -> Iterator[list[reports.Case] | None]:
    room = _MOST_BYTES
    for root, path, reader in files:
        with suppress(CannotCapture):
            # A link that the command left must not show it a file outside its sandbox.
            if room > 0 and not blocked_by(root, path) and (kept := read_file(root, path)).kind != Kind.LINK:
                room -= len(kept.content)
                yield reports.read(reader, kept.content)


class _Pipe:
    """In a file, each run of pytest would replace the report of the one before."""

    def __init__(self, path: Path) -> None:
        os.mkfifo(path)
        self._reader = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        self._writer = os.open(path, os.O_WRONLY)  # So that it does not end between two runs.
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._drain, daemon=True)
        self.content = bytearray()

    def _drain(self) -> None:
        with selectors.DefaultSelector() as selector:
            selector.register(self._reader, selectors.EVENT_READ)
            is_last = False
            while not is_last:
                is_last = self._done.is_set()
                selector.select(0 if is_last else 1)
                with suppress(BlockingIOError):
                    while (block := os.read(self._reader, MB)) and len(self.content) < _MOST_BYTES:
                        self.content += block

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        os.close(self._writer)
        self._thread.join()
        os.close(self._reader)
