"""Having a gate's test runners report each test, with no change to its command or its files."""

import os
import re
import selectors
import shlex
import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Self

from okstra_workers.config.settings import Gate
from okstra_workers.gates import reports
from okstra_workers.gates.collecting import FOLDER, MOST_REPORT_BYTES, Collector, content_of
from okstra_workers.model.checks import Trial
from okstra_workers.workspace.archive import MB
from okstra_workers.workspace.environments.bench import Added, Bench

_HOOKS = Path(__file__).with_name("hooks")
# pytest fills a variable in where it is set. So a pytest that a test starts writes somewhere else.
_PYTEST_PIPE = "pytest/$PYTEST_CURRENT_TEST"
_PYTEST_SETTINGS = ("pytest.ini", "pytest.toml", "pyproject.toml", "setup.cfg", "tox.ini")
_NO_JUNIT_PLUGIN = "unrecognized arguments: --junitxml="
_OUR_REMARK = re.compile(rf"(?m)^.*(generated xml file|(results|report) written to).*/{FOLDER}/.*\n?")
# `PYTHONPATH=src python` would drop our part of that variable, so the program is started through this.
_STARTER = """#!/bin/sh
[ -n "$OKSTRA_IN_TEST_RUNNER$PYTEST_CURRENT_TEST" ] || case ${name} in
  *{value}*) ;;
  *) export {name}={value}"${{{name}:+{separator}${name}}}" ;;
esac
exec {program} "$@"
"""
_STARTED = {"python": "PYTHONPATH", "python3": "PYTHONPATH", "node": "NODE_OPTIONS"}


def run_with_reports(bench: Bench, gate: Gate, command: list[str], mask: Callable[[str], str]) -> Trial:
    own = bench.tmp / FOLDER
    shutil.copytree(_HOOKS, own, copy_function=shutil.copyfile, ignore=shutil.ignore_patterns("__*"))
    for path in (own, own / "go.sh"):
        path.chmod(0o700)
    for name in ("reports", "pytest", "bin"):
        (own / name).mkdir()
    variables = [] if gate.junit else list(_variables(bench, gate))
    _write_starters(own / "bin", variables, bench.search_path(gate))
    collector = Collector(bench, gate)
    with _Pipe(own / _PYTEST_PIPE) as pipe:
        run = bench.run(gate, command, variables)
        if not run.passed and _NO_JUNIT_PLUGIN in run.output:
            run = bench.run(gate, command)
    found = collector.reports(run.output, bytes(pipe.content))
    tests = reports.results_of(found, str(bench.checkout), mask) if found else None
    texts = {name: mask(_OUR_REMARK.sub("", getattr(run, name))) for name in ("output", "whole_output")}
    return Trial(**dict(run) | texts | {"tests": tests})


def _variables(bench: Bench, gate: Gate) -> Iterator[tuple[str, str, str]]:
    own = bench.tmp_as_seen / FOLDER
    # One file that does not load would keep pytest from running any other.
    pytest = ["-o", "junit_family=xunit1", "--continue-on-collection-errors"]
    settings = (content_of(bench.checkout, f"{gate.cwd}/{name}") for name in _PYTEST_SETTINGS)
    if not any(re.search(rb"--junit-?xml", text) for text in settings):  # The project may need its own.
        pytest.insert(0, f"--junitxml={own / _PYTEST_PIPE}")
    yield "PYTEST_ADDOPTS", " ", shlex.join(pytest)
    yield "PYTHONPATH", os.pathsep, str(own)
    yield "NODE_OPTIONS", " ", f'--require "{own}/node.cjs"'
    yield "PATH", os.pathsep, str(own / "bin")
    if " " not in str(own):
        yield "GOFLAGS", " ", f"-exec={own}/go.sh"


def _write_starters(folder: Path, variables: Added, search_path: str) -> None:
    for command, variable in _STARTED.items():
        # A version manager's shim looks its program up on PATH again, and would find ours.
        if not (program := shutil.which(command, path=search_path)) or not _is_itself(Path(program)):
            continue
        for name, separator, value in (added for added in variables if added[0] == variable):
            quoted = {"value": shlex.quote(value), "program": shlex.quote(program)}
            (folder / command).write_text(_STARTER.format(name=name, separator=separator, **quoted))
            (folder / command).chmod(0o700)


def _is_itself(program: Path) -> bool:
    with suppress(OSError), program.open("rb") as file:
        return program.resolve().name.startswith(("python", "node")) and file.read(2) != b"#!"
    return False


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
                    while (block := os.read(self._reader, MB)) and len(self.content) < MOST_REPORT_BYTES:
                        self.content += block

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        os.close(self._writer)
        self._thread.join()
        os.close(self._reader)
