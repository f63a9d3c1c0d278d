"""A gate has a HOME of its own. This finds the toolchains that it still needs from the worker's."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from okstra_workers.contracts.settings import Gate
from okstra_workers.process import allowed_environment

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
_UV_PYTHONS = ".local/share/uv/python"
_INSTALLS = (
    ".local/lib",
    ".local/share/uv/tools",
    ".local/share/pipx/venvs",
    ".local/pipx/venvs",
    _UV_PYTHONS,
)
_OF_A_PREFIX = ("bin", "lib", "lib64", "libexec", "include", "ssl", "pyvenv.cfg")
_CERTIFICATES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE")
_NEVER_SHOWN = ("/proc", "/dev")
_TOO_WIDE = ("/", "/tmp", "/var", "/var/tmp", "/run", "/var/run", "/home")
_MAX_LINKS = 16


def environment_of(gate: Gate, work: Path, tmp: Path) -> dict[str, str]:
    """`work` is the work folder as the command sees it."""
    env = {name: value for name, value in allowed_environment((), {}).items() if not name.startswith("XDG_")}
    env |= _managers() | {
        "HOME": str(work / "home"),
        "TMPDIR": str(tmp),
        "GIT_CEILING_DIRECTORIES": str(work),
    }
    if gate.setup:
        env["PATH"] = f"{work}/home/.local/bin{os.pathsep}{env['PATH']}"
    elif (Path.home() / ".local/lib").is_dir():
        env["PYTHONUSERBASE"] = str(Path.home() / ".local")
    chosen = allowed_environment(gate.pass_env, gate.env)
    return env | {name: chosen[name] for name in (*gate.pass_env, *gate.env) if name in chosen}


def _managers() -> dict[str, str]:
    usual = {name: str(Path.home() / folder) for name, folder in _MANAGERS.items() if folder}
    found = {name: os.environ.get(name) or usual.get(name, "") for name in _MANAGERS}
    return {name: folder for name, folder in found.items() if os.path.isdir(folder)}  # noqa: PTH112


def readable_paths(gate: Gate, env: Mapping[str, str]) -> list[Path]:
    """Toolchains, and the absolute paths that the gate's own definition names."""
    paths = [Path.home() / folder for folder in _INSTALLS]
    values = [env.get(name, "") for name in (*_MANAGERS, *_CERTIFICATES, *gate.env, *gate.pass_env)]
    words = [*gate.setup, *gate.command, *values]
    paths += [Path(part) for word in words for part in re.split("[=:]", word) if re.match("/[^/]", part)]
    for folder in env["PATH"].split(os.pathsep):
        paths += _installation(Path(folder))
    for program in (*gate.setup[:1], *gate.command[:1], "python3", "node"):
        if (os.sep not in program or program.startswith(os.sep)) and (
            found := shutil.which(program, path=env["PATH"])
        ):
            paths += _needs_of(Path(found))
    return [path for path in dict.fromkeys(Path(os.path.normpath(path)) for path in paths) if _may_show(path)]


def _may_show(path: Path) -> bool:
    if str(path) in _TOO_WIDE or any(map(path.is_relative_to, _NEVER_SHOWN)):
        return False
    return (os.path.isdir(path) or os.path.isfile(path)) and not Path.home().is_relative_to(path)  # noqa: PTH112, PTH113


def _installation(programs: Path) -> list[Path]:
    """A folder of programs, and the libraries beside it. Not their parent: ~/.cargo also holds a token."""
    if modules := [parent for parent in programs.parents if parent.name == "node_modules"]:
        return modules[-1:]
    if programs.name != "bin":
        return [programs]
    prefix = programs.parent
    if os.path.isdir(prefix / "conda-meta"):  # noqa: PTH112 - pathlib's raises without permission
        return [prefix]
    return [prefix / name for name in _OF_A_PREFIX]


def _needs_of(program: Path, depth: int = 0) -> Iterator[Path]:
    """The installations behind a program's links and its `#!` line."""
    if depth > _MAX_LINKS:
        return
    yield from _installation(program.parent) if depth or program.parent.name == "bin" else [program]
    with suppress(OSError):
        if program.is_symlink():
            yield from _needs_of(Path(os.path.normpath(program.parent / program.readlink())), depth + 1)
        elif interpreter := interpreter_of(program):
            yield from _needs_of(interpreter, depth + 1)


def interpreter_of(script: Path) -> Path | None:
    with script.open("rb") as file:
        found = re.match(rb"#! ?(/[^\s\0]+)", file.read(512))
    return Path(os.fsdecode(found[1])) if found else None


def uses(program: str, argv: Sequence[str]) -> bool:
    return any(re.search(rf"(^|[\s/]){program}(\s|$)", word) for word in argv)
