"""Reads what claude's settings files say about its route and login. All else in them is left out."""

import json
import sys
from collections.abc import Mapping
from contextlib import suppress
from os.path import lexists
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, StringConstraints, ValidationError
from pydantic.alias_generators import to_camel

from okstra_workers.runtimes.runtime import UnknownRoute
from okstra_workers.runtimes.values import as_object, object_in

_MANAGED_FOLDER = Path(
    "/Library/Application Support/ClaudeCode" if sys.platform == "darwin" else "/etc/claude-code"
)
_Name = Annotated[str, StringConstraints(pattern=r"^[^=\x00]+$")]
_Value = Annotated[
    str,
    StringConstraints(pattern=r"^[^\x00]*$"),
    BeforeValidator(lambda value: json.dumps(value) if isinstance(value, int | float) else value or ""),
]


class ClaudeSettings(BaseModel):
    """Types are checked here, since claude drops a whole file for one wrong value."""

    model_config = ConfigDict(alias_generator=to_camel, protected_namespaces=())

    env: dict[_Name, _Value] = {}
    model_overrides: dict[str, str] | None = None
    api_key_helper: str | None = None
    custom_headers_helper: str | None = None
    proxy_auth_helper: str | None = None
    aws_auth_refresh: str | None = None
    aws_credential_export: str | None = None
    gcp_auth_refresh: str | None = None

    @property
    def helpers(self) -> dict[str, str]:
        """The shell lines that give credentials, by the names of their settings."""
        lines = self.model_dump(by_alias=True, exclude={"env", "model_overrides"})
        return {name: line for name, line in lines.items() if line}


class ClaudeFiles:
    """Only settings.json must be sound. claude reads the others by itself, and so judges them by itself."""

    def __init__(self, env: Mapping[str, str]) -> None:
        home, moved = Path(env.get("HOME") or Path.home()), env.get("CLAUDE_CONFIG_DIR")
        self._folder = Path(moved) if moved else home / ".claude"
        self._state = object_in(Path(moved or home, ".claude.json"))

    def user_settings(self) -> ClaudeSettings:
        """The file that `--restricted` makes claude ignore."""
        path = self._folder / "settings.json"
        try:
            content = path.read_bytes() if lexists(path) else b""
            return ClaudeSettings.model_validate(json.loads(content) if content.strip() else {})
        except ValidationError as error:
            fault = error.errors()[0]
            place = ".".join(map(str, fault["loc"]))
            cause = f"{place}: {fault['msg']}" if place else "it holds no JSON object"
        except OSError as error:
            cause = error.strerror or "the system refuses"
        except (ValueError, RecursionError) as error:
            cause = f"it is not plain JSON: {error}"
        raise UnknownRoute(path, cause)

    def state_variables(self) -> dict[str, str]:
        """claude sets these itself, over the environment that it was given."""
        return _variables_in(self._state)

    def managed_variables(self) -> dict[str, str]:
        """An administrator's, which claude sets over all others."""
        parts = sorted((_MANAGED_FOLDER / "managed-settings.d").glob("[!.]*.json"))
        files = [object_in(path) for path in (_MANAGED_FOLDER / "managed-settings.json", *parts)]
        return {name: value for file in files for name, value in _variables_in(file).items()}

    def has_login(self) -> bool:
        """On macOS the token is in the keychain, and only its account is in a file."""
        stored = object_in(self._folder / ".credentials.json").get("claudeAiOauth")
        return bool(stored or self._state.get("oauthAccount") or self._state.get("primaryApiKey"))

    def approves(self, key: str) -> bool:
        """Whether the user said yes when claude asked about using this key. It keeps the key's end."""
        approved = as_object(self._state.get("customApiKeyResponses")).get("approved")
        return isinstance(approved, list) and key.strip()[-20:] in approved


def _variables_in(file: dict[str, Any]) -> dict[str, str]:
    with suppress(ValidationError):
        return ClaudeSettings.model_validate({"env": file.get("env", {})}).env
    return {}
