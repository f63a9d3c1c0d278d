"""What a sandbox must show for the worker's toolchains to work, wherever they are installed."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from os.path import isdir, isfile  # Unlike pathlib's, these never raise.
from pathlib import Path

# Version managers look under HOME unless a variable says where they are.
_MANAGERS = {
    "PYENV_ROOT": ".pyenv",
    "RBENV_ROOT": ".rbenv",
    "NVM_DIR": ".nvm",
    "VOLTA_HOME": ".volta",
    "RUSTUP_HOME": ".rustup",
    "ASDF_DATA_DIR": ".asdf",
    "MISE_DATA_DIR": ".local/share/mise",
    "SDKMAN_DIR": ".sdkman",
    "JAVA_HOME": None,
    "GOROOT": None,
}
_INSTALLS = (
    ".local/share/uv/python",
    ".local/share/uv/tools",
    ".local/share/pipx/venvs",
    ".local/pipx/venvs",
)
_OF_A_PREFIX = ("bin", "lib", "lib64", "libexec", "include", "pyvenv.cfg")
_NEVER_SHOWN = ("/proc", "/dev")
_TOO_WIDE = ("/", "/tmp", "/var", "/var/tmp", "/run", "/var/run", "/home")
_SYSTEM_PROGRAMS = ("/bin", "/sbin", "/usr/bin", "/usr/sbin")
_MAX_LINKS = 16


def manager_variables() -> dict[str, str]:
    usual = {name: str(Path.home() / folder) for name, folder in _MANAGERS.items() if folder}
    found = {name: os.environ.get(name) or usual.get(name, "") for name in _MANAGERS}
    return {name: folder for name, folder in found.items() if isdir(folder)}  # noqa: PTH112


def toolchain_paths(programs: Iterable[str], search_path: str, also: Iterable[Path] = ()) -> list[Path]:
    """The folders on PATH with their libraries, version managers, and all that `programs` lead to."""
    paths = [*also, *map(Path, manager_variables().values()), *(Path.home() / folder for folder in _INSTALLS)]
    for folder in search_path.split(os.pathsep):
        paths += _installation(Path(folder))
        paths += [path for link in _links_in(folder) for path in _needs_of(link)]
    for program in (*programs, "python3", "node"):
        in_checkout = os.sep in program and not program.startswith(os.sep)
        if not in_checkout and (found := shutil.which(program, path=search_path)):
            paths += _needs_of(Path(found))
    forms = (Path(form(path)) for path in paths for form in (os.path.normpath, os.path.realpath))
    return [path for path in dict.fromkeys(forms) if _may_show(path)]


def _links_in(folder: str) -> list[Path]:
    if folder not in _SYSTEM_PROGRAMS:
        with suppress(OSError), os.scandir(folder) as entries:
            return [Path(entry) for entry in entries if entry.is_symlink()]
    return []


def _may_show(path: Path) -> bool:
    if str(path) in _TOO_WIDE or any(map(path.is_relative_to, _NEVER_SHOWN)):
        return False
    return (isdir(path) or isfile(path)) and not Path.home().is_relative_to(path)  # noqa: PTH112, PTH113


def _installation(programs: Path) -> list[Path]:
    """A folder of programs, and the libraries beside it. Not their parent: ~/.cargo also holds a token."""
    if modules := [parent for parent in programs.parents if parent.name == "node_modules"]:
        return modules[-1:]
    if programs.name != "bin":
        return [programs]
    prefix = programs.parent
    if isdir(prefix / "conda-meta"):  # noqa: PTH112
        return [prefix]
    return [prefix / name for name in _OF_A_PREFIX]


def _needs_of(program: Path, depth: int = 0) -> Iterator[Path]:
    """The installations behind a program's links and its `#!` line."""
    if depth > _MAX_LINKS:
        return
    is_installed = program.parent.name == "bin" or "node_modules" in program.parts
    yield from _installation(program.parent) if is_installed else [program]
    with suppress(OSError):
        if program.is_symlink():
            yield from _needs_of(Path(os.path.normpath(program.parent / program.readlink())), depth + 1)
        elif interpreter := interpreter_of(program):
            yield from _needs_of(interpreter, depth + 1)


def interpreter_of(script: Path) -> Path | None:
    with script.open("rb") as file:
        found = re.match(rb"#! ?(/[^\s\0]+)", file.read(512))
    return Path(os.fsdecode(found[1])) if found else None
