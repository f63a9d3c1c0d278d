"""The commented configuration that `init` writes."""

import json
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from okstra_workers.config.settings import Limits, ModelSettings
from okstra_workers.model.errors import InvalidInput
from okstra_workers.model.pins import Roles

_OPENING = """\
# The configuration of okstra-workers. Check it with `okstra-workers doctor`.
# Any setting can also come from the environment, as in OKSTRA_WORKERS_LIMITS__TIMEOUT_SECONDS.

# A fleet's server. Without it, each command brings its own server and worker.
# redis_url = "redis://127.0.0.1:6379/0"

# The worker does packets. The lead plans, synthesises and takes escalations (absent: the worker).
# The verifier judges the result (absent: the lead)."""

_NOTHING_FOUND = """\
# No logged-in CLI was found. While no model is named here, the first one that is logged in is used.
# [roles]
# worker = "fast"

# [models.fast]
# runtime = "claude"  # or "codex"
# model_id = "sonnet"
# effort = "low\""""

_CLOSING = """
# A model pays by its CLI's login. To pay by a key, add to the model's table:
# pass_env = ["ANTHROPIC_API_KEY"]

# Any program can be a model: it gets the prompt on stdin and prints its reply.
# [models.mine]
# runtime = "command"
# command = ["python3", "/opt/my_model.py"]

# The defaults.
[limits]"""


def configuration_text(models: Mapping[str, ModelSettings], roles: Roles) -> str:
    roles_table = ["[roles]", *_assignments(roles.model_dump(exclude_defaults=True))]
    lines = [_OPENING, *(roles_table if models else [_NOTHING_FOUND])]
    for name, model in models.items():
        lines += ["", f"[models.{_key(name)}]", *_assignments(model.model_dump(exclude_defaults=True))]
    lines += [_CLOSING, *(f"# {line}" for line in _assignments(Limits().model_dump(exclude_none=True)))]
    lines.append("# The budget is for jobs that set none, in USD at list price; inf lifts it.")
    return "\n".join(lines) + "\n"


def _assignments(table: Mapping[str, object]) -> Iterator[str]:
    return (f"{_key(key)} = {_value(value)}" for key, value in table.items())


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _value(name)


def _value(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(_assignments(value)) + " }"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return json.dumps(value, ensure_ascii=False)


def write_configuration(file: Path, text: str) -> None:
    """Whole or not at all, and private, since a password may be added to it."""
    target = Path(os.path.realpath(file))
    if os.path.exists(target) and not target.is_file():  # noqa: PTH110
        raise InvalidInput(f"{file} is not a regular file. Name another with --config.")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            draft = Path(folder, target.name)
            draft.touch(mode=0o600)
            draft.write_text(text, "utf-8")
            draft.replace(target)
    except OSError as error:
        raise InvalidInput(f"Cannot write {file}: {error.strerror}. Name another with --config.") from None
