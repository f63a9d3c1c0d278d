"""The configuration's shape. These models check each setting alone; `load_settings` checks the whole."""

import math
import posixpath
import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from platformdirs import user_state_path
from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, WithJsonSchema

from okstra_workers.config.store_urls import checked_store_url
from okstra_workers.model.codes import Access
from okstra_workers.model.fields import (
    AS_NUMBER,
    Amount,
    AmountOrZero,
    Count,
    Filled,
    Key,
    Many,
    Text,
    Written,
    is_http_url,
)
from okstra_workers.model.pins import Price, Roles

ENV_PREFIX = "OKSTRA_WORKERS_"
REDIS_SCHEMES = ("redis", "rediss", "unix", "redis+socket", "sentinel")
CLI_RUNTIMES = ("claude", "codex", "gemini", "opencode")
HTTP_RUNTIMES = ("anthropic", "openai")
RUNTIMES = (*CLI_RUNTIMES, *HTTP_RUNTIMES, "command")
PLUGIN_GROUP = "okstra_workers.runtimes"
DEFAULT_STALL_SECONDS: dict[str, float] = {"default": 360, "synthesis": 1260}
DEFAULT_BUDGET_USD = 50


def _checked_url(url: str) -> str:
    url = url.strip()
    if not re.match(r"[a-z][a-z0-9+.-]*://", url):
        raise ValueError("must be a URL, such as redis://127.0.0.1:6379/0")
    try:
        for address in url.split(";"):  # a sentinel or broker URL may list several
            _ = urlsplit(address).port
    except ValueError:
        raise ValueError(
            "has a bad host or port; in a password, write / as %2F, # as %23, ? as %3F"
        ) from None
    return url


def _checked_redis_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in REDIS_SCHEMES:
        raise ValueError("must start with one of " + ", ".join(f"{name}://" for name in REDIS_SCHEMES))
    if parts.scheme in ("redis", "rediss") and not re.fullmatch(r"/?\d*/?", parts.path):
        raise ValueError("must end in a database number, as in redis://127.0.0.1:6379/0")
    if parts.scheme in ("unix", "redis+socket") and not parts.path:
        raise ValueError("must name the socket, as in unix:///run/redis.sock")
    return url


def _checked_base_url(url: str) -> str:
    if not is_http_url(url := url.strip()) or re.search(r"\s", url):
        raise ValueError("must be an http:// or https:// URL, such as http://127.0.0.1:11434/v1")
    parts = urlsplit(url)
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ValueError("must have no password or query; name the key's variable in pass_env")
    return re.sub(r"(/chat/completions|/messages)?/*$", "", url, count=1)


def _checked_forge_url(url: str) -> str:
    if not is_http_url(url := url.strip()) or not re.fullmatch(r"[!-~]+", url) or "\\" in url:
        raise ValueError("must be an http:// or https:// URL, such as https://git.example.com")
    if set(url) & set("@?#"):
        raise ValueError("must have no user, token or query; name the token's variable in token_env")
    parts = urlsplit(url)
    host, path = parts.netloc.lower(), re.sub(r"(/api/v[13])?/*$", "", parts.path, count=1)
    is_github = parts.hostname in ("github.com", "www.github.com", "api.github.com")
    if is_github and (parts.scheme, host, path) != ("https", "github.com", ""):
        raise ValueError("must be https://github.com; name owners and repositories in repos")
    return f"{parts.scheme}://{host}{path}"


def _checked_repos(glob: str) -> str:
    if not re.fullmatch(r"\*|[\w.*?-]+/[\w.*?-]+", glob.strip(), re.ASCII):
        raise ValueError('must be one owner/name, such as "acme/shop", "acme/*" or "*"')
    return glob.strip()


def _checked_host_name(host: str) -> str:
    if not re.fullmatch(r"[\w.-]+", host.strip(), re.ASCII):
        raise ValueError('must be one host\'s name, with no user or port, such as "ssh.example.com"')
    return host.strip().lower()


def _checked_host(host: str) -> str:
    if not re.fullmatch(r"(\w([\w.-]*\w)?|\[[0-9A-Fa-f:.]+\])(:\d{1,5})?", host.strip(), re.ASCII):
        raise ValueError('must be one host, such as "mirror.internal", "10.0.0.5:8081" or "[fd00::5]"')
    return host.strip().lower()


