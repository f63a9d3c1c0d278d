"""Which of a patch's files are a gate's judges: its tests, their settings, and the scripts it runs. Pure.

Taking too much for a judge costs one more run of the gate, and at worst a question.
"""

import json
import posixpath
import re
import tomllib
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from fnmatch import translate
from typing import Any

from okstra_workers.gates.comparing import file_of
from okstra_workers.gates.scripts import Read, scripts_of
from okstra_workers.rules.audit import test_files

_SETTINGS = """
    .* [Mm]akefile GNUmakefile *.mk [Jj]ustfile Taskfile.y*ml Rakefile CMakeLists.txt CTest* meson.build
    pyproject.toml setup.cfg tox.ini tox.toml pytest.ini pytest.toml noxfile.py conftest.py mypy.ini ruff.toml
    pylintrc pyrightconfig.json hatch.toml sitecustomize.py usercustomize.py *.pth entry_points.txt
    package.json tsconfig*.json jsconfig.json biome.json* deno.json* bunfig.toml karma.conf.* setupTests.*
    jest[.-]* vitest[.-]* vite.config.* babel.config.* eslint.config.* playwright.config.* ava.config.*
    Cargo.toml clippy.toml pom.xml *.gradle *.gradle.kts phpunit.xml*
"""
_IS_SETTING = re.compile("|".join(map(translate, _SETTINGS.split())))
_IS_SUPPORT = re.compile(
    r"(^|/)(_*(fixtures?|golden|goldens|snapshots?|mocks?|expected|e2e|testing|test[-_]\w+|\w+[-_]tests)_*)/"
    r"|(^|/)(expected|golden|test[-_]?(util|helper|support|lib|case|data))[^/]*$|\.(snap|golden|expected|ambr)$"
)
# The parts of a manifest that describe the product, and so cannot be what a gate is run with.
_OF_THE_PRODUCT = {
    "package.json": """name version description keywords license author type main module types exports
        imports bin files engines dependencies devDependencies peerDependencies optionalDependencies""",
    "pyproject.toml": """project dependency-groups build-system tool.setuptools tool.poetry.version
        tool.poetry.dependencies tool.poetry.group tool.poetry.scripts tool.hatch.build tool.uv""",
    "Cargo.toml": "package dependencies dev-dependencies build-dependencies workspace.dependencies",
}
# Tests within a source file: doctests, and the module that ends a file of Rust or Vitest.
_INLINE = re.compile(
    r"""^[ \t]*>>> .*(?:\n(?![ \t]*(?:$|"{3}|'{3}|>>> )).*)*"""
    r"""|(?:#\[cfg\(test\)\]|import\.meta\.vitest)(?s:.*)""",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Judges:
    """The paths of those that a patch touches."""

    changed: list[str] = field(default_factory=list)
    """Or deleted."""
    added: list[str] = field(default_factory=list)
    inline: list[str] = field(default_factory=list)
    """Source files in which an existing test was changed. These cannot be restored."""
    replaces_tests: bool = False
    """Whether a file of tests is among those changed, and not only settings."""
    only_adds_tests: bool = False

    @property
    def paths(self) -> set[str]:
        return {*self.changed, *self.added}


def judges_in(
    paths: Collection[str], old: Read, new: Read, line: str, cwd: str, tests: Collection[str]
) -> Judges:
    """`line` is the gate's command, and `tests` are those that it knew before the patch."""
    scripts, holders = scripts_of(line, cwd, old), _holders(paths, tests, old)
    # A new file that the command names is what the job asks for.
    named = {posixpath.normpath(f"{cwd}/{word}") for word in re.findall(r"[\w/.@+-]*[./][\w/.@+-]*", line)}
    asked = {path for path in named.intersection(paths) if old(path) is None}
    settings = {path for path in paths if path in scripts or _is_setting(path, old(path), new(path))} - asked
    own = ({*test_files(paths), *filter(_IS_SUPPORT.search, paths)} | holders) - asked
    changed = sorted(path for path in settings | own if old(path) is not None)
    reported = set(map(file_of, tests))
    inline = [
        path
        for path in sorted(set(paths) - settings - own)
        if (path in reported or path.endswith(".rs")) and _inline_tests(old(path)) - _inline_tests(new(path))
    ]
    only_grew = all(path in holders and not _lines(old(path)) - _lines(new(path)) for path in changed)
    return Judges(
        changed=changed,
        added=sorted((settings | own).difference(changed)),
        inline=inline,
        replaces_tests=bool(inline or own.intersection(changed)),
        only_adds_tests=only_grew and not settings,
    )


def _holders(paths: Collection[str], tests: Collection[str], old: Read) -> set[str]:
    """The files that hold tests, whatever their names. Doctests and lint are reported on source files."""
    names: dict[str, set[str]] = {path: set() for path in paths}
    for test in tests:
        if file_of(test) in names:
            names[file_of(test)].add(test.partition("[")[0].rpartition("::")[2])

    def holds_tests(path: str) -> bool:
        text = old(path) or ""
        if path.endswith(".py"):
            return not names[path].isdisjoint(re.findall(r"\bdef (\w+)\(", text))
        return bool(names[path]) and not _INLINE.search(text)

    return set(filter(holds_tests, paths))


def _is_setting(path: str, old: str | None, new: str | None) -> bool:
    name = path.rpartition("/")[2]
    if name not in _OF_THE_PRODUCT or "pytest11" in (new or ""):
        return bool(_IS_SETTING.match(name))
    try:
        parse = json.loads if name.endswith(".json") else tomllib.loads
        before, after = (parse(text.lstrip("\ufeff")) if text else {} for text in (old, new))
        skipped = set(_OF_THE_PRODUCT[name].split())
        return _leaves(before, skipped) != _leaves(after, skipped)
    except (ValueError, RecursionError):
        return True


def _leaves(value: Any, skipped: set[str], place: str = "") -> Mapping[str, Any]:
    if not isinstance(value, dict):
        return {place: value}
    inner = ((f"{place}.{key}".lstrip("."), item) for key, item in value.items())
    return {
        leaf: found
        for name, item in inner
        if name not in skipped
        for leaf, found in _leaves(item, skipped, name).items()
    }


def _lines(text: str | None) -> Counter[str]:
    return Counter(filter(None, map(str.strip, (text or "").splitlines())))


def _inline_tests(text: str | None) -> Counter[str]:
    found = Counter[str]()
    for test in _INLINE.findall(text or ""):
        found += Counter([" ".join(test.split())]) if test.lstrip().startswith(">>>") else _lines(test)
    return found
