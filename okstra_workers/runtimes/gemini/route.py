"""The gateway that gemini uses in the user's terminal, which a call's private home would hide."""

import os
import re
from os.path import lexists
from pathlib import Path

from okstra_workers.config.masking import learn_variables
from okstra_workers.config.settings import ModelSettings
from okstra_workers.runtimes.programs import named_variables
from okstra_workers.runtimes.runtime import UnknownRoute, host_of

BASE_URL = "GOOGLE_GEMINI_BASE_URL"
_CARRIED = (
    BASE_URL,
    "GEMINI_CLI_CUSTOM_HEADERS",
    "GEMINI_API_KEY_AUTH_MECHANISM",
    "GOOGLE_GENAI_API_VERSION",
)
_ASSIGNMENT = re.compile(
    r"""^\s*(?:export\s+)?(\w+)(?:\s*=|:\s)[ \t]*(?:(["'`])(.*?)\2|([^#\n]*))""", re.MULTILINE | re.DOTALL
)


def route_variables(model: ModelSettings) -> dict[str, str]:
    """What a call gets beyond the model's own variables. Raises `UnknownRoute`, unless those name a host."""
    own = named_variables(model)
    try:
        terminal = _env_file() | dict(os.environ)
    except UnknownRoute:
        if BASE_URL not in own:
            raise
        terminal = dict(os.environ)
    if BASE_URL in own and host_of(own[BASE_URL]) != host_of(terminal.get(BASE_URL, "")):
        return {}  # The user's headers are not for that other host.
    carried = {name: terminal[name] for name in _CARRIED if name in terminal and name not in own}
    learn_variables(carried)
    return carried


def _env_file() -> dict[str, str]:
    """gemini loads the first that exists."""
    home = Path(os.environ.get("GEMINI_CLI_HOME") or Path.home())
    path = next((path for path in (home / ".gemini/.env", home / ".env") if lexists(path)), None)
    if path is None or path.is_dir():  # A virtual environment is often called .env.
        return {}
    try:
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise UnknownRoute(path, error.strerror) from None
    return {name: quoted or plain.strip() for name, _, quoted, plain in _ASSIGNMENT.findall(text)}
