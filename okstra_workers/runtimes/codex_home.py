"""A CODEX_HOME for one call. Of the user's own it has the route and the login, and no instructions."""

import json
import shutil
import threading
from contextlib import suppress
from pathlib import Path

from okstra_workers.contracts.codes import ErrorClass
from okstra_workers.contracts.masking import learn_variables
from okstra_workers.runtimes.codex_install import toml_file
from okstra_workers.runtimes.codex_login import StoredLogin, access_token
from okstra_workers.runtimes.codex_refresh import Refresher
from okstra_workers.runtimes.codex_route import Route
from okstra_workers.runtimes.reader import Failure
from okstra_workers.runtimes.runtime import CannotCall
from okstra_workers.runtimes.values import Json, as_object, as_text

_REFRESHER = Refresher()
_SKILL_DEPTH = 6  # As deep as codex looks. `**` would not follow links.


def login_for(stored: StoredLogin, stop: threading.Event) -> Json:
    """The stored login, where the route would use it."""
    route = stored.route
    if route.uses_login and route.env.get("CODEX_API_KEY"):
        return {}
    # A key that `codex login` stored for Bedrock lies in the same place.
    return stored.read(stop) if route.uses_login or route.provider_id.startswith("amazon-bedrock") else {}


def make_home(folder: Path, stored: StoredLogin, settings: Json, stop: threading.Event) -> dict[str, str]:
    """Gives the environment of a codex that lives there."""
    route, login = stored.route, login_for(stored, stop)
    if problem := _key_problem(route) or _sign_in_problem(route) or _login_problem(stored, login):
        raise CannotCall(Failure(ErrorClass.AUTH, problem))
    folder.mkdir(0o700, exist_ok=True)
    settings = route.settings | settings | {"cli_auth_credentials_store": "file"}
    settings["skills.config"] = [{"path": str(skill), "enabled": False} for skill in _own_skills(route)]
    (folder / "config.toml").write_text(toml_file(settings), encoding="utf-8")
    with suppress(OSError):
        shutil.copy(route.home / "installation_id", folder)
    if "gateway_oauth" in route.provider and not (folder / "secrets").is_symlink():
        (folder / "secrets").symlink_to(route.home / "secrets")  # codex refreshes these under its own lock.
    env = route.env | {"CODEX_HOME": str(folder)}
    if access_token(login):
        login, env["CODEX_REFRESH_TOKEN_URL_OVERRIDE"] = _REFRESHER.lend(stored, login)
        direct = env.get("NO_PROXY") or env.get("no_proxy")
        env["NO_PROXY"] = env["no_proxy"] = f"{direct},127.0.0.1" if direct else "127.0.0.1"
    elif route.uses_login and (key := as_text(login.get("OPENAI_API_KEY"))):
        learn_variables({"CODEX_API_KEY": key})
        return env | {"CODEX_API_KEY": key}
    if login:
        (folder / "auth.json").write_text(json.dumps(login))
    return env


def _own_skills(route: Route) -> list[Path]:
    """Those outside CODEX_HOME. A `$name` anywhere in a prompt would send that one."""
    folder = Path(route.env.get("HOME") or Path.home(), ".agents/skills")
    return [skill for depth in range(_SKILL_DEPTH + 1) for skill in folder.glob("*/" * depth + "SKILL.md")]


def _key_problem(route: Route) -> str | None:
    if name := route.missing_key:
        problem = f"codex's provider '{route.provider_id}' takes its key from {name}, which is not set."
        return f"{problem} Set it where the worker runs."
    return None


def _sign_in_problem(route: Route) -> str | None:
    """Without these tokens codex would open a browser, and wait."""
    oauth = as_object(route.provider.get("gateway_oauth"))
    if "token_url" not in oauth:
        return None
    if oauth.get("credentials_store") == "file" and (route.home / "secrets/gateway_oauth.json").exists():
        return None
    return (
        f"codex's provider '{route.provider_id}' has no sign-in that a call can use. Set "
        'credentials_store = "file" in its gateway_oauth table, then run `codex` once and sign in.'
    )


def _login_problem(stored: StoredLogin, login: Json) -> str | None:
    if not login or not stored.route.uses_login:
        return None
    settings, is_key = stored.route.settings, bool(login.get("OPENAI_API_KEY")) and not access_token(login)
    if settings.get("forced_login_method") == ("chatgpt" if is_key else "api"):
        return "The login of codex is not of the kind that its forced_login_method asks. Run `codex login`."
    allowed = settings.get("forced_chatgpt_workspace_id")
    account = as_object(login.get("tokens")).get("account_id")
    if (
        allowed
        and access_token(login)
        and account not in (allowed if isinstance(allowed, list) else [allowed])
    ):
        return "The login of codex is not in its forced_chatgpt_workspace_id. Run `codex login`."
    if stored.route.store_is_managed and stored.store == "keyring" and not is_key:
        return (
            "/etc/codex keeps the login of codex in the keyring, where parallel calls cannot share it "
            "safely. Name CODEX_API_KEY in the model's pass_env."
        )
    return None