def _checked_mcp_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9]+([_-][A-Za-z0-9]+)*", name):
        raise ValueError("must be ASCII letters and digits, with single - or _ between them")
    return name


def _checked_tool(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_./-]+", name):
        raise ValueError("must be one tool's name, with no wildcard; leave tools out to grant them all")
    return name


def _checked_variable(name: str) -> str:
    if not re.fullmatch(r"[^=\s,$\[\]]+", name):
        raise ValueError('must be one variable\'s name, without a value; list several as ["A", "B"]')
    if name.upper().startswith(ENV_PREFIX):
        raise ValueError(f"must not start with {ENV_PREFIX}: a model never gets the fleet's own settings")
    return name


def _not_a_shell_line(value: object) -> object:
    if isinstance(value, str) and len(value.split()) > 1:
        raise ValueError('must be a list, such as ["python3", "model.py"]: no shell splits it')
    return value


def _within_checkout(folder: str) -> str:
    if folder.startswith(("/", "~")) or posixpath.normpath(folder).split("/")[0] == "..":
        raise ValueError('must be a folder inside the checkout, relative to its top, such as "backend"')
    return folder


def _checked_reports(glob: str) -> str:
    parts = glob.split("/")
    if glob.startswith(("/", "~")) or ".." in parts or any("**" in part and part != "**" for part in parts):
        raise ValueError('must be a path or glob below the gate\'s cwd, such as "build/reports/*.xml"')
    if not any(part.strip(".*") for part in parts):
        raise ValueError('must name the reports or their folder, such as "report.xml"')
    return glob


def _as_path(value: object) -> object:
    if isinstance(value, str) and (not value.strip() or "\0" in value):
        raise ValueError("must be a folder's path")
    return value


def _as_variable_value(value: object) -> object:
    return str(value).lower() if isinstance(value, bool) else value


def as_stage_map(value: object) -> object:
    """One number stands for every stage."""
    return dict.fromkeys(DEFAULT_STALL_SECONDS, value) if isinstance(value, str | int | float) else value


def _over_default_stalls(seconds: dict[str, float]) -> dict[str, float]:
    return DEFAULT_STALL_SECONDS | seconds


def _checked_bound(value: Any) -> float:
    with suppress(TypeError, ValueError, OverflowError):
        if (0 < (usd := float(value)) <= 10**9 or usd == math.inf) and not isinstance(value, bool):
            return usd
    raise ValueError("must be a number above 0 and up to 1,000,000,000, or inf for no limit")


_AmountOrInf = Annotated[
    float,
    BeforeValidator(_checked_bound),
    PlainSerializer(lambda usd: "inf" if usd == math.inf else usd),  # JSON has no such number
    WithJsonSchema({"anyOf": [{"type": "number", "exclusiveMinimum": 0}, {"const": "inf"}]}),
]
_Url = Annotated[Filled, AfterValidator(_checked_url)]
_Variable = Annotated[Text, AfterValidator(_checked_variable)]
_Command = Annotated[Many[Text], BeforeValidator(_not_a_shell_line)]
_Environment = dict[_Variable, Annotated[Text, BeforeValidator(_as_variable_value)]]
_StageSeconds = Annotated[dict[Key, Amount], BeforeValidator(as_stage_map)]
_STALL_HELP = (
    "How long a call may make no progress. One number covers every stage. "
    "A table changes only the stages that it names."
)


class CallLimits(Written):
    """The limits that a model can override. `model_fields_set` tells which ones the user set."""

    max_attempts: Count = Field(
        default=3, description="How often a step is tried, after failures such as a crash."
    )
    timeout_seconds: Amount = Field(default=3600, description="The longest that one call may take.")
    launch_grace_seconds: Amount = Field(default=60, description="How long a CLI may print nothing at all.")
    stall_seconds: _StageSeconds = Field(default=DEFAULT_STALL_SECONDS, description=_STALL_HELP)
    stall_confirm_seconds: AmountOrZero | None = Field(
        default=None,
        description="A further wait that confirms a stall, or 0 for none. Default: half of `stall_seconds`.",
    )


