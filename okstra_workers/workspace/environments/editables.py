"""The worker's own Python may hold an editable install of the project, which leads to the original."""

import json
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from okstra_workers.process.toolchains import interpreter_of
from okstra_workers.text import toml_tables

_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_DEPTHS = ("", "*/", "*/*/")


def shadowing_folders(checkout: Path, programs: Sequence[str], search_path: str) -> list[Path]:
    """Folders of the checkout, relative to it, that must come first in PYTHONPATH."""
    installs = {install for prefix in _prefixes(programs, search_path) for install in _editables(prefix)}
    if not installs:
        return []
    files = (file for depth in _DEPTHS for name in _PROJECT_FILES for file in checkout.glob(depth + name))
    projects = {(_name_in(file), file.parent) for file in files if _is_plain(file)}
    folders = {root / source for name, source in installs for known, root in projects if known == name}
    return sorted(folder.relative_to(checkout) for folder in folders)


def _is_plain(file: Path) -> bool:
    return file.is_file() and not file.is_symlink()


def _prefixes(programs: Sequence[str], search_path: str) -> set[Path]:
    prefixes = {Path.home() / ".local"}
    for program in (*programs, "python3", "python"):
        if found := shutil.which(program, path=search_path):
            with suppress(OSError):
                places = (Path(found), Path(os.path.realpath(found)), interpreter_of(Path(found)))
                prefixes |= {place.parent.parent for place in places if place}
    for shims in [Path(folder) for folder in search_path.split(os.pathsep) if folder.endswith("/shims")]:
        prefixes |= {*shims.parent.glob("versions/*")}
    return prefixes | ({Path("/usr/local")} if Path("/usr") in prefixes else set())


def _editables(prefix: Path) -> Iterator[tuple[str, Path]]:
    """Each one's name, and a folder of its project from which it imports."""
    for record in prefix.glob("lib/python*/*-packages/*.dist-info/direct_url.json"):
        with suppress(OSError, ValueError, LookupError, TypeError):
            origin = json.loads(record.read_text())
            if origin["dir_info"]["editable"]:
                project = Path(unquote(urlsplit(origin["url"]).path))
                name = _normal(record.parent.name.partition("-")[0])
                yield from ((name, source) for source in _sources(record.parent, project))


def _sources(record: Path, project: Path) -> list[Path]:
    listed = [line.partition(",")[0] for line in (record / "RECORD").read_text().splitlines()]
    texts = [(record.parent / name).read_text() for name in listed if name.endswith(".pth")]
    folders = [Path(line) for text in texts for line in text.splitlines()]
    sources = [folder.relative_to(project) for folder in folders if folder.is_relative_to(project)]
    return sources or [Path("src" if (project / "src").is_dir() else ".")]  # It has an import hook.


def _name_in(file: Path) -> str:
    with suppress(OSError, ValueError, LookupError, TypeError):
        text = file.read_text()
        if file.suffix == ".toml":
            tables = toml_tables(text)
            return _normal((tables.get("project") or tables["tool"]["poetry"])["name"])
        return _normal(re.findall(r"""\bname\s*=\s*["']?([\w.-]+)""", text)[0])
    return ""


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()
