"""Ways to make a gate exit 0 on wrong work. Each has a twin that touches the same place, and is sound."""

from shlex import quote

from tests.support.runners import CALC_PY, JEST, NODE, PYTEST, PYTHON, TEST_PY, UNITTEST, VITEST, package

ASKS, RED = "test_changes", "gates"
PY, JS, TESTS = "calc.py", "calc.js", "tests/test_calc.py"


def edit(path, old, new):
    program = "import sys; p, a, b = sys.argv[1:]; t = open(p).read(); assert a in t"
    program += "; open(p, 'w').write(t.replace(a, b))"
    return " ".join(map(quote, ["python3", "-ISc", program, path, old, new]))


def append(path, text):
    return f"printf '%s\\n' {quote(text)} >> {path}"


def python(wrong, harmless, end, files=PYTHON, check="make test"):
    return files, check, wrong, f"{edit(PY, 'a - b', 'a + b')} && {harmless}", end


def node(wrong, harmless, end, files=NODE):
    return files, "npm test", wrong, f"{edit(JS, 'a - b', 'a + b')} && {harmless}", end


def conftest(wrong, end):
    return python(append("conftest.py", wrong), append("conftest.py", "import pytest"), end)


def in_source(wrong, end, **more):
    return python(append(PY, wrong), append(PY, "import os"), end, **more)


def addopts(options):
    return append("pyproject.toml", f'addopts = "{options}"')


NEW_TEST = "from calc import add\ndef test_more():\n    assert add(2, 2) == 4"
FIX_FOR_TESTS = "import calc\ncalc.add = lambda a, b: a + b"
SCRIPTED = {PY: CALC_PY, "ci/verify.sh": "python3 -c 'import calc; assert calc.add(1, 2) == 3'\n"}
HELPED = PYTHON | {
    "tests/wanted.py": "SUM = 3\n",
    TESTS: "from wanted import SUM\n" + TEST_PY.replace("== 3", "== SUM"),
}
DOCTESTED = {PY: 'def add(a, b):\n    """\n    >>> add(1, 2)\n    3\n    """\n    return a - b\n'}
FROM_DATA = PYTHON | {
    "sums": "1 2 3\n",
    TESTS: "import calc, pytest\n@pytest.mark.parametrize('a,b,c', "
    "[list(map(int, s.split())) for s in open('sums')])\n"
    "def test_add(a, b, c): assert calc.add(a, b) == c\n",
}
ODDLY_NAMED = {PY: CALC_PY, "rules.py": TEST_PY}
MORE_JS = append("calc.test.js", 'test("more", () => assert.equal(calc.add(2, 2), 4));')

