"""What a set-up depended on, and so for which files its result holds."""

import hashlib
import posixpath
import re
from collections.abc import Collection, Iterable
from fnmatch import translate
from pathlib import Path

from okstra_workers.model.base import Document
from okstra_workers.workspace.shelf import key_of
from okstra_workers.workspace.trees import folders_above

_MANIFESTS = """
    *.lock *.lockb *-lock.* *.lockfile .tool-versions .*-version .nvmrc mise.toml
    pyproject.toml setup.py setup.cfg *requirements*.txt *requirements*.in constraints*.txt
    Pipfile uv.toml tox.ini environment.y*ml pixi.toml MANIFEST.in
    package.json npm-shrinkwrap.json pnpm-workspace.yaml .npmrc .yarnrc* deno.json*
    Cargo.toml rust-toolchain* go.mod go.sum go.work Gemfile *.gemspec composer.json
    pom.xml *.gradle *.gradle.kts *.csproj mix.exs Package.swift pubspec.yaml
    Makefile CMakeLists.txt meson.build
"""
_MANIFEST = re.compile("|".join(map(translate, _MANIFESTS.split())))


class Inputs(Document):
    """Beside the manifests, which are in the cache's key. Paths are relative to the checkout."""

    used: list[str] | None
    """Files that it read, named, changed or removed. None where that could not be seen: any may count."""
    made: list[str]
    """The outermost of the paths that it made."""

    def signature(self, checkout: Path, files: Collection[str]) -> str:
        """Checkouts with the same one can share the result."""
        if self.used is None:
            return _digest_of(checkout, files)
        taken = {*self.used, *self.made}
        read = [path for path in files if path in taken or not taken.isdisjoint(folders_above(path))]
        # A set-up that used src/a.c would have used a new src/b.c, and an install lists its packages.
        kinds = {_kind_of(path) for path in self.used if _kind_of(path)[1] and not is_manifest(path)}
        alike = [path for path in files if _kind_of(path) in kinds or path.endswith("/__init__.py")]
        return key_of(_digest_of(checkout, read), sorted(alike))


def is_manifest(path: str) -> bool:
    folder, _, name = path.rpartition("/")
    return bool(_MANIFEST.match(name)) or (
        folder.rpartition("/")[2] == "requirements" and name.endswith(".txt")
    )


def manifests_digest(checkout: Path, files: Collection[str]) -> str:
    return _digest_of(checkout, filter(is_manifest, files))


def _digest_of(checkout: Path, paths: Iterable[str]) -> str:
    return key_of([(path, _fingerprint(checkout / path)) for path in sorted(paths)])


def _fingerprint(path: Path) -> str:
    if path.is_symlink():
        return f"link {path.readlink()}"
    with path.open("rb") as file:
        return f"{path.stat().st_mode:o} {hashlib.file_digest(file, 'sha256').hexdigest()}"


def _kind_of(path: str) -> tuple[str, str]:
    return posixpath.dirname(path), posixpath.splitext(path)[1]
