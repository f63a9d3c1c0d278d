"""Where claude's requests go, and how they log in: as in the user's terminal, unless the model says."""

import json
import os
import re
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from os.path import lexists
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, StringConstraints, TypeAdapter, ValidationError
from pydantic.alias_generators import to_camel

from okstra_workers.config.masking import learn_variables
from okstra_workers.config.settings import ModelSettings
from okstra_workers.model.codes import ErrorClass
from okstra_workers.process.supervisor import Bounds, Program, allowed_environment, supervise
from okstra_workers.process.watch import Capture
from okstra_workers.runtimes.programs import QUESTION_SECONDS, environment_of, named_variables, trouble_in
from okstra_workers.runtimes.reader import MIB
from okstra_workers.runtimes.runtime import CannotCall, UnknownRoute, host_of, recipient
from okstra_workers.runtimes.values import Json, as_object, object_in

Variables = Mapping[str, str]

_MANAGED_FOLDER = Path(
    "/Library/Application Support/ClaudeCode" if sys.platform == "darwin" else "/etc/claude-code"
)
_Name = Annotated[str, StringConstraints(pattern=r"^[^=\x00]+$")]
_Value = Annotated[
    str,
    StringConstraints(pattern=r"^[^\x00]*$"),
    BeforeValidator(lambda value: json.dumps(value) if isinstance(value, int | float) else value or ""),
]

_OWN_HOST = "api.anthropic.com"
_BASE_URL = "ANTHROPIC_BASE_URL"
_API_KEY = "ANTHROPIC_API_KEY"
_KEYS = (_API_KEY, "ANTHROPIC_AUTH_TOKEN")
_HEADERS = "ANTHROPIC_CUSTOM_HEADERS"
_LOGIN_TOKEN = "CLAUDE_CODE_OAUTH_TOKEN"

# The kinds of variable, as patterns of whole names.
_NETWORK = (
    r"(?i:(?:CLAUDE_CODE_)?(?:HTTPS?|ALL|NO)_PROXY)|NODE_EXTRA_CA_CERTS|NODE_TLS_REJECT_UNAUTHORIZED"
    r"|SSL_CERT_(?:FILE|DIR)|CLAUDE_CODE_(?:CLIENT_(?:CERT|KEY\w*)|CERT_STORE|(?:ENABLE_)?PROXY_\w+)"
)
_LOGIN = (
    r"ANTHROPIC_(?:API_KEY|AUTH_TOKEN|CUSTOM_HEADERS|PROFILE|CONFIG_DIR|SCOPE|IDENTITY_TOKEN\w*"
    r"|(?:FEDERATION_RULE|ORGANIZATION|SERVICE_ACCOUNT|WORKSPACE)_ID)|CLAUDE_CODE_(?:OAUTH_TOKEN|\w+_HELPER_TTL_MS)"
)
_GATEWAY = (
    r"ANTHROPIC_(?:BASE_URL|CUSTOM_HEADERS|BETAS|\w*MODEL\w*)|API_TIMEOUT_MS|DISABLE_PROMPT_CACHING\w*"
    r"|CLAUDE_CODE_(?:USE_GATEWAY\w*|SKIP_\w+_AUTH|DISABLE_EXPERIMENTAL_BETAS|ATTRIBUTION_HEADER)"
)
_AWS = r"AWS_\w+|ANTHROPIC_(?:BEDROCK|AWS)_\w+|CLAUDE_CODE_(?:SKIP_)?AWS_\w+"
_GOOGLE = (
    r"ANTHROPIC_(?:VERTEX|GOOGLE_CLOUD)_\w+|CLOUD_ML_REGION|VERTEX_REGION_\w+|CLOUDSDK_\w+|GCLOUD_PROJECT"
    r"|GOOGLE_(?:APPLICATION_CREDENTIALS|CLOUD_\w+)|CLAUDE_CODE_(?:SKIP_)?GOOGLE_\w+"
)
_AZURE = r"ANTHROPIC_FOUNDRY_\w+|AZURE_(?:CLIENT|TENANT|AUTHORITY|FEDERATED|CONFIG|TOKEN)_\w+|IDENTITY_\w+"


@dataclass(frozen=True)
class _Cloud:
    name: str
    variables: str
    url_variable: str
    host: str