class Limits(CallLimits):
    """Bounds on calls and runs."""

    stall_seconds: Annotated[_StageSeconds, AfterValidator(_over_default_stalls)] = Field(
        default=DEFAULT_STALL_SECONDS, description=_STALL_HELP
    )
    lease_seconds: Annotated[float, Field(ge=1, le=10**9, allow_inf_nan=False), AS_NUMBER] = Field(
        default=10, description="How long a worker may be silent before its calls run elsewhere. At least 1."
    )
    checkpoint_seconds: _AmountOrInf = Field(
        default=30,
        description="How often a running call's work is stored, if it has changed. With `inf`, only when "
        "the call ends.",
    )
    max_workspace_mb: Amount = Field(
        default=4096,
        description="The largest workspace, in MiB. Where Redis is the store, a folder's default is 256.",
    )
    default_budget_usd: _AmountOrInf = Field(
        default=DEFAULT_BUDGET_USD,
        description="The budget of a job that sets no `budget.usd`, at list price. `inf` lifts it.",
    )
    max_budget_usd: Amount | None = Field(default=None, description="The largest budget of any job.")


class McpServer(Written):
    """An MCP server that speaks on stdin and stdout."""

    command: _Command = Field(description="The program and its arguments. No shell is used.")
    pass_env: Many[_Variable] = Field(default=[], description="Names of the worker's variables that it gets.")
    env: _Environment = Field(default={}, repr=False, description="Variables to set for it.")
    tools: Many[Annotated[Text, AfterValidator(_checked_tool)]] = Field(
        default=[], description="The tools that the model may use. Default: all."
    )


class ModelSettings(CallLimits):
    """A runtime, a model id and an effort, under a name of your choice."""

    runtime: Filled = Field(
        description="`claude`, `codex`, `gemini`, `opencode`, `anthropic`, `openai`, `command`, or a "
        "plugin's name.",
        examples=list(RUNTIMES),
    )
    model_id: Filled | None = Field(
        default=None,
        description="The vendor's name for the model. `anthropic`, `openai` and `opencode` require it. "
        "Default: the CLI's own.",
    )
    effort: Filled | None = Field(
        default=None,
        description="How hard the model reasons, in the vendor's own words. Default: the CLI's own.",
    )
    executable: Filled | None = Field(
        default=None, description="The path of the CLI. Default: found on `PATH`."
    )
    command: _Command = Field(
        default=[],
        description="Required by the `command` runtime: the program and its arguments. No shell is used.",
    )
    output: Literal["text", "jsonl"] = Field(default="text", description="What `command` prints.")
    pass_env: Many[_Variable] = Field(
        default=[],
        description="Names of the worker's variables that a call gets, such as an API key. Never "
        "`OKSTRA_WORKERS_*`.",
    )
    env: _Environment = Field(default={}, repr=False, description="Variables to set for each call.")
    account: Filled | None = Field(
        default=None,
        description="Models with the same account share rate limits. Default: the host and port of "
        "`base_url`, else the runtime; for `command`, the model's name.",
    )
    fallback: Filled | None = Field(
        default=None,
        description="A model to use while a limit pauses this one. On the same account it needs another "
        "`model_id`, and serves only while this model alone is paused.",
    )
    allow_overage: bool = Field(
        default=False,
        description="Whether calls go on, as paid overage, once a subscription is used up. Only the "
        "configuration of the worker that makes the call counts.",
    )
    context_tokens: Count = Field(
        default=128_000, description="How many tokens a prompt may hold. Only a batch's summary uses this."
    )
    shell_commands: Many[Filled] = Field(
        default=[],
        description="Narrows its shell to these commands, with any further arguments. Default: any command.",
    )
    mcp_servers: dict[Annotated[Key, AfterValidator(_checked_mcp_name)], McpServer] = Field(
        default={}, description="MCP servers that its packets may use, by name."
    )
    price: Price | None = Field(default=None, description="Its prices, if they are not on the list.")
    base_url: Annotated[Filled, AfterValidator(_checked_base_url)] | None = Field(
        default=None,
        description="The server for `anthropic` and `openai`, such as `http://127.0.0.1:11434/v1`. Default: "
        "`ANTHROPIC_BASE_URL` or `OPENAI_BASE_URL`, else the vendor's.",
    )
    options: dict[str, Any] = Field(
        default={},
        repr=False,
        description="A plugin's own settings. For `anthropic` and `openai`, further fields of each request.",
    )


