"""The rules that span settings.

They read the data as it was given, so that they are reported together with faults of shape, and so
that a default is never blamed.
"""

import math
import re
from collections.abc import Collection, Iterator
from typing import Any

from okstra_workers.config.settings import (
    CLI_RUNTIMES,
    ENV_PREFIX,
    HTTP_RUNTIMES,
    PLUGIN_GROUP,
    RUNTIMES,
    Limits,
    ModelSettings,
    account_of,
    as_stage_map,
    vendor_model_of,
)
from okstra_workers.config.urls import is_allowed
from okstra_workers.model.faults import Fault, Location, quoted, suggestion
from okstra_workers.model.fields import list_in, map_in
from okstra_workers.model.pins import EVERY_TENANT, LOCAL_TENANT, Roles

Table = dict[str, Any]

_ID = re.compile(r"[A-Za-z0-9._@-]{1,128}")
_ID_RULE = "use 1 to 128 ASCII letters, digits and ._@-"
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_FORGE_TOKEN = re.compile(r"gh[pousr]_\w{20,}|github_pat_\w{20,}|[0-9a-f]{40}")
_OWN_FIELDS = ("model", "messages", "stream", "tools", "mcp_servers", "n")
_ALLOW_LISTS = {
    "allowed_repos": (r"file:///|[a-z+]+://[^/:]|[\w.-]+@[\w.-]+:", "https://github.com/acme/"),
    "allowed_callbacks": (r"https?://[^/:]", "https://ci.example.com/hooks/"),
}


def settings_faults(settings: Table) -> list[Fault]:
    models = {name: map_in(model) for name, model in map_in(settings.get("models")).items()}
    limits = map_in(settings.get("limits"))
    faults = [*role_faults(map_in(settings.get("roles")), models), *_budget_faults(limits)]
    for name, model in models.items():
        faults += _runtime_faults(name, model)
        faults += _mcp_faults(name, model)
        faults += _fallback_faults(name, models)
        faults += _timer_faults(limits, model, name)
    for name, gate in map_in(settings.get("gates")).items():
        faults += _gate_faults(name, map_in(gate))
    faults += _api_faults(map_in(settings.get("api")), models)
    faults += _forge_faults(settings)
    if not models:
        faults += _timer_faults(limits, {}, "")
    if settings.get("broker_url") and not settings.get("redis_url"):
        faults.append(Fault(("broker_url",), "needs redis_url too: an embedded server is its own broker"))
    return list(dict.fromkeys(faults))


def unknown_model(name: str, models: Collection[str]) -> str:
    return f"unknown model {quoted(name)}{suggestion(name, models)}"


def _name_in(value: object) -> str:
    return str(value) if type(value) in (str, int, float) and str(value).strip() else ""


def unknown_models(location: Location, names: list[Any], models: Collection[str]) -> Iterator[Fault]:
    """With no models configured, the names are a fleet's, and cannot be checked here."""
    for name in map(_name_in, names):
        if name and models and name not in models:
            yield Fault(location, unknown_model(name, models))


def role_faults(roles: Table, models: Collection[str]) -> Iterator[Fault]:
    for role in Roles.model_fields:
        yield from unknown_models(("roles", role), list_in(roles.get(role)), models)


def _runtime_faults(name: str, model: Table) -> Iterator[Fault]:
    runtime, place = _name_in(model.get("runtime")), ("models", name)
    if not runtime:
        return
    if runtime == "command" and not _names_a_program(model):
        yield Fault((*place, "command"), 'is required, such as ["python3", "model.py"]')
    if runtime in HTTP_RUNTIMES and not model.get("model_id"):
        yield Fault((*place, "model_id"), "is required: the model's name on the server")
    for key, message in _foreign_settings(runtime).items():
        if model.get(key) and (key, model[key]) != ("output", "text"):
            yield Fault((*place, key), message)
    for key in _OWN_FIELDS if runtime in HTTP_RUNTIMES else ():
        if key in map_in(model.get("options")):
            yield Fault((*place, "options", key), "is not for you to set: the runtime decides it; remove it")


def unknown_runtimes(settings: Table) -> Iterator[Fault]:
    for name, model in map_in(settings.get("models")).items():
        runtime = _name_in(map_in(model).get("runtime"))
        if runtime and runtime not in RUNTIMES and runtime not in (plugins := _plugin_names()):
            choices = ", ".join([*RUNTIMES, *sorted(plugins - set(RUNTIMES))])
            message = f"must be one of {choices}, not {quoted(runtime)}; a plugin must be installed first"
            yield Fault(("models", name, "runtime"), message)