# By the variable that switches each on, in the order in which claude prefers them.
_CLOUDS = {
    f"CLAUDE_CODE_USE_{switch}": _Cloud(name, variables, f"ANTHROPIC_{url}_BASE_URL", host)
    for switch, name, variables, url, host in (
        ("BEDROCK", "Amazon Bedrock", _AWS, "BEDROCK", "bedrock-runtime.{aws}.amazonaws.com"),
        ("FOUNDRY", "Microsoft Foundry", _AZURE, "FOUNDRY", "{resource}.services.ai.azure.com"),
        ("ANTHROPIC_AWS", "AWS", _AWS, "AWS", "aws-external-anthropic.{aws}.api.aws"),
        ("ANTHROPIC_GOOGLE_CLOUD", "Google Cloud", _GOOGLE, "GOOGLE_CLOUD", "claude.googleapis.com"),
        ("MANTLE", "Amazon Bedrock", _AWS, "BEDROCK_MANTLE", "bedrock-mantle.{aws}.api.aws"),
        ("VERTEX", "Google Vertex AI", _GOOGLE, "VERTEX", "{vertex}"),
    )
}  # fmt: skip


class ClaudeSettings(BaseModel):
    """Those of its route and login. Types are checked, since claude drops a file for one wrong value."""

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
        self.state_variables = _variables_in(self._state)
        """claude sets these itself, over the environment that it was given."""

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


def _variables_in(file: Json) -> dict[str, str]:
    with suppress(ValidationError):
        return ClaudeSettings.model_validate({"env": file.get("env", {})}).env
    return {}


@dataclass(frozen=True)
class Route:
    variables: dict[str, str]
    """What a call gets beyond those that the model names."""
    settings: Json
    """For `--settings`. It may hold secrets."""
    headers_helper: str | None
    """A shell line that prints further headers. claude would not take it from `--settings`."""
    recipient: str
    payer: str | None
    """None where claude's own login pays."""


def route_of(model: ModelSettings) -> Route:
    """Raises `UnknownRoute`, unless the model itself says where its requests go."""
    own = named_variables(model)
    files = ClaudeFiles(environment_of(model, ("CLAUDE_CONFIG_DIR",)))
    try:
        user = files.user_settings()
    except UnknownRoute:
        if not (own.get(_BASE_URL) or _cloud_of(own)):
            raise
        user = ClaudeSettings()
    state = files.state_variables
    stored = state | user.env
    if _departs(own, {**os.environ, **stored}):  # The user's credentials are not for that other host.
        carried = _matching(_NETWORK, {**os.environ, **stored})
        settings: Json = {name: line for name, line in user.helpers.items() if name == "proxyAuthHelper"}
    else:
        carried, settings = _users_route(own, stored, user, files)
    if any(own.get(key) for key in (*_KEYS, _LOGIN_TOKEN)):
        carried = {name: value for name, value in carried.items() if name not in (*_KEYS, _LOGIN_TOKEN)}
        settings.pop("apiKeyHelper", None)
    carried = {name: value for name, value in carried.items() if name not in own}
    learn_variables({name: value for name, value in carried.items() if "MODEL" not in name})
    wanted = carried | own
    # claude would run a helper in the checkout, where `./key.sh` or `npx` finds a stranger's code.
    settings |= {name: f"cd || exit; {settings[name]}" for name in user.helpers if name in settings}
    overruled = (name for name in state if name in wanted or _is_route_variable(name))
    if pinned := {name: wanted.get(name, "") for name in overruled if wanted.get(name) != state[name]}:
        settings["env"] = pinned
    in_effect = wanted | files.managed_variables()
    headers_helper = settings.pop("customHeadersHelper", None)
    return Route(carried, settings, headers_helper, _recipient(in_effect), _payer(in_effect, settings))


def helpers_headers(line: str, env: Variables, stop: threading.Event) -> dict[str, str]:
    """Runs `Route.headers_helper`, and gives the variable that holds all custom headers."""
    output, helper = Capture(MIB), Program(["/bin/sh", "-c", line], env, Path("/"))
    answer = supervise(helper, Bounds(QUESTION_SECONDS), output, stop)
    try:
        headers = TypeAdapter(dict[str, str]).validate_json(output.stdout if answer.exit_code == 0 else "")
    except ValidationError:
        problem = "customHeadersHelper in claude's settings gave no JSON object of headers"
        raise CannotCall(ErrorClass.AUTH, f"{problem}: {trouble_in(answer)}") from None
    lines = [*env.get(_HEADERS, "").splitlines(), *(f"{name}: {value}" for name, value in headers.items())]
    learn_variables(variable := {_HEADERS: "\n".join(lines)})
    return variable