class Gate(Written):
    """A command that must exit 0."""

    command: _Command = Field(description="The program and its arguments. No shell is used.")
    setup: _Command = Field(
        default=[], description="A command that prepares the checkout. Its result is cached."
    )
    cwd: Annotated[Filled, AfterValidator(_within_checkout)] = Field(
        default=".", description="The folder within the checkout where both commands run."
    )
    env: _Environment = Field(default={}, repr=False, description="Variables to set for both commands.")
    pass_env: Many[_Variable] = Field(
        default=[], description="Names of the worker's variables that both get."
    )
    junit: Annotated[Filled, AfterValidator(_checked_reports)] | None = Field(
        default=None,
        description="A path or glob, from `cwd`, of the JUnit reports that the command writes. Needless for "
        "pytest, unittest, Jest, Vitest, Node's runner and Go.",
    )
    timeout_seconds: Amount = Field(default=1800, description="The longest that each command may take.")
    sandbox: bool = Field(
        default=True, description="If false, a model's code runs with all the rights of the worker's user."
    )


class SandboxSettings(Written):
    """What a confined command may reach and use."""

    allow_hosts: Many[Annotated[Filled, AfterValidator(_checked_host)]] = Field(
        default=[], description="Private hosts that a set-up may reach, each as `host` or `host:port`."
    )
    memory_mb: Count = Field(
        default=8192,
        description="The most memory for the processes of a gate, a set-up or a call with a shell.",
    )
    processes: Count = Field(
        default=1024, description="The most processes that one of them may have at once."
    )
    disk_mb: Count = Field(default=16384, description="The most that one of them may write.")


class Account(Written):
    """Models that share rate limits."""

    max_parallel: Count | None = Field(default=None, description="The most calls at once, across the fleet.")


class Token(Written):
    """A bearer token for the HTTP API."""

    token_env: Filled | None = Field(
        default=None, description="The variable that holds the token. `serve` does not start if it is empty."
    )
    token_sha256: Filled | None = Field(
        default=None, description='The token\'s hash, as from `printf %s "$TOKEN" | sha256sum`.'
    )
    scopes: Many[Literal["submit", "read", "control", "admin"]] = Field(
        default=["submit", "read"], description="The kinds of request that it may make."
    )
    tenant: Filled | None = Field(
        default=None,
        description="Whose runs and files it sees. `*` is all, and needs `admin`. Default: the token's name.",
    )
    requests_per_minute: Count = Field(default=60_000, description="Its rate limit, across all API servers.")
    max_budget_usd: Amount | None = Field(default=None, description="The largest budget of one of its runs.")
    daily_usd: Amount | None = Field(
        default=None,
        description="What its runs may spend in a UTC day. Then their calls stop, and it cannot submit or "
        "resume.",
    )
    max_stored_mb: Amount | None = Field(
        default=None,
        description="What its tenant's runs and uploads may hold, in MiB, compressed. Default: 8192, and at "
        "most 40% of Redis's memory; no limit for the tenant `*`.",
    )
    models: Many[Filled] = Field(default=[], description="The models that its runs may call. Default: all.")
    max_access: Access = Field(default="write", description="The most access that its jobs may have.")


class ForgeSettings(Written):
    """A forge to which runs may be delivered."""

    kind: Literal["github", "gitea"] = Field(description="`gitea` also serves Forgejo.")
    url: Annotated[Filled, AfterValidator(_checked_forge_url)] = Field(
        description="The address of its web pages, such as `https://github.com`."
    )
    token_env: Filled = Field(description="The variable that holds its token.")
    repos: Many[Annotated[Filled, AfterValidator(_checked_repos)]] = Field(
        default=[],
        description="Where it may deliver, such as `acme/*`. Default: anywhere for your own commands, and "
        "nowhere for a fleet.",
    )
    tenants: Many[Filled] = Field(
        default=[], description="For whom it may. `*` is all. Default: `local` alone."
    )
    ssh_hosts: Many[Annotated[Filled, AfterValidator(_checked_host_name)]] = Field(
        default=[], description="Other names that it has in ssh remotes, such as an alias in `~/.ssh/config`."
    )
    poll_seconds: Amount = Field(
        default=15, description="The shortest wait between looks at a pull request. An idle one gets fewer."
    )


