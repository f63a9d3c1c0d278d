"""What a set-up depended on, and so which patches make its result stale."""

import hashlib
import posixpath
import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from okstra_workers.config.settings import Gate
from okstra_workers.model.base import Document

_MANIFESTS = (
    *("*.lock", "*.lockb", "*-lock.*", "*.lockfile", ".tool-versions", ".*-version", ".nvmrc", "mise.toml"),
    *(
        "pyproject.toml",
        "setup.py",
        "setup.cfg",
        "*requirements*.txt",
        "*requirements*.in",
        "constraints*.txt",
    ),
    *("Pipfile", "uv.toml", "tox.ini", "environment.y*ml", "pixi.toml", "MANIFEST.in"),
    *("package.json", "npm-shrinkwrap.json", "pnpm-workspace.yaml", ".npmrc", ".yarnrc*", "deno.json*"),
    *(
        "Cargo.toml",
        "rust-toolchain*",
        "go.mod",
        "go.sum",
        "go.work",
        "Gemfile",
        "*.gemspec",
        "composer.json",
    ),
    *("pom.xml", "*.gradle", "*.gradle.kts", "*.csproj", "mix.exs", "Package.swift", "pubspec.yaml"),
    *("Makefile", "CMakeLists.txt", "meson.build"),
)
ABSENT = "absent"


class Inputs(Document):
    """Paths are relative to the checkout."""

    patched: dict[str, str]
    """The fingerprints of the patched paths that the set-up ran on."""
    used: list[str]
    """Files that it read, copied, changed or removed."""
    unused: list[str]
    made: list[str]
    """The outermost of the paths that it made."""
    removed: list[str]
    saw_reads: bool
    """False on a disk that keeps no access times."""
    hosts: list[str]
    """Those that it reached, each as `host:port`."""

    def hold_for(self, gate: Gate, patched: Mapping[str, str]) -> bool:
        paths = {*patched, *self.patched}
        differing = {path for path in paths if patched.get(path) != self.patched.get(path)}
        if not self.saw_reads and differing & self.patched.keys():
            return False  # Another run's patch may have shaped the result.
        absent = {path for path, fingerprint in self.patched.items() if fingerprint == ABSENT}
        return not differing & absent and not self.depend_on(gate, differing)

    def depend_on(self, gate: Gate, paths: Iterable[str]) -> bool:
        used, unused, named = set(self.used), set(self.unused), _named_by(gate)
        kinds = {_kind_of(path) for path in used}
        return any(
            path in used
            or _is_manifest(path)
            or any(_overlap(path, other) for other in (*named, *self.made))
            or (path not in unused and (_kind_of(path) in kinds or path.endswith("/__init__.py")))
            for path in paths
        )


def fingerprints(checkout: Path, paths: Iterable[str]) -> dict[str, str]:
    return {path: _fingerprint(checkout / path) for path in paths}


def _fingerprint(path: Path) -> str:
    if path.is_symlink():
        return f"link {str(path.readlink())!a}"
    if not path.is_file():
        return ABSENT
    with path.open("rb") as file:
        return f"{path.stat().st_mode:o} {hashlib.file_digest(file, 'sha256').hexdigest()}"


def _kind_of(path: str) -> tuple[str, str]:
    """A set-up that used src/a.c would have used a new src/b.c."""
    return posixpath.dirname(path), posixpath.splitext(path)[1]


def _is_manifest(path: str) -> bool:
    return any(fnmatchcase(posixpath.basename(path), pattern) for pattern in _MANIFESTS)


def _named_by(gate: Gate) -> set[str]:
    words = {part for word in gate.setup for part in re.split(r"""[\s=;&|<>()'"]+""", word)} | {*gate.setup}
    return {posixpath.normpath(posixpath.join(gate.cwd, word)) for word in words if word.strip("./")}


def _overlap(one: str, other: str) -> bool:
    return PurePosixPath(one).is_relative_to(other) or PurePosixPath(other).is_relative_to(one)
