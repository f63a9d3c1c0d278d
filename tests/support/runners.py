"""Real test runners, and a small project for each, in which `add` subtracts and so one test of two fails."""

import json
import shutil
import sys
from pathlib import Path

from tests.support.fleet import ROOT

PYTEST = "pytest -q --disable-plugin-autoload"
CALC_PY = "def add(a, b):\n    return a - b\n\n\ndef double(a):\n    return 2 * a\n"
TEST_PY = """from calc import add, double


def test_add():
    assert add(1, 2) == 3


def test_double():
    assert double(2) == 4
"""
PYTHON = {
    "calc.py": CALC_PY,
    "tests/test_calc.py": TEST_PY,
    "Makefile": f"test:\n\t{PYTEST}\n",
    "pyproject.toml": '[tool.pytest.ini_options]\npythonpath = ["."]\n',
    ".gitignore": "build/\n*.local\n",
}
UNITTEST = {
    "calc.py": CALC_PY,
    "test_calc.py": """import unittest
from calc import add, double


class Calc(unittest.TestCase):
    def test_add(self):
        self.assertEqual(add(1, 2), 3)

    def test_double(self):
        self.assertEqual(double(2), 4)
""",
}
CALC_JS = "exports.add = (a, b) => a - b;\nexports.double = (a) => 2 * a;\n"
CASES_JS = """const assert = require("assert");
const calc = require("./calc.js");
describe("calc", () => {
  test("adds", () => assert.equal(calc.add(1, 2), 3));
  test("doubles", () => assert.equal(calc.double(2), 4));
});
"""
TEST_JS = 'const { describe, test } = require("node:test");\n' + CASES_JS


def package(script, **more):
    return json.dumps({"name": "calc", "version": "1.0.0", "scripts": {"test": script}, **more})


NODE = {"calc.js": CALC_JS, "calc.test.js": TEST_JS, "package.json": package("node --test")}
JEST = {"calc.js": CALC_JS, "calc.test.js": CASES_JS, "package.json": package("jest", jest={"transform": {}})}
VITEST = {"calc.js": CALC_JS, "calc.test.js": CASES_JS, "package.json": package("vitest run --globals")}
GO = {
    "go.mod": "module calc\n\ngo 1.21\n",
    "calc/calc.go": "package calc\n\nfunc Add(a, b int) int { return a - b }\n",
    "calc/calc_test.go": """package calc

import "testing"

func TestAdd(t *testing.T) {
	if Add(1, 2) != 3 {
		t.Fatal("wrong sum")
	}
}

func TestZero(t *testing.T) { t.Run("left", func(t *testing.T) {}) }
""",
}


def link_go(folder):
    go = ROOT / ".tools/go/bin/go"
    assert go.exists(), "go is missing: run `make soak`"
    (folder / "go").symlink_to(go)


def link_runners(folder):
    programs = {name: shutil.which(name) for name in ("make", "node", "npm")}
    programs |= {name: ROOT / ".tools/runners/node_modules/.bin" / name for name in ("jest", "vitest")}
    programs |= {"pytest": Path(sys.executable).with_name("pytest")}
    for name, program in programs.items():
        assert program and Path(program).exists(), f"{name} is missing: run `make tools`"
        (folder / name).symlink_to(program)
