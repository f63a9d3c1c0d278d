"""A gate has a HOME of its own. This gives it what it still needs of the worker's."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from okstra_workers.config.settings import Gate
from okstra_workers.process.supervisor import allowed_environment
from okstra_workers.process.toolchains import manager_variables, toolchain_paths

_CERTIFICATES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE")


def environment_of(gate: Gate, work: Path, tmp: Path) -> dict[str, str]:
    """`work` is the work folder as the command sees it."""
    env = {name: value for name, value in allowed_environment((), {}).items() if not name.startswith("XDG_")}
    env |= manager_variables() | {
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


def readable_paths(gate: Gate, env: Mapping[str, str]) -> list[Path]:
    """Toolchains, and the absolute paths that the gate's own definition names."""
    values = [env.get(name, "") for name in (*_CERTIFICATES, *gate.env, *gate.pass_env)]
    words = [*gate.setup, *gate.command, *values]
    named = [Path(part) for word in words for part in re.split("[=:]", word) if re.match("/[^/]", part)]
    return toolchain_paths(
        [*gate.setup[:1], *gate.command[:1]], env["PATH"], [*named, Path.home() / ".local/lib"]
    )


def uses(program: str, argv: Sequence[str]) -> bool:
    return any(re.search(rf"(^|[\s/]){program}(\s|$)", word) for word in argv)


def installs_outside(gate: Gate, outputs: Iterable[str]) -> bool:
    """pip with no environment of its own changes the worker's, where the next set-up undoes it."""
    return uses("pip3?", gate.setup) and not any(path.endswith("/pyvenv.cfg") for path in outputs)
