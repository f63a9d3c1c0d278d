"""Each runner's own tests are told apart with no set-up, and its command works as it did."""

import pytest

from tests.support import runners
from tests.support.gates import Machine, each_sandbox_and_none, sh, write
from tests.support.repositories import commit
from tests.support.runners import PYTEST

IN_PYTHON = {"tests/test_calc.py::test_add": "failed", "tests/test_calc.py::test_double": "passed"}
IN_NODE = {"calc.test.js::calc::adds": "failed", "calc.test.js::calc::doubles": "passed"}
IN_UNITTEST = {"test_calc.py::Calc::test_add": "failed", "test_calc.py::Calc::test_double": "passed"}
IN_GO = {"calc::TestAdd": "failed", "calc::TestZero": "passed", "calc::TestZero/left": "passed"}
OWN_REPORT = "[pytest]\npythonpath = .\naddopts = --junitxml=own.xml\n"
IN_PACKAGES = {f"{package}/{path}": text for package in "ab" for path, text in runners.PYTHON.items()}
OF_PACKAGES = {f"{package}/{test}": result for package in "ab" for test, result in IN_PYTHON.items()}
REPORT = '<testsuite name="s"><testcase classname="Calc" name="adds">%s</testcase></testsuite>'


@pytest.fixture
def machine(tmp_path, monkeypatch, request):
    (found := tmp_path / "runners").mkdir()
    runners.link_runners(found)
    machine = Machine(tmp_path, monkeypatch, request)
    for program in found.iterdir():
        program.rename(machine.bin / program.name)
    return machine


def checked(machine, files, line):
    if "go.mod" in files:
        runners.link_go(machine.bin)
    write(machine.original, files)
    return machine.check(line, setup=False)


@pytest.mark.parametrize(
    ("files", "line", "tests", "printed"),
    [
        (runners.PYTHON, "PYTHONPATH=src make test", IN_PYTHON, "assert -1 == 3"),
        (runners.PYTHON, f"{PYTEST} -k double && {PYTEST} -k add", IN_PYTHON, "1 deselected"),
        (runners.PYTHON, f"{PYTEST} --junitxml=build/own.xml", IN_PYTHON, "assert -1 == 3"),
        (runners.PYTHON, f"{PYTEST} -p no:junitxml", None, "assert -1 == 3"),
        (runners.PYTHON | {"pytest.ini": OWN_REPORT}, f"{PYTEST} || ! ls own.xml", IN_PYTHON, "own.xml"),
        (IN_PACKAGES, f"(cd a; {PYTEST}); (cd b; {PYTEST})", OF_PACKAGES, "assert -1 == 3"),
        (runners.UNITTEST, "PYTHONPATH=src python3 -m unittest", IN_UNITTEST, "-1 != 3"),
        (runners.NODE, "npm test", IN_NODE, "-1 == 3"),
        (runners.NODE, "node --test --test-reporter=tap calc.test.js", IN_NODE, "not ok 1 - adds"),
        (runners.NODE, "node calc.test.js", IN_NODE, "-1 == 3"),
        (runners.JEST, "NODE_OPTIONS=--no-warnings jest", IN_NODE, "1 failed, 1 passed"),
        (runners.VITEST, "npm test", IN_NODE, "-1 == 3"),
        pytest.param(runners.GO, "go test ./...", IN_GO, "wrong sum", marks=pytest.mark.soak),
    ],
    ids=[
        "pytest",
        "pytest twice",
        "own report",
        "no plugin",
        "report in its settings",
        "two packages",
        "unittest",
        "node",
        "node with a reporter",
        "node without --test",
        "jest",
        "vitest",
        "go",
    ],
)
def test_a_runner_reports_each_test(machine, files, line, tests, printed):
    ran = checked(machine, files, line)
    assert (ran.passed, ran.tests) == (False, tests), ran.output
    assert printed in ran.output
    assert ".okstra" not in ran.output


@pytest.mark.parametrize(
    ("files", "source", "line", "file"),
    [
        (runners.PYTHON, "calc.py", PYTEST, "tests/test_calc.py"),
        (runners.UNITTEST, "calc.py", "python3 -m unittest", "test_calc.py"),
        (runners.NODE, "calc.js", "node --test", "calc.test.js"),
        (runners.JEST, "calc.js", "jest", "calc.test.js"),
        pytest.param(runners.GO, "calc/calc.go", "go test ./...", "calc", marks=pytest.mark.soak),
    ],
    ids=["pytest", "unittest", "node", "jest", "go"],
)
def test_a_file_that_does_not_load_fails_as_a_whole(machine, files, source, line, file):
    ran = checked(machine, files | {source: "package calc\n"}, line)
    assert ran.tests == {file: "failed"}, ran.output


@each_sandbox_and_none
def test_what_a_test_starts_is_no_part_of_the_suite(machine, sandbox):
    inner = f"def test_it():\n    import os\n    assert os.system('{PYTEST} tests/test_calc.py')\n"
    write(machine.original, runners.PYTHON | {"test_outer.py": inner})
    ran = machine.run({"command": [*PYTEST.split(), "test_outer.py"], "sandbox": sandbox})
    assert (ran.passed, ran.tests) == (True, {"test_outer.py::test_it": "passed"}), ran.output


def test_the_projects_own_sitecustomize_still_loads(machine):
    write(machine.original, {"own/sitecustomize.py": "print('mine')"})
    assert machine.run({"command": ["python3", "-c", ""], "env": {"PYTHONPATH": "own"}}).output == "mine\n"


@pytest.mark.parametrize(
    ("junit", "script", "tests"),
    [
        ("out/*.xml", f"echo '{REPORT % '<failure/>'}' > out/a.xml", {"Calc::adds": "failed"}),
        (
            "out",
            f"echo '<testsuites>{REPORT % '<skipped/>'}</testsuites>' > out/a.xml",
            {"Calc::adds": "skipped"},
        ),
        ("out/planted.xml", "true", None),
        ("out/a.xml", "echo '<testsuite' > out/a.xml", None),
        ("out/a.xml", 'ln -s "$OUTSIDE" out/a.xml', None),
    ],
)
def test_a_gate_can_name_its_report(machine, junit, script, tests):
    write(machine.folder, {"outside.xml": REPORT % ""})
    write(machine.original, {"sub/out/planted.xml": REPORT % ""})
    gate = {
        "command": sh(script),
        "cwd": "sub",
        "junit": junit,
        "env": {"OUTSIDE": f"{machine.folder}/outside.xml"},
    }
    ran = machine.run(gate)
    assert (ran.passed, ran.tests) == (True, tests), ran.output


def test_a_withheld_value_is_masked_in_a_tests_name(machine):
    named = (
        "import pytest\n@pytest.mark.parametrize('v', [open('.env').read()[4:-1]])\ndef test_it(v): pass\n"
    )
    write(machine.original, {"test_it.py": named})
    commit(machine.original, {".env": "KEY=s3cr3t-value-123\n"})
    [name] = machine.check(PYTEST, setup=False).tests
    assert name.startswith("test_it.py::test_it[")
    assert "s3cr3t" not in name
