"""A model's provider as opencode has it in the user's terminal. All else in its configuration is left out."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from os.path import lexists
from pathlib import Path

from okstra_workers.config.masking import learn_variables
from okstra_workers.config.settings import ModelSettings
from okstra_workers.runtimes.programs import environment_of
from okstra_workers.runtimes.runtime import UnknownRoute, host_of, recipient, settings_text
from okstra_workers.runtimes.values import Json, as_object, as_text, merged

CONFIG = "OPENCODE_CONFIG_CONTENT"
CONFIG_FILES = ("opencode.json", "opencode.jsonc")
_URL_VARIABLES = {"anthropic": "ANTHROPIC_BASE_URL", "openai": "OPENAI_BASE_URL"}
_VENDORS = {
    "anthropic": ("Anthropic", "api.anthropic.com"),
    "openai": ("OpenAI", "api.openai.com"),
    "google": ("Google", "generativelanguage.googleapis.com"),
    "openrouter": ("OpenRouter", "openrouter.ai"),
    "opencode": ("OpenCode Zen", "opencode.ai"),
}
_STRING = r'("(?:\\.|[^"\\])*")'
_VARIABLE = re.compile(r"\{env:(\w+)\}", re.ASCII)


@dataclass(frozen=True)
class Route:
    providers: Json
    """The configuration's `provider`. It may hold secrets."""
    variables: dict[str, str]
    """What a call gets beyond those that the model names."""
    recipient: str


def provider_of(model: ModelSettings) -> str:
    return (model.model_id or "").partition("/")[0]


def id_at_provider(model: ModelSettings) -> str:
    return (model.model_id or "").partition("/")[2]


def own_config(model: ModelSettings) -> Json | None:
    """None where it is no JSON object."""
    with suppress(ValueError, RecursionError):
        config = json.loads(environment_of(model).get(CONFIG) or "{}")
        return config if isinstance(config, dict) else None
    return None


def route_of(model: ModelSettings) -> Route:
    """Raises `UnknownRoute`, unless the model itself says where its requests go."""
    name, env = provider_of(model), environment_of(model)
    providers = as_object((own_config(model) or {}).get("provider"))
    url_variable = _URL_VARIABLES.get(name, "")
    variables: dict[str, str] = {}
    if not (_url_in(as_object(providers.get(name))) or env.get(url_variable)):
        users: Json = {}
        for config in _users_configs(env):
            users = merged(users, as_object(as_object(config.get("provider")).get(name)))
        needed = [url_variable, *_VARIABLE.findall(json.dumps(users))]
        variables = {key: os.environ[key] for key in needed if key in os.environ and key not in env}
        options = as_object(users.get("options"))
        secrets = {"API_KEY": options.get("apiKey"), "URL": options.get("baseURL")}
        secrets |= {key.replace("-", "_"): text for key, text in as_object(options.get("headers")).items()}
        learn_variables(variables | {k: as_text(v) for k, v in secrets.items() if "{" not in as_text(v)})
        providers = merged({name: users} if users else {}, providers)
    env |= variables
    url = _VARIABLE.sub(lambda found: env.get(found[1], ""), _url_in(as_object(providers.get(name))))
    return Route(providers, variables, _recipient(name, url or env.get(url_variable, "")))


def _url_in(provider: Json) -> str:
    return as_text(as_object(provider.get("options")).get("baseURL")) or as_text(provider.get("api"))


def _recipient(provider: str, url: str) -> str:
    if "{file:" in url:
        return f"the host in {url}"
    if provider in _VENDORS:
        return recipient(*_VENDORS[provider], url)
    return host_of(url) or provider


def _users_configs(env: dict[str, str]) -> Iterator[Json]:
    """In opencode's order: a later one wins."""
    home = Path(env.get("HOME") or Path.home())
    folder = Path(env.get("XDG_CONFIG_HOME") or home / ".config", "opencode")
    paths = [folder / name for name in ("config.json", *CONFIG_FILES)]
    paths += [Path(named)] if (named := os.environ.get("OPENCODE_CONFIG")) else []
    for other in filter(None, (f"{home}/.opencode", os.environ.get("OPENCODE_CONFIG_DIR"))):
        paths += [Path(other, name) for name in CONFIG_FILES]
    for path in filter(lexists, paths):
        text = settings_text(path)
        # A relative `{file:...}` starts from its own file's folder, and must not from the checkout.
        folder_text = json.dumps(f"{path.absolute().parent}/")[1:-1]
        yield _parsed(f"{{file:{folder_text}".join(re.split(r"\{file:(?!/|~/)", text)), path)
    yield _parsed(os.environ.get(CONFIG, ""), CONFIG)


def _parsed(text: str, source: Path | str) -> Json:
    """JSON with comments and trailing commas."""
    for extra in (r"//[^\n]*|/\*(?s:.*?)\*/", r",(?=\s*[\]}])"):
        text = re.sub(f"{_STRING}|{extra}", lambda found: found[1] or "\n" * found[0].count("\n"), text)
    try:
        return as_object(json.loads(text)) if text.strip() else {}
    except (ValueError, RecursionError) as error:
        raise UnknownRoute(source, f"it is not JSON: {error}") from None