def _users_route(
    own: Variables, stored: Variables, user: ClaudeSettings, files: ClaudeFiles
) -> tuple[dict[str, str], Json]:
    """As in claude, a variable in a settings file wins over an exported one."""
    terminal = {**os.environ, **stored}
    cloud, gateway = _cloud_of({**terminal, **own}), _has_gateway({**terminal, **own})
    kinds = [_NETWORK, _GATEWAY] if cloud or gateway else [_NETWORK]
    kinds += [cloud.variables, *_CLOUDS] if cloud else []
    carried = _matching("|".join(kinds), terminal) | _matching(_LOGIN, stored)
    for key in (key for key in _KEYS if key not in stored):
        if (value := terminal.get(key)) and _is_for_the_route(key, terminal, user, files):
            carried[key] = value
    for name in re.findall(r"\$\{?(\w+)", " ".join(user.helpers.values())):  # As in `echo $TEAM_KEY`.
        if name in terminal and name not in allowed_environment((), {}):
            carried[name] = terminal[name]
    overrides = {"modelOverrides": user.model_overrides} if user.model_overrides else {}
    return carried, user.helpers | overrides


def _is_for_the_route(key: str, terminal: Variables, user: ClaudeSettings, files: ClaudeFiles) -> bool:
    """Whether an exported key is a gateway's, and does not merely lie about."""
    if cloud := _cloud_of(terminal):
        return key != _API_KEY and bool(terminal.get(cloud.url_variable))
    if not _has_gateway(terminal):
        return False
    if key != _API_KEY or terminal[_BASE_URL] == os.environ.get(_BASE_URL):
        return True
    other_login = user.api_key_helper or any(terminal.get(name) for name in (*_KEYS[1:], _LOGIN_TOKEN))
    return files.approves(terminal[key]) or not (other_login or files.has_login())


def _matching(pattern: str, variables: Variables) -> dict[str, str]:
    return {name: value for name, value in variables.items() if re.fullmatch(pattern, name, re.ASCII)}


def _is_route_variable(name: str) -> bool:
    return name in _CLOUDS or name == _BASE_URL or bool(re.fullmatch(_LOGIN, name))


def _is_on(switch: str | None) -> bool:
    return (switch or "").strip().lower() in ("1", "true", "yes", "on")


def _cloud_of(variables: Variables) -> _Cloud | None:
    return next((cloud for switch, cloud in _CLOUDS.items() if _is_on(variables.get(switch))), None)


def _gateway_host(variables: Variables) -> str:
    return host_of(variables.get(_BASE_URL) or f"https://{_OWN_HOST}")


def _has_gateway(variables: Variables) -> bool:
    return _gateway_host(variables) != _OWN_HOST


def _departs(own: Variables, users: Variables) -> bool:
    """Whether the model names another destination than the user's own."""
    if any(_is_on(own[switch]) != _is_on(users.get(switch)) for switch in _CLOUDS if switch in own):
        return True
    if _BASE_URL not in own or _cloud_of(own):
        return False
    return _cloud_of(users) is not None or _gateway_host(own) != _gateway_host(users)


def _recipient(variables: Variables) -> str:
    """A `*` stands for a region that the cloud's own files, or the model, decide."""
    if not (cloud := _cloud_of(variables)):
        return recipient("Anthropic", _OWN_HOST, variables.get(_BASE_URL))
    region = variables.get("CLOUD_ML_REGION") or "us-east5"
    if any(other != region for other in _matching(r"VERTEX_REGION_\w+", variables).values()):
        vertex = "*.googleapis.com"
    elif region in ("us", "eu"):
        vertex = f"aiplatform.{region}.rep.googleapis.com"
    else:
        vertex = f"{region}-aiplatform.googleapis.com".removeprefix("global-")
    host = cloud.host.format(
        aws=variables.get("AWS_REGION") or variables.get("AWS_DEFAULT_REGION") or "*",
        resource=variables.get("ANTHROPIC_FOUNDRY_RESOURCE") or "*",
        vertex=vertex,
    )
    return recipient(cloud.name, host, variables.get(cloud.url_variable))


def _payer(variables: Variables, settings: Json) -> str | None:
    if cloud := _cloud_of(variables):
        return f"The account at {cloud.name} pays."
    if key := next((key for key in _KEYS if variables.get(key)), None):
        return f"The key in {key} pays."
    return "The key from apiKeyHelper pays." if "apiKeyHelper" in settings else None