def _plugin_names() -> set[str]:
    from importlib.metadata import entry_points  # It reads every installed distribution.

    return entry_points(group=PLUGIN_GROUP).names


def _foreign_settings(runtime: str) -> dict[str, str]:
    """What this runtime would ignore, each with its message."""
    foreign = {}
    if runtime != "command":
        remedy = f"give the path of {runtime} as executable" if runtime in CLI_RUNTIMES else "remove it"
        foreign["command"] = f'is for runtime = "command" only; {remedy}'
        foreign["output"] = 'is for runtime = "command" only; remove it'
    if runtime not in CLI_RUNTIMES:
        remedy = "name the program in command" if runtime == "command" else "remove it"
        foreign["executable"] = f"is not for this runtime; {remedy}"
        foreign["mcp_servers"] = "is not for this runtime; use a CLI such as claude or codex, or remove it"
    if runtime not in (*CLI_RUNTIMES, "command"):
        foreign["shell_commands"] = "is not for this runtime; use a CLI such as claude or codex, or remove it"
    if runtime not in HTTP_RUNTIMES:
        foreign["base_url"] = "is for the runtimes anthropic and openai only; set a CLI's gateway in env"
    if runtime in (*CLI_RUNTIMES, "command"):
        foreign["options"] = "is for anthropic, openai and plugins only; remove it"
    return foreign


def _names_a_program(table: Table) -> bool:
    return any(str(part).strip() for part in list_in(table.get("command"))[:1])


def _mcp_faults(name: str, model: Table) -> Iterator[Fault]:
    for key, server in map_in(model.get("mcp_servers")).items():
        place, table = ("models", name, "mcp_servers", key), map_in(server)
        if isinstance(table.get("command"), str | list) and not _names_a_program(table):
            yield Fault((*place, "command"), 'must name a program, such as ["python3", "server.py"]')
        if table.get("tools") in ([], ""):
            yield Fault((*place, "tools"), "is empty; name some, or leave it out to grant them all")


def _gate_faults(name: str, gate: Table) -> Iterator[Fault]:
    for key in ("command", "setup"):
        words = list_in(gate.get(key))
        is_empty = not words and key == "command" and isinstance(gate.get(key), str | list)
        if is_empty or (words and not str(words[0]).strip()):
            yield Fault(("gates", name, key), 'must name a program, such as ["pytest", "-q"]')


def _api_faults(api: Table, models: dict[str, Table]) -> Iterator[Fault]:
    for name, token in map_in(api.get("tokens")).items():
        if isinstance(token, dict):
            place = ("api", "tokens", name)
            yield from _secret_faults(place, token)
            yield from _holder_faults(place, token, models)
    for key, (opening, example) in _ALLOW_LISTS.items():
        for index, url in enumerate(map(_name_in, list_in(api.get(key)))):
            # One that does not allow itself allows nothing.
            if url and not (re.match(opening, url) and is_allowed(url, [url]) and not set(url) & set("*?#")):
                message = f"must be a URL prefix with no wildcard, password or query, such as {example}"
                yield Fault(("api", key, index), message)


def _forge_faults(settings: Table) -> Iterator[Fault]:
    for name, table in map_in(settings.get("forges")).items():
        place, forge = ("forges", name), map_in(table)
        tenants = set(filter(None, map(_name_in, list_in(forge.get("tenants")))))
        if any(tenant != EVERY_TENANT and not _ID.fullmatch(tenant) for tenant in tenants):
            yield Fault((*place, "tenants"), f"has a name that is not valid; {_ID_RULE}, or * alone for all")
        if tenants - {LOCAL_TENANT} and not list_in(forge.get("repos")):
            yield Fault(
                (*place, "repos"), 'is required with tenants; say where they may deliver, as in ["acme/*"]'
            )
        if not (variable := _name_in(forge.get("token_env"))):
            continue
        if not _VARIABLE.fullmatch(variable) or _FORGE_TOKEN.fullmatch(variable):
            yield Fault(
                (*place, "token_env"), "must be the name of a variable, such as FORGE_TOKEN, not its value"
            )
        elif variable.startswith(ENV_PREFIX):
            yield Fault((*place, "token_env"), f"must not start with {ENV_PREFIX}, which is for settings")
        else:
            message = (
                f"names {variable}, the token of the forge {quoted(name)}, which no model or gate may have; "
                "give it a token of its own, in another variable"
            )
            for holder, program in _programs(settings):
                if variable in list_in(program.get("pass_env")):
                    yield Fault((*holder, "pass_env"), message)


