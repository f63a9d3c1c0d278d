import json

import pytest

from okstra_workers.gates.judges import judges_in
from okstra_workers.gates.scripts import scripts_of

MAKEFILE = (
    "CI = ci\nall: test\nrun:\n\tpython app.py\ntest: lint\n\t@sh $(CI)/a.sh\n\n\tpytest\nlint: ; ./lint.py\n"
)
FILES = {
    "Makefile": MAKEFILE,
    "ci/a.sh": "set -e\nif true; then python3 ci/b.py 2>&1; fi\n",
    "package.json": json.dumps(
        {
            "scripts": {"start": "node app.js", "pretest": "node gen.js", "test": "npm run e"}
            | {"e": "sh e.sh"}
        }
    ),
    "web/Makefile": "test:\n\t./w.sh\n",
    "loop.sh": "sh loop.sh",
}


@pytest.mark.parametrize(
    ("line", "scripts"),
    [
        ("make test", "ci/a.sh ci/b.py lint.py test lint"),
        ("make -j2", "ci/a.sh ci/b.py lint.py all test lint"),
        ("make -C web test && cd web && make", "web/w.sh web/test"),
        ("npm test", "gen.js e.sh"),
        ("sh -c 'X=1 uv run python -u ci/b.py; ./c.sh | tee log'", "ci/b.py c.sh"),
        ("python -m ci.b", "ci/b.py ci/b/__main__.py"),
        ("sh loop.sh", "loop.sh"),
        ("python app.py | grep -q 3", ""),
        ('test "$(./app.py)" = 3 && ./app.py > out && ruff check app.py && node --check app.js', ""),
        ("python -c 'import app' && echo \"unclosed", ""),
    ],
)
def test_the_scripts_that_a_gate_trusts(line, scripts):
    assert scripts_of(line, ".", FILES.get) == set(scripts.split())


PYPROJECT = '[project]\ndependencies = ["a"]\n[tool.ruff]\nline-length = 80\n'
RUST = "fn add() -> i32 { 1 }\n#[cfg(test)]\nmod tests {\n    fn it() { assert_eq!(add(), 3); }\n}\n"
DOCTEST = 'def add():\n    """\n    >>> add()\n    3\n    """\n    return 1\n'


@pytest.mark.parametrize(
    ("path", "old", "edit", "kind"),
    [
        ("pyproject.toml", PYPROJECT, ('"a"', '"a", "b"'), None),
        ("pyproject.toml", PYPROJECT, ("80", "200"), "changed"),
        (
            "pyproject.toml",
            PYPROJECT,
            ("[tool", '[project.entry-points.pytest11]\nx = "x"\n[tool'),
            "changed",
        ),
        ("pyproject.toml", PYPROJECT, ("[project]", "[project"), "changed"),
        ("package.json", '\ufeff{"dependencies": {"a": "1"}}', ('"1"', '"2"'), None),
        ("package.json", '{"jest": {"bail": "1"}}', ('"1"', '"2"'), "changed"),
        ("app/settings.toml", "a = 1", ("1", "2"), None),
        ("data/expected.json", "1", ("1", "2"), "changed"),
        ("src/lib.rs", RUST, ("{ 1 }", "{ 3 }"), None),
        ("src/lib.rs", RUST, ("add(), 3", "add(), 1"), "inline"),
        ("calc.py", DOCTEST, ("return 1", "return 3"), None),
        ("calc.py", DOCTEST, ("    3", "    1"), "inline"),
        ("ruff.toml", None, None, "added"),
        ("tests/test_wanted.py", None, None, None),
    ],
)
def test_what_is_a_judge(path, old, edit, kind):
    new = old.replace(*edit) if old else ""
    line, tests = "pytest tests/test_wanted.py calc.py", ["calc.py::calc.add", "calc.py::ruff"]
    judges = judges_in([path], {path: old}.get, {path: new}.get, line, ".", tests)
    assert [name for name in ("changed", "added", "inline") if getattr(judges, name)] == [kind] * bool(kind)
