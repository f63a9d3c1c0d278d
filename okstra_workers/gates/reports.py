"""Reading the reports of test runners. Their writers are not trusted, so any may be damaged."""

import json
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from typing import NamedTuple
from xml.etree.ElementTree import ParseError

from junitparser import Attr, JUnitXml, JUnitXmlError, TestCase

from okstra_workers.model.bounded import Overrun
from okstra_workers.model.checks import Result
from okstra_workers.process.checkers import bounded

_LONGEST_NAME = 500
_LONGEST_PART = 2000
_SMALL_BYTES = 2**20
"""A larger report is parsed in a process of its own, since that cannot be interrupted."""
_SECONDS = 10
"""And one for each MiB."""
_WEIGHT = {"skipped": 0, "passed": 1, "failed": 2}
_GO_RESULT = re.compile(r"^[ \t\r\x16]*+--- (PASS|FAIL|SKIP): (\S+) \(", re.MULTILINE)
_GO_FAULT = re.compile(r"^(\S+\.go):\d+:\d+: ", re.MULTILINE)
_WORDS: dict[str, Result] = {"passed": "passed", "failed": "failed", "PASS": "passed", "FAIL": "failed"}


class Case(NamedTuple):
    file: str
    """As the runner gives it. For Go, its package's folder."""
    names: list[str]
    """Empty for the file as a whole."""
    result: Result


Reader = Callable[[bytes], Iterable[Case]]


class _Located(TestCase):
    file = Attr()


def junit(report: bytes) -> Iterator[Case]:
    for suite in JUnitXml.fromstring(report):
        for found in suite:
            case = _Located.fromelem(found)  # type: ignore[no-untyped-call]
            result: Result = "passed" if case.is_passed else "skipped"
            result = "failed" if case.is_failure or case.is_error else result
            file, group, name = case.file or "", case.classname or "", case.name or ""
            module = file.removesuffix(".py").replace("/", ".")
            if file and (name, group) == (module, ""):
                yield Case(file, [], result)
            elif file and f"{group}.".startswith(f"{module}."):
                yield Case(file, [*group[len(module) + 1 :].split("."), name], result)
            else:
                yield Case(file, [group or suite.name or "", name], result)


def jest(report: bytes) -> Iterator[Case]:
    """Vitest writes the same."""
    for file in json.loads(report)["testResults"]:
        tests = file["assertionResults"]
        if file["status"] == "failed" and not any(test["status"] == "failed" for test in tests):
            yield Case(file["name"], [], "failed")
        for test in tests:
            names = [*test["ancestorTitles"], test["title"]]
            yield Case(file["name"], names, _WORDS.get(test["status"], "skipped"))


def json_lines(report: bytes) -> Iterator[Case]:
    for file, names, result in map(json.loads, report.splitlines()):
        yield Case(file, names, _WORDS.get(result, "skipped"))


def unittest(report: bytes) -> Iterator[Case]:
    """A test has a line for each of its subtests that failed or was skipped."""
    in_order = sorted(json_lines(report), key=lambda case: _WEIGHT[case.result])
    yield from {(case.file, *case.names): case for case in in_order}.values()


def go(report: bytes) -> Iterator[Case]:
    folder, _, output = report.decode(errors="replace").partition("\n")
    for word, name in dict.fromkeys(_GO_RESULT.findall(output)):
        yield Case(folder, [name], _WORDS.get(word, "skipped"))


def unbuilt_packages(output: str, cwd: str) -> list[Case]:
    """Go runs no binary for these, so only its output has them."""
    files = _GO_FAULT.findall(output) if "[build failed]" in output else []
    return [Case(folder, [], "failed") for folder in {posixpath.dirname(f"{cwd}/{file}") for file in files}]


def read(reader: Reader, report: bytes) -> list[Case] | None:
    """None for one that is damaged, or that takes more to read than any runner's would."""
    if len(report) < _SMALL_BYTES:
        return _cases(reader, report)
    with suppress(Overrun):
        return bounded(_SECONDS + (len(report) >> 20), _cases, reader, report)
    return None


def _cases(reader: Reader, report: bytes) -> list[Case] | None:
    cut = cache(lambda name: name[:_LONGEST_PART])  # A suite's name comes again with each of its tests.
    with suppress(ValueError, LookupError, TypeError, RecursionError, ParseError, JUnitXmlError):
        return [
            Case(cut(str(file)), [cut(str(n)) for n in names], end) for file, names, end in reader(report)
        ]
    return None


def results_of(reports: Iterable[list[Case]], top: str, tidy: Callable[[str], str]) -> dict[str, Result]:
    """By names that do not depend on `top`, the checkout's path. Of several reports, the worst counts."""
    results: dict[str, Result] = {}
    for cases in reports:
        seen: Counter[str] = Counter()
        for file, names, result in cases:
            place = file and posixpath.normpath(file.replace(top, "."))
            name = "::".join(filter(None, [place, *names])).replace(top, ".")
            name = tidy(name.encode(errors="replace").decode())[:_LONGEST_NAME]
            seen[name] += 1
            name += f" #{seen[name]}" if names and seen[name] > 1 else ""
            results[name] = max(result, results.get(name, result), key=_WEIGHT.__getitem__)
    return results
