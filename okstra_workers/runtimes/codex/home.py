"""The CODEX_HOME of a call. Of the user's own it has the route and the login, and no instructions."""

import json
import shutil
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from okstra_workers.config.masking import learn_variables, masked
from okstra_workers.model.codes import ErrorClass
from okstra_workers.runtimes.codex.install import overrides, toml_file
from okstra_workers.runtimes.codex.login import Refresher, StoredLogin, access_token, expires_within
from okstra_workers.runtimes.codex.route import Route
from okstra_workers.runtimes.runtime import CannotCall
from okstra_workers.runtimes.values import Json, as_object, as_text

_REFRESHER = Refresher()
_SKILL_DEPTH = 6  # As deep as codex looks. `**` would not follow links.
_EARLY_REFRESH_SECONDS = 600  # codex refreshes a token some minutes before its end.


@dataclass(frozen=True)
class Home:
    env: dict[str, str]
    arguments: list[str]
    """For `codex exec`."""
    account: str = ""
    """That of a ChatGPT login."""


def login_for(stored: StoredLogin, stop: threading.Event) -> Json:
    """The stored login, where the route would use it."""
    route = stored.route
    if route.uses_login and route.env.get("CODEX_API_KEY"):
        return {}
    # A key that `codex login` stored for Bedrock lies in the same place.
    return stored.read(stop) if route.uses_login or route.provider_id.startswith("amazon-bedrock") else {}


def needs_users_home(route: Route) -> bool:
    """codex files a gateway's sign-in, and a login in the keyring, under the path of its home."""
    in_keyring = route.store_is_managed and route.settings["cli_auth_credentials_store"] == "keyring"
    needs_login = route.uses_login and not route.env.get("CODEX_API_KEY")
    return route.signs_in_at_gateway or (in_keyring and needs_login)


def make_home(
    folder: Path,
    stored: StoredLogin,
    settings: Json,
    seconds: float,
    stop: threading.Event,
    cwd: Path | None = None,
) -> Home:
    """For a codex with these further settings, that may run for so long."""
    route, login = stored.route, login_for(stored, stop)
    if problem := _credentials_problem(route) or _login_problem(route, login):
        raise CannotCall(ErrorClass.AUTH, problem)
    folder.mkdir(0o700, exist_ok=True)
    switched_off = [{"path": str(skill), "enabled": False} for skill in _skills(route, cwd)]
    settings = settings | {"skills.config": switched_off}
    if needs_users_home(route):
        if expires_within(token := access_token(login), seconds + _EARLY_REFRESH_SECONDS):
            stored.renewed(token)  # Now, under the lock: this call could not be kept from doing it itself.
        return _in_users_home(route, settings | {"sqlite_home": str(folder)})
    settings |= route.settings | {"cli_auth_credentials_store": "file"}
    (folder / "config.toml").write_text(toml_file(settings), encoding="utf-8")
    with suppress(OSError):
        shutil.copy(route.home / "installation_id", folder)
    account = as_text(as_object(login.get("tokens")).get("account_id"))
    return Home(route.env | {"CODEX_HOME": str(folder)} | _lend(stored, login, folder), [], account)


def _lend(stored: StoredLogin, login: Json, folder: Path) -> dict[str, str]:
    env = {}
    if access_token(login):
        login, env["CODEX_REFRESH_TOKEN_URL_OVERRIDE"] = _REFRESHER.lend(stored, login)
        direct = stored.route.env.get("NO_PROXY") or stored.route.env.get("no_proxy")
        env["NO_PROXY"] = env["no_proxy"] = f"{direct},127.0.0.1" if direct else "127.0.0.1"
    elif stored.route.uses_login and (key := as_text(login.get("OPENAI_API_KEY"))):
        learn_variables({"CODEX_API_KEY": key})
        return {"CODEX_API_KEY": key}
    if login:
        (folder / "auth.json").write_text(json.dumps(login))
    return env


def _in_users_home(route: Route, settings: Json) -> Home:
    """There the route can only be given on the command line, so its headers go through variables."""
    # With a forced_ setting, codex would delete a login that does not fit.
    carried = {key: value for key, value in route.settings.items() if not key.startswith("forced_")}
    provider, env = dict(route.provider), route.env | {"CODEX_HOME": str(route.home)}
    for number, (header, value) in enumerate(as_object(provider.pop("http_headers", None)).items()):
        env[name := f"OKSTRA_HEADER_{number}"] = as_text(value)
        provider["env_http_headers"] = {header: name} | as_object(provider.get("env_http_headers"))
    if provider:
        carried["model_providers"] = {route.provider_id: provider}
    if (text := toml_file(carried)) != masked(text):
        problem = f"A secret of codex's provider '{route.provider_id}' would show on a command line."
        remedy = "Give it through env_key, http_headers or env_http_headers."
        raise CannotCall(ErrorClass.BAD_INVOCATION, f"{problem} {remedy}")
    return Home(env, ["--ignore-user-config", *overrides(carried | settings)])


def _skills(route: Route, cwd: Path | None) -> list[Path]:
    """The user's and the checkout's. A `$name` anywhere in a prompt would send that one, even as patched."""
    folders = [Path(route.env.get("HOME") or Path.home(), ".agents/skills")]
    folders += [cwd / ".agents/skills", cwd / ".codex/skills"] if cwd else []
    patterns = ["*/" * depth + "SKILL.md" for depth in range(_SKILL_DEPTH + 1)]
    return [skill for folder in folders for pattern in patterns for skill in folder.glob(pattern)]


def _credentials_problem(route: Route) -> str | None:
    provider = f"codex's provider '{route.provider_id}'"
    if (name := as_text(route.provider.get("env_key"))) and not route.env.get(name, "").strip():
        return f"{provider} takes its key from {name}, which is not set. Set it where the worker runs."
    if route.signs_in_at_gateway and all(
        file.suffix == ".lock" for file in (route.home / "secrets").glob("*")
    ):
        return f"Nobody has signed in to {provider}. Run `codex` once, and sign in."
    return None


def _login_problem(route: Route, login: Json) -> str | None:
    if not login or not route.uses_login:
        return None
    is_key = bool(login.get("OPENAI_API_KEY")) and not access_token(login)
    if route.settings.get("forced_login_method") == ("chatgpt" if is_key else "api"):
        return "The login of codex is not of the kind that its forced_login_method asks. Run `codex login`."
    allowed = route.settings.get("forced_chatgpt_workspace_id")
    workspaces = allowed if isinstance(allowed, list) else [allowed]
    if allowed and access_token(login) and login["tokens"].get("account_id") not in workspaces:
        return "The login of codex is not in its forced_chatgpt_workspace_id. Run `codex login`."
    return None
