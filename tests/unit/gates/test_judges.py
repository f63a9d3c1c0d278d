import json
import tomllib

import pytest

from okstra_workers.gates.judges import judges_in
from okstra_workers.gates.manifests import with_old_settings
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
    "web/package.json": '{"scripts": {"test": "node t.js"}}',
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
        ("(cd a && sh v.sh) && (cd b && sh -o errexit v.sh > log)", "a/v.sh b/v.sh"),
        ("npm --prefix web test", "web/t.js"),
        ("python app.py | grep -q 3", ""),
        ('test "$(./app.py)" = 3 && ./app.py > out && diff out want', ""),
        (
            "ruff check app.py && node --check app.js",
            "",
        ),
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
        ("tests/test_wanted.py", None, None, "added"),
        ("app.py", "print(1)", ("1", "2"), None),
        ("app.py", "assert 1", ("1", "2"), "changed"),
        ("store/snapshot/calc.py", "1", ("1", "2"), None),
        ("config/before.js", "1", ("1", "2"), "changed"),
        ("config/other.js", "1", ("1", "2"), None),
    ],
)
def test_what_is_a_judge(path, old, edit, kind):
    new = old.replace(*edit) if old else ""
    line, tests = (
        "pytest tests/test_wanted.py calc.py && python app.py",
        ["calc.py::calc.add", "calc.py::ruff"],
    )
    files = {
        "jest.config.js": "setupFiles: ['<rootDir>/config/before.js'], roots: ['config/other']",
        path: old,
    }
    judges = judges_in([path], files.get, {path: new}.get, line, ".", tests)
    assert [name for name in ("changed", "added", "inline") if getattr(judges, name)] == [kind] * bool(kind)


def test_a_restored_manifest_keeps_its_new_dependencies():
    new = PYPROJECT.replace('"a"', '"b"')
    restored = with_old_settings(
        "pyproject.toml", PYPROJECT, new.replace("80", "200") + "[tool.mypy]\nx = 1\n"
    )
    assert tomllib.loads(restored) == tomllib.loads(new)
    old, new = ({"dependencies": {name: "1"}, "scripts": {"test": name}} for name in "ab")
    restored = with_old_settings("package.json", json.dumps(old), json.dumps(new))
    assert json.loads(restored) == new | {"scripts": old["scripts"]}