def _programs(settings: Table) -> Iterator[tuple[Location, Table]]:
    for kind in ("models", "gates"):
        for name, table in map_in(settings.get(kind)).items():
            yield (kind, name), map_in(table)
            for key, server in map_in(map_in(table).get("mcp_servers")).items():
                yield (kind, name, "mcp_servers", key), map_in(server)


def _secret_faults(place: Location, token: Table) -> Iterator[Fault]:
    variable, digest = token.get("token_env"), token.get("token_sha256")
    if (variable is None) == (digest is None):
        yield Fault(place, "needs exactly one of token_env and token_sha256")
    if _name_in(variable) and not _VARIABLE.fullmatch(str(variable)):
        yield Fault((*place, "token_env"), "must be the name of a variable, such as CI_TOKEN, not its value")
    if _name_in(digest) and not re.fullmatch(r"[0-9A-Fa-f]{64}", str(digest)):
        message = 'must be 64 hexadecimal digits, as from `printf %s "$TOKEN" | sha256sum`'
        yield Fault((*place, "token_sha256"), message)


def _holder_faults(place: tuple[str, ...], token: Table, models: dict[str, Table]) -> Iterator[Fault]:
    tenant = _name_in(token.get("tenant"))
    if not _ID.fullmatch(place[-1]):
        yield Fault(place, f"is not a valid name; {_ID_RULE}")
    if tenant == EVERY_TENANT and "admin" not in list_in(token.get("scopes")):
        yield Fault((*place, "tenant"), "`*` sees every tenant, so it needs the scope admin")
    if tenant not in ("", EVERY_TENANT) and not _ID.fullmatch(tenant):
        yield Fault((*place, "tenant"), f"is not a valid name; {_ID_RULE}")
    yield from unknown_models((*place, "models"), list_in(token.get("models")), models)


def _fallback_faults(name: str, models: dict[str, Table]) -> Iterator[Fault]:
    fallback, location = _name_in(models[name].get("fallback")), ("models", name, "fallback")
    if not fallback:
        return
    if fallback == name:
        yield Fault(location, "is the model itself; name another")
    elif fallback not in models:
        yield Fault(location, unknown_model(fallback, [other for other in models if other != name]))
    elif all(served := _served_by(name, models[name])) and served == _served_by(fallback, models[fallback]):
        account, vendor_model = map(quoted, served)
        message = (
            f"is the same model, {vendor_model}, on the same account, {account}, so one limit pauses both; "
            "use another model_id or another account"
        )
        yield Fault(location, message)


def _served_by(name: str, model: Table) -> tuple[str, str]:
    """Its account, and its vendor's model."""
    known: Table = {key: _name_in(model.get(key)) for key in ("runtime", "account", "base_url", "model_id")}
    settings = ModelSettings.model_construct(**known)
    return account_of(name, settings), vendor_model_of(name, settings)


def _number_in(value: Any) -> float:
    """NaN, which fails every comparison, for what is absent or already refused."""
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan
    return number if 0 < number < math.inf and not isinstance(value, bool) else math.nan


def _timers(table: Table, owner: Location) -> dict[str, tuple[Location, float]]:
    found: dict[str, tuple[Location, float]] = {}
    if "launch_grace_seconds" in table:
        found["launch"] = ((*owner, "launch_grace_seconds"), _number_in(table["launch_grace_seconds"]))
    stalls = table.get("stall_seconds")
    for stage, seconds in map_in(as_stage_map(stalls)).items():
        location = (*owner, "stall_seconds", stage) if isinstance(stalls, dict) else (*owner, "stall_seconds")
        found[f"stall {stage}"] = (location, _number_in(seconds))
    return found


def _timer_faults(limits: Table, model: Table, name: str) -> Iterator[Fault]:
    shared = limits.get("timeout_seconds", Limits.model_fields["timeout_seconds"].default)
    timeout = _number_in(model.get("timeout_seconds", shared))
    whose = f"the timeout_seconds of {quoted(name)}" if "timeout_seconds" in model else "timeout_seconds"
    timers = _timers(limits, ("limits",)) | _timers(model, ("models", name))
    timers["lease"] = (("limits", "lease_seconds"), _number_in(limits.get("lease_seconds")))
    for location, seconds in timers.values():
        if seconds > timeout:
            message = f"{seconds:g} is above {whose}, {timeout:g}; lower it, or raise the timeout"
            yield Fault(location, message)


def _budget_faults(limits: Table) -> Iterator[Fault]:
    if _number_in(limits.get("default_budget_usd")) > _number_in(limits.get("max_budget_usd")):
        yield Fault(("limits", "default_budget_usd"), "is above max_budget_usd; lower it")
