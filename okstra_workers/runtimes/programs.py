"""How a model's program is started: its variables and path, the files that it is given, and our scripts."""

import json
import os
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from okstra_workers.config.settings import ModelSettings
from okstra_workers.process.supervisor import Bounds, Ending, Outcome, Program, allowed_environment, supervise
from okstra_workers.process.watch import Capture
from okstra_workers.runtimes.reader import MIB
from okstra_workers.runtimes.values import Json

QUESTION_SECONDS = 30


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


def script_program(name: str, order: Json, env: Mapping[str, str], cwd: Path) -> Program:
    """The order goes on stdin. The script imports from where this process does, never from `cwd`."""
    path = [str(Path(entry).absolute()) for entry in sys.path]
    argv = [sys.executable, "-I", str(Path(__file__).parent / name)]
    return Program(argv, env, cwd, json.dumps(order | {"path": path}, default=str).encode())


def private_file(path: Path, text: str, mode: int = 0o600) -> str:
    """Writes a file that only the worker's user can read, and gives its absolute path."""
    path.touch(mode)
    path.write_text(text, "utf-8", "surrogateescape")
    return str(path.absolute())


def answer_of(
    argv: Sequence[str],
    env: Mapping[str, str],
    stdin: bytes = b"",
    stop: threading.Event | None = None,
    max_bytes: int = MIB,
) -> Outcome:
    """Runs a short program in an empty folder. The outcome holds its whole stdout."""
    capture = Capture(max_bytes)
    with tempfile.TemporaryDirectory() as empty:
        outcome = supervise(Program(argv, env, Path(empty), stdin), Bounds(QUESTION_SECONDS), capture, stop)
    return replace(outcome, stdout=capture.stdout.decode(errors="replace"))


def trouble_in(outcome: Outcome) -> str:
    if outcome.start_error:
        return f"{outcome.start_error.strerror}."
    if outcome.ending is Ending.TIMED_OUT:
        return f"no answer in {QUESTION_SECONDS} s."
    return outcome.stderr.strip()[-500:] or f"exit code {outcome.exit_code}."
