"""How a model's program is started: the variables that it may see, its path, and our own scripts."""

import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path

from okstra_workers.config.settings import ModelSettings
from okstra_workers.process import Program, allowed_environment
from okstra_workers.runtimes.values import Json


def environment_of(model: ModelSettings, login_variables: tuple[str, ...] = ()) -> dict[str, str]:
    """The allow-list, the variables that hold or locate the CLI's login, then `pass_env` and `env`."""
    return allowed_environment((*login_variables, *model.pass_env), model.env)


def named_variables(model: ModelSettings) -> dict[str, str]:
    """Those of the model's `pass_env` and `env` alone."""
    return {name: os.environ[name] for name in model.pass_env if name in os.environ} | model.env


def anchored(program: str) -> str:
    """A relative path starts from the worker's folder, never from the checkout in which it will run."""
    if os.sep not in program:
        return program
    return str(Path(os.path.expanduser(program)).absolute())  # noqa: PTH111 - pathlib's raises for `~nobody`


def passing_warnings(name: str, model: ModelSettings) -> list[tuple[str, str]]:
    remedy = f"Set it where the worker runs, or remove it from models.{name}.pass_env."
    return [(f"{variable} is not set.", remedy) for variable in model.pass_env if variable not in os.environ]


def script_program(name: str, order: Json, env: Mapping[str, str], cwd: Path) -> Program:
    """The order goes on stdin. The script imports from where this process does, never from `cwd`."""
    path = [str(Path(entry).absolute()) for entry in sys.path]
    argv = [sys.executable, "-I", str(Path(__file__).parent / name)]
    return Program(argv, env, cwd, json.dumps(order | {"path": path}, default=str).encode())
