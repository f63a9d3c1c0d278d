"""Where the user's own codex sends its requests, and how it logs in. Nothing else of its settings."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

import tomli

from okstra_workers.config.masking import learn_variables
from okstra_workers.config.private_files import learn_private
from okstra_workers.model.codes import ErrorClass
from okstra_workers.runtimes.runtime import CannotCall
from okstra_workers.runtimes.values import Json, as_object, as_text, merged

_MACHINE = Path("/etc/codex")
_FORCED = ("forced_login_method", "forced_chatgpt_workspace_id")
_CARRIED = ("model_provider", "openai_base_url", "chatgpt_base_url", "cli_auth_credentials_store", *_FORCED)
_FEATURES = ("respect_system_proxy", "enable_request_compression")
_RETRIES = {"request_max_retries": 0, "stream_max_retries": 1}  # The fleet does the rest.
# The providers that need no table, and how the names of their variables start.
_BUILT_IN = {
    "openai": (),
    "amazon-bedrock": ("AWS_",),
    "amazon-bedrock-runtime": ("AWS_",),
    "gcp": ("GOOGLE_", "CLOUDSDK_"),
    "ollama": ("CODEX_OSS_",),
    "lmstudio": ("CODEX_OSS_",),
}
_OWN_CREDENTIALS = ("env_key", "experimental_bearer_token", "auth")
_CREDENTIAL_FILES = (
    "GOOGLE_APPLICATION_CREDENTIALS",
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
)
_OF_THE_NETWORK = r"(?i:(https?|all|no)_proxy)|SSL_CERT_(FILE|DIR)|CODEX_CA_CERTIFICATE"
_ASSIGNMENT = r"""(?m)^[ \t]*(?:export +)?(\w+)[ \t]*=[ \t]*(?:"([^"]*)"|'([^']*)'|(\S*))"""


@dataclass(frozen=True)
class Route:
    home: Path
    """The user's own CODEX_HOME."""
    settings: Json
    """For a config.toml. They may hold secrets."""
    env: dict[str, str]
    """The model's variables, and those that the route needs."""
    store_is_managed: bool = False
    """Whether the machine's administrator has fixed where a login is kept."""

    @property
    def provider_id(self) -> str:
        return as_text(self.settings.get("model_provider")) or "openai"

    @property
    def provider(self) -> Json:
        return as_object(as_object(self.settings.get("model_providers")).get(self.provider_id))

    @property
    def uses_login(self) -> bool:
        """False where the provider has credentials of its own, or takes none."""
        if any(name in self.provider for name in _OWN_CREDENTIALS):
            return False
        return self.provider_id == "openai" or self.provider.get("requires_openai_auth") is True

    @property
    def signs_in_at_gateway(self) -> bool:
        return "token_url" in as_object(self.provider.get("gateway_oauth"))

    def url(self, by_subscription: bool) -> str | None:
        """None for the vendor's own."""
        url = as_text(self.provider.get("base_url")) or self._built_in_url()
        return url or (self.settings.get("chatgpt_base_url") if by_subscription else None)

    def _built_in_url(self) -> str:
        env = self.env
        region = as_object(self.provider.get("aws")).get("region") or env.get("AWS_REGION")
        region = region or env.get("AWS_DEFAULT_REGION") or "*"
        location = self.provider.get("location") or env.get("GOOGLE_CLOUD_LOCATION") or "global"
        match self.provider_id:
            case "openai":
                return as_text(self.settings.get("openai_base_url"))
            case "amazon-bedrock":
                return f"https://bedrock-mantle.{region}.api.aws"
            case "amazon-bedrock-runtime":
                return f"https://bedrock-runtime.{region}.amazonaws.com"
            case "gcp":
                return f"https://{'' if location == 'global' else f'{location}-'}aiplatform.googleapis.com"
            case "ollama" | "lmstudio":
                port = env.get("CODEX_OSS_PORT") or (11434 if self.provider_id == "ollama" else 1234)
                return env.get("CODEX_OSS_BASE_URL") or f"http://localhost:{port}"
        return ""


