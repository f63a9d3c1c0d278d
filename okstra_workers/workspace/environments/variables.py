"""A bench has a HOME of its own. This gives its commands what they still need of the worker's."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from okstra_workers.config.settings import Gate
from okstra_workers.process.supervisor import allowed_environment
from okstra_workers.process.toolchains import manager_variables, toolchain_paths

_CERTIFICATES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE")
# Elsewhere these tools name an environment after a hash of its project's path, which a copy would not find.
IN_PROJECT = {
    "POETRY_VIRTUALENVS_IN_PROJECT": "true",
    "PIPENV_VENV_IN_PROJECT": "1",
    "HATCH_ENV_TYPE_VIRTUAL_PATH": ".venv",
}


def workers_variables() -> dict[str, str]:
    env = {name: value for name, value in allowed_environment((), {}).items() if not name.startswith("XDG_")}
    return env | manager_variables()


def named_variables(gate: Gate) -> dict[str, str]:
    chosen = allowed_environment(gate.pass_env, gate.env)
    return {name: chosen[name] for name in (*gate.pass_env, *gate.env) if name in chosen}


def readable_paths(gate: Gate, env: Mapping[str, str], also: Sequence[Path] = ()) -> list[Path]:
    """Toolchains, and the absolute paths that a configured gate names."""
    values = [env.get(name, "") for name in (*_CERTIFICATES, *gate.env, *gate.pass_env)]
    words = [*gate.setup, *gate.command, *values]
    named = [Path(part) for word in words for part in re.split("[=:]", word) if re.match("/[^/]", part)]
    programs = [*gate.setup[:1], *gate.command[:1]]
    return toolchain_paths(programs, env["PATH"], [*named, *also, Path.home() / ".local/lib"])