class Api(Written):
    """What remote callers may do."""

    tokens: dict[Key, Token] = Field(
        default={}, description="The tokens, by name. Default: the first start makes one."
    )
    allowed_repos: Many[Filled] = Field(
        default=[], description="URL prefixes for a job's `workspace.repo`. Default: none is allowed."
    )
    allowed_callbacks: Many[Filled] = Field(
        default=[], description="URL prefixes for a job's `callbackUrl`. Default: none is allowed."
    )
    allow_unsandboxed_gates: bool = Field(
        default=False, description="Lets remote jobs use gates that have `sandbox = false`."
    )


class Settings(Written):
    """The contents of okstra.toml. Every setting is optional."""

    redis_url: Annotated[_Url, AfterValidator(_checked_redis_url)] | None = Field(
        default=None,
        repr=False,
        description="The fleet's server: `redis://`, `rediss://`, `unix://`, `redis+socket://` or "
        "`sentinel://`. Default: an embedded server.",
    )
    broker_url: _Url | None = Field(
        default=None,
        repr=False,
        description="Celery's broker. It needs `redis_url` too. Default: `redis_url`.",
    )
    store_url: Annotated[Filled, AfterValidator(checked_store_url)] | None = Field(
        default=None,
        repr=False,
        description="Where snapshots, logs and large texts are kept: `s3://bucket/prefix` or "
        "`file:///shared/folder`. Default: a folder in `state_dir` when embedded; else the store that the "
        "fleet's workers have, or Redis.",
    )
    state_dir: Annotated[Path, BeforeValidator(_as_path)] = Field(
        default_factory=lambda: user_state_path("okstra-workers"),
        description="Where this machine keeps its data. Default: the user's state folder.",
    )
    require_proven_isolation: bool = Field(
        default=False,
        description="Refuses a model that cannot prove that it has only the granted tools, and a gate with "
        "`sandbox = false`.",
    )
    log_format: Literal["text", "json"] = Field(
        default="text", description="How workers and the API write logs."
    )
    retention_days: AmountOrZero = Field(
        default=7, description="How long ended runs keep their snapshots and raw logs. 0 keeps them for good."
    )
    webhook_secret_env: dict[Key, Filled] = Field(
        default={},
        description="For each tenant, the variable that holds its webhook secret. Default: one is made.",
    )
    roles: Roles = Field(default_factory=Roles, description="Which model does what.")
    models: dict[Key, ModelSettings] = Field(
        default={}, description="The models, by name. Default: the first logged-in `claude` or `codex`."
    )
    accounts: dict[Key, Account] = Field(default={}, description="Limits by account name.")
    agent_dirs: Many[Filled] = Field(default=[], description="Folders of agents' Markdown files.")
    gates: dict[Key, Gate] = Field(default={}, description="Commands that jobs can name as checks.")
    forges: dict[Key, ForgeSettings] = Field(
        default={},
        description="Forges, by name. Default: github.com, with the submitter's own token, on that machine.",
    )
    sandbox: SandboxSettings = Field(
        default_factory=SandboxSettings, description="Limits on shells, set-ups and gates."
    )
    api: Api = Field(default_factory=Api, description="What remote callers may do.")
    limits: Limits = Field(default_factory=Limits, description="Limits on calls and runs.")


def programs_of(settings: Settings) -> dict[str, ModelSettings | McpServer | Gate]:
    """All that is given variables, by its place in the configuration."""
    return {
        **{f"models.{name}": model for name, model in settings.models.items()},
        **{
            f"models.{name}.mcp_servers.{key}": server
            for name, model in settings.models.items()
            for key, server in model.mcp_servers.items()
        },
        **{f"gates.{name}": gate for name, gate in settings.gates.items()},
    }


def account_of(name: str, model: ModelSettings) -> str:
    """Who shares this model's rate limits."""
    if model.account:
        return model.account
    if model.base_url:
        return model.base_url.partition("://")[2].partition("/")[0]
    return name if model.runtime == "command" else model.runtime


def vendor_model_of(name: str, model: ModelSettings) -> str:
    """Who, on one account, shares a limit on a single model."""
    if model.model_id:
        return model.model_id
    return f"{model.runtime} default" if model.runtime in CLI_RUNTIMES else name


def mcp_grants(model: ModelSettings) -> list[str]:
    """`server` where all its tools are granted, else `server.tool` for each."""
    return [
        grant
        for name, server in model.mcp_servers.items()
        for grant in [f"{name}.{tool}" for tool in server.tools] or [name]
    ]