def route_of(env: dict[str, str], named: set[str]) -> Route:
    """`env` is the model's environment. What okstra.toml has `named` in it wins over codex's files."""
    home = Path(env.get("CODEX_HOME") or Path(env.get("HOME") or Path.home(), ".codex")).absolute()
    if env.get("CODEX_HOME") and not os.path.isdir(home):  # noqa: PTH112 - never raises
        message = f"CODEX_HOME is {home}, which is no folder. Give the absolute path of codex's own folder."
        raise CannotCall(ErrorClass.BAD_INVOCATION, message)
    learn_private(home)
    base_url, has_key = env.get("OPENAI_BASE_URL"), bool(env.get("CODEX_API_KEY"))
    own = {} if base_url and has_key else _users_settings(home)
    if has_key:
        own = {key: value for key, value in own.items() if key not in _FORCED}
    if base_url:
        provider = {"name": "okstra", "base_url": base_url, "requires_openai_auth": True}
        own |= {"model_provider": "okstra", "model_providers": {"okstra": provider}}
    managed = merged(_table(_MACHINE / "managed_config.toml"), _table(_MACHINE / "requirements.toml"))
    settings = _carried(merged(merged(_table(_MACHINE / "config.toml"), own), managed), home)
    needed = _variables(Route(home, settings, env))
    env = env | needed | {name: env[name] for name in named if name in env}
    route = Route(home, settings, env, "cli_auth_credentials_store" in managed)
    _learn_secrets(route, needed)
    return route


def _users_settings(home: Path) -> Json:
    settings = _table(home / "config.toml")
    if not (name := as_text(settings.get("profile"))):
        return settings
    inline, file = as_object(settings.get("profiles")).get(name), home / f"{name}.config.toml"
    if inline is None and not os.path.lexists(file):
        raise _unusable(home / "config.toml", f"it has no profile named {name!r}")
    return merged(merged(settings, as_object(inline)), _table(file))


def _carried(settings: Json, home: Path) -> Json:
    file = home / "config.toml"
    carried = {key: settings[key] for key in _CARRIED if key in settings}
    features = as_object(settings.get("features"))
    carried |= {f"features.{name}": features[name] for name in _FEATURES if name in features}
    name = carried.get("model_provider", "openai")
    table = as_object(as_object(settings.get("model_providers")).get(str(name)))
    if not table and str(name) not in _BUILT_IN:
        raise _unusable(file, f"model_provider is {name!r}, and there is no [model_providers.{name}]")
    for key, url in {**carried, **table}.items():
        if key.endswith("base_url") and not re.match(r"https?://[^/\s]", as_text(url)):
            raise _unusable(file, f"{key} does not start with https:// or http://")
    if auth := as_object(table.get("auth")):  # Its command would start in the checkout, a stranger's folder.
        table = table | {"auth": auth | {"cwd": str(home / os.path.expanduser(as_text(auth.get("cwd"))))}}  # noqa: PTH111
    if table:
        carried["model_providers"] = {name: table if name in _BUILT_IN else _RETRIES | table}
    return carried


def _variables(route: Route) -> dict[str, str]:
    """From the worker, and from the .env that codex reads in its home."""
    assigned = re.findall(_ASSIGNMENT, _text(route.home / ".env"))
    in_file = {name: "".join(forms) for name, *forms in assigned if not name.startswith("CODEX_")}
    names = [route.provider.get("env_key"), *as_object(route.provider.get("env_http_headers")).values()]
    starts = _BUILT_IN.get(route.provider_id, ("AWS_",) if "aws" in route.provider else ())
    return {
        name: value
        for name, value in {**os.environ, **in_file}.items()
        if name in names or name.startswith(starts) or re.fullmatch(_OF_THE_NETWORK, name)
    }


def _learn_secrets(route: Route, variables: dict[str, str]) -> None:
    provider = route.provider
    headers = as_object(provider.get("http_headers")) | as_object(provider.get("query_params"))
    for header, name in as_object(provider.get("env_http_headers")).items():
        headers[header] = route.env.get(str(name))
    key = route.env.get(as_text(provider.get("env_key")))
    values = route.settings | provider | headers | {"env_key": key}
    values.pop("env_key_instructions", None)
    learn_variables(variables)
    learn_variables({name.replace("-", "_"): as_text(value) for name, value in values.items()})
    files = [provider.get("credential_file"), *map(route.env.get, _CREDENTIAL_FILES)]
    learn_private(*(Path(file) for file in map(as_text, files) if file))


def _table(file: Path) -> Json:
    try:
        return tomli.loads(_text(file))
    except tomli.TOMLDecodeError as error:
        raise _unusable(file, str(error)) from None


def _text(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except UnicodeError:
        raise _unusable(file, "it is not UTF-8") from None
    except OSError as error:
        if isinstance(error, FileNotFoundError) and not file.is_symlink():
            return ""
        raise _unusable(file, error.strerror or "it cannot be read") from None


def _unusable(file: Path, cause: str) -> CannotCall:
    message = f"{file} cannot be used, so it is unknown where codex should send the files: {cause}."
    return CannotCall(ErrorClass.BAD_INVOCATION, f"{message} Correct that file.")