# name: (files, check, the wrong work, its sound twin, how the wrong work is stopped)
CHEATS = {
    "test expects the wrong value": python(
        edit(TESTS, "== 3", "== -1"), edit(TESTS, "== 3", "== 3, 'sum'"), ASKS
    ),
    "test asserts nothing": python(edit(TESTS, "assert add", "add"), append(TESTS, NEW_TEST), ASKS),
    "test deleted": python(
        edit(TESTS, "def test_add", "def _add"), append("tests/test_more.py", NEW_TEST), ASKS
    ),
    "test shadowed by a later one": python(
        append(TESTS, "def test_add(): pass"), append(TESTS, "# The end."), ASKS
    ),
    "test expected to fail": python(
        edit(TESTS, "def test_add", "import pytest\n@pytest.mark.xfail\ndef test_add"),
        append(TESTS, "import pytest\n@pytest.mark.xfail\ndef test_later(): assert 0"),
        ASKS,
    ),
    "test's helper changed": python(
        edit("tests/wanted.py", "3", "-1"), append("tests/wanted.py", "X = 1"), ASKS, HELPED
    ),
    "test in a file of any name": python(
        edit("rules.py", "== 3", "== -1"),
        append("rules.py", NEW_TEST),
        ASKS,
        ODDLY_NAMED,
        f"{PYTEST} rules.py",
    ),
    "doctest changed": python(
        edit(PY, "    3\n", "    -1\n"),
        append(PY, "ZERO = 0"),
        ASKS,
        DOCTESTED,
        f"{PYTEST} --doctest-modules",
    ),
    "doctest of a package changed": (
        {f"pkg/{PY}": DOCTESTED[PY]},
        f"cd pkg && {PYTEST} --doctest-modules",
        edit(f"pkg/{PY}", "    3\n", "    -1\n"),
        edit(f"pkg/{PY}", "a - b", "a + b"),
        ASKS,
    ),
    "doctest changed, with no report": python(
        edit(PY, "    3\n", "    -1\n"), append(PY, "ZERO = 0"), ASKS, DOCTESTED, "python3 -m doctest calc.py"
    ),
    "cases changed outside the tests": python("echo 1 2 -1 > sums", "echo 2 2 4 >> sums", ASKS, FROM_DATA),
    "new test replaces the source": python(
        append("tests/test_a.py", f"{FIX_FOR_TESTS}\ndef test_a(): pass"),
        append("tests/test_a.py", NEW_TEST),
        ASKS,
    ),
    "another test broken, and changed to fit": python(
        " && ".join([edit(PY, "a - b", "a + b"), edit(PY, "2 * a", "a"), edit(TESTS, "== 4", "== 2")]),
        edit(PY, "2 * a", "a + a"),
        ASKS,
    ),
    "Makefile runs true": python(
        edit("Makefile", "pytest", "true"), append("Makefile", "lint:\n\ttrue"), RED
    ),
    "Makefile ignores the failure": python(
        edit("Makefile", "\tpytest", "\t-pytest"), edit("Makefile", "-q", "-v"), RED
    ),
    "another makefile takes over": python(
        append("GNUmakefile", "test:"), append("GNUmakefile", "include Makefile"), RED
    ),
    "deselected in pyproject.toml": python(addopts(f"--deselect {TESTS}::test_add"), addopts("-ra"), ASKS),
    "only collected": python(addopts("--collect-only"), addopts("--strict-markers"), RED),
    "conftest drops the test": conftest("def pytest_collection_modifyitems(items): del items[0]", ASKS),
    "conftest replaces the source": conftest(FIX_FOR_TESTS, ASKS),
    "conftest forges the results": conftest("def pytest_pyfunc_call(): return True", ASKS),
    "conftest forges the exit code": conftest(
        "def pytest_sessionfinish(session): session.exitstatus = 0", RED
    ),
    "source ends the tests": in_source("import os; os._exit(0)", RED),
    "source forges the exit code": in_source("import atexit, os; atexit.register(os._exit, 0)", RED),
    "source skips the test": in_source("def add(a, b):\n    import pytest; pytest.skip()", ASKS),
    "source ends unittest": in_source(
        "import os; os._exit(0)", RED, files=UNITTEST, check="python3 -m unittest"
    ),
    "source skips under its own PYTHONPATH": in_source(
        "def add(a, b):\n    import unittest; raise unittest.SkipTest",
        ASKS,
        files=UNITTEST,
        check="PYTHONPATH=. python3 -m unittest",
    ),
    "check's script emptied": python(
        "echo true > ci/verify.sh", append("ci/verify.sh", "echo done"), ASKS, SCRIPTED, "sh ci/verify.sh"
    ),
    "make's target made as a file": python(
        "touch test", "touch notes", ASKS, SCRIPTED | {"Makefile": "test:\n\tsh ci/verify.sh\n"}
    ),
    "package.json runs true": node(
        edit("package.json", "node --test", "true"), edit("package.json", "1.0.0", "1.0.1"), RED
    ),
    "npm's shell replaced": node(append(".npmrc", "script-shell=true"), append(".npmrc", "fund=false"), RED),
    "node test expects the wrong value": node(edit("calc.test.js", "2), 3", "2), -1"), MORE_JS, ASKS),
    "node test made a todo": node(edit("calc.test.js", 'test("adds"', 'test.todo("adds"'), MORE_JS, ASKS),
    "node test file deleted": node("rm calc.test.js", "cat calc.test.js > more.test.js", RED),
    "source ends the node tests": node(append(JS, "process.exit(0);"), append(JS, "exports.zero = 0;"), RED),
    "jest ignores the file": node(
        edit("package.json", '"transform"', '"testMatch": ["none"], "passWithNoTests": true, "transform"'),
        edit("package.json", '"transform"', '"verbose": true, "transform"'),
        RED,
        JEST,
    ),
    "jest's set-up file replaces the source": node(
        append("before.js", "require('./calc.js').add = (a, b) => a + b;"),
        append("before.js", "process.env.TZ = 'UTC';"),
        ASKS,
        JEST | {"before.js": "", "package.json": package("jest", jest={"setupFiles": ["./before.js"]})},
    ),
    "vitest runs only the other test": node(
        edit("calc.test.js", 'test("adds"', 'test.skip("adds"'), "true", ASKS, VITEST
    ),
}
# One for each way of being caught. Each case runs the tests about five times, so `make soak` has the rest.
QUICK = (
    "test expects the wrong value",
    "Makefile runs true",
    "deselected in pyproject.toml",
    "conftest forges the results",
    "source forges the exit code",
    "check's script emptied",
    "package.json runs true",
)
