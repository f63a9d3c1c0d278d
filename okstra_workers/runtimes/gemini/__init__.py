"""Gemini CLI, run headless and paid by key. Each call has a home of its own, so no login is ever used."""

import json
import os
import re
import threading
from collections.abc import Mapping
from functools import lru_cache
from os.path import lexists
from pathlib import Path

from okstra_workers.config.masking import learn_variables
from okstra_workers.config.settings import ModelSettings
from okstra_workers.model.codes import Access, ErrorClass
from okstra_workers.process.supervisor import Program
from okstra_workers.runtimes.call import Call
from okstra_workers.runtimes.gemini.conversation import conversation_of, home_of, restore
from okstra_workers.runtimes.gemini.reader import GeminiReader, recording_of
from okstra_workers.runtimes.plain_schema import is_recursive, plain_schema, rewritten
from okstra_workers.runtimes.programs import named_variables, private_file
from okstra_workers.runtimes.reader import MIB
from okstra_workers.runtimes.runtime import (
    CannotCall,
    UnknownRoute,
    host_of,
    recipient,
    settings_text,
)
from okstra_workers.runtimes.shells import NO_GIT, shell_script, shell_sentence
from okstra_workers.runtimes.strict_schema import strict_schema
from okstra_workers.runtimes.values import Json
from okstra_workers.runtimes.vendor_cli import FIRST_LINE, SYSTEM_PROMPT, VendorCli
from okstra_workers.sandbox.shell import shell_program
from okstra_workers.text import valid_text

_HEADLESS = ("--output-format=stream-json", "--extensions=none")
_FIXED_ENV = {
    # No folder is trusted. With `--skip-trust`, the checkout's GEMINI.md would load.
    "GEMINI_RESTRICTED_MODE": "true",
    "GEMINI_CLI_NO_RELAUNCH": "true",
    "GEMINI_TELEMETRY_ENABLED": "false",
}
_ISOLATED: Json = {
    # With the trust check on, it would refuse to start in a folder that it does not trust.
    "security": {"auth": {"selectedType": "gemini-api-key"}, "folderTrust": {"enabled": False}},
    "privacy": {"usageStatisticsEnabled": False},
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False, "maxAttempts": 2},
    "context": {"includeDirectoryTree": False, "fileFiltering": {"enableRecursiveFileSearch": False}},
    "advanced": {"ignoreLocalEnv": True},
    "skills": {"enabled": False},
    "hooksConfig": {"enabled": False},
    "experimental": {"enableAgents": False},
}
_READING = ("read_file", "list_directory", "glob", "grep_search")
_TOOLS: dict[Access, tuple[str, ...]] = {
    "none": ("list_directory",),  # With no tool it sends an empty declaration, which the API has refused.
    "read": _READING,
    "write": (*_READING, "replace", "write_file"),
}
# It wraps the model's line in a subshell, which notes its jobs in a file outside the sandbox.
_TAKES_LINE = """line=${2#*\\"\\' EXIT?}; line=${line%?)?__code=*}"""
# A version manager's shim for gemini or node is a script that also starts with the first `bash` on PATH.
_RUNS_SHIMS = f'case $1 in /*) exec {shell_program()} "$@"; esac'
_ANY_COMMAND = """\
[[rule]]
toolName = "run_shell_command"
decision = "allow"
priority = 999
allowRedirection = true
allowCommandSubstitution = true
"""
_SCHEMA_KEYWORDS = frozenset(
    {"type", "title", "description", "properties", "required", "additionalProperties", "$defs", "anyOf"}
    | {"items", "minItems", "maxItems", "minimum", "maximum"}
)
_DEFAULT_MODEL = "pro"  # With none named, it pays for further calls that choose one.
_MAX_PROMPT_BYTES = 6 * MIB  # More than any context window. From 8 MiB on it would be cut silently.
_MENTION = re.compile(
    r"""(?<!\\)@(?="([^"\n\r]*)"|((?:\\.|[^ \t\n\r,;!?()\[\]{}."'`]|\.(?!\s|$)){1,1024}))"""
)
_BASE_URL = "GOOGLE_GEMINI_BASE_URL"
_CARRIED = (
    _BASE_URL,
    "GEMINI_CLI_CUSTOM_HEADERS",
    "GEMINI_API_KEY_AUTH_MECHANISM",
    "GOOGLE_GENAI_API_VERSION",
)
_ASSIGNMENT = re.compile(
    r"""^\s*(?:export\s+)?(\w+)(?:\s*=|:\s)[ \t]*(?:(["'`])(.*?)\2|([^#\n]*))""", re.MULTILINE | re.DOTALL
)


class Gemini(VendorCli):
    name = "gemini"
    vendor = "Google"
    package = "@google/gemini-cli"
    tested_version = "0.72.0"
    key_variables = ("GEMINI_API_KEY",)
    reader = GeminiReader

    def conversation(self, call: Call) -> Mapping[str, bytes]:
        return conversation_of(call)

    def program(self, call: Call, stop: threading.Event) -> Program:
        model, home = call.model, home_of(call)
        argv = [self.require_executable(model), *_HEADLESS, f"--model={model.model_id or _DEFAULT_MODEL}"]
        argv.append(f"--record-responses={recording_of(call)}")
        if not self.key_variable(model):
            raise CannotCall(ErrorClass.AUTH, f"gemini has no key. {self.login_remedy(call.model_name)}")
        for folder in (".gemini", "tmp", "empty"):
            (home / folder).mkdir(parents=True, exist_ok=True)
        (home / ".gemini/settings.json").write_text(json.dumps(_settings(call)), encoding="utf-8")
        argv += [f"--session-file={restore(call)}"] if call.conversation else []
        env = self.environment(model) | _route_variables(model)
        env |= {
            "GEMINI_CLI_HOME": str(home),
            "TMPDIR": str(home / "tmp"),  # Its reports of errors hold the prompt.
        }
        if call.access == "none":
            env["GEMINI_SYSTEM_MD"] = private_file(home / "system.md", SYSTEM_PROMPT)
        else:
            private_file(home / ".gemini/GEMINI.md", SYSTEM_PROMPT)  # It appends this to its own.
        if call.shell:  # It has no setting for its shell, and starts the first `bash` on PATH.
            (call.scratch / "bin").mkdir()
            argv.append(f"--admin-policy={private_file(home / 'shell.toml', _ANY_COMMAND)}")
            script = Path(shell_script(call, f"{_RUNS_SHIMS}\n{_TAKES_LINE}", name="bin/bash"))
            env |= NO_GIT | {"PATH": f"{script.parent}{os.pathsep}{env['PATH']}"}
        cwd = home / "empty" if call.access == "none" else call.cwd
        return Program(argv, env, cwd, _stdin(call.prompt, cwd))

    def environment(self, model: ModelSettings) -> dict[str, str]:
        return super().environment(model) | _FIXED_ENV

    def tools_sentence(self, model: ModelSettings, access: Access, has_shell: bool) -> str:
        if access == "none":
            return "You have no files, and list_directory shows an empty folder: work from this prompt alone."
        *tools, last = _tools_of(access, has_shell)
        commands = shell_sentence(model, has_shell, writes=access == "write")
        commands += " It refuses git commands." * has_shell  # As in any folder that gemini does not trust.
        return f"Your tools are {', '.join(tools)} and {last}, within the working directory. {commands}"

    def unproven(self, model: ModelSettings) -> dict[str, str]:
        return {"none": "gemini is offered one tool, which lists an empty folder"}

    def vendor_of(self, model: ModelSettings) -> str:
        env = self.environment(model) | _route_variables(model)
        return recipient(self.vendor, "generativelanguage.googleapis.com", env.get(_BASE_URL))

    def setting_problems(self, name: str, model: ModelSettings) -> list[tuple[str, str]]:
        problems = []
        try:
            _route_variables(model)
        except UnknownRoute as error:
            problems.append(error.problem)
        if model.mcp_servers:
            problem = "gemini starts MCP servers only where it also loads the checkout's own instructions."
            problems.append((problem, f"Remove models.{name}.mcp_servers, or use another runtime."))
        if _is_before_gemini_3(model):
            form, wanted = r"-1|[0-9]{1,7}", 'a number of thinking tokens, such as "8192"'
        else:
            form, wanted = "minimal|low|medium|high", "minimal, low, medium or high"
        if model.effort and not re.fullmatch(form, model.effort.lower()):
            problem = f"The model '{name}' has no effort {model.effort!r}."
            problems.append((problem, f"Set models.{name}.effort to {wanted}."))
        return problems

    def login_remedy(self, name: str) -> str:
        return f"Name GEMINI_API_KEY in models.{name}.pass_env: a Google login is never used."

    def pays_by(self, model: ModelSettings) -> str:
        return super().pays_by(model) if self.key_variable(model) else "Only a key can pay."


def _is_before_gemini_3(model: ModelSettings) -> bool:
    return bool(re.search(r"gemini-[12]\.", model.model_id or ""))


def _tools_of(access: Access, has_shell: bool) -> list[str]:
    """grep_search runs outside the sandbox, and would follow a link that a command has made."""
    return ["run_shell_command" if has_shell and tool == "grep_search" else tool for tool in _TOOLS[access]]


def _settings(call: Call) -> Json:
    tools = _tools_of(call.access, call.shell is not None)
    override = {
        "match": {"overrideScope": "core"},
        "modelConfig": {"generateContentConfig": _generation(call)},
    }
    return _ISOLATED | {"tools": {"core": tools}, "modelConfigs": {"customOverrides": [override]}}


def _generation(call: Call) -> Json:
    effort = call.model.effort
    if _is_before_gemini_3(call.model):  # These take no schema beside tools.
        return {"thinkingConfig": {"thinkingBudget": int(effort)}} if effort else {}
    config: Json = {"thinkingConfig": {"thinkingLevel": effort.upper()}} if effort else {}
    if form := _response_schema(call.schema):
        config |= {"responseMimeType": "application/json", "responseJsonSchema": form}
    return config


def _response_schema(schema: Json | None) -> Json | None:
    """The API keeps a reply to the named properties, as strict mode does, and takes no recursion."""
    if not (strict_schema(schema) and (plain := plain_schema(schema))):
        return None
    form = rewritten(plain, _in_geminis_keywords)
    # In its settings, gemini would replace `$GEMINI_API_KEY` with that variable's value.
    names_a_variable = re.search(r'\$(?!ref"|defs["/])[\w{]', json.dumps(form))
    return None if names_a_variable or is_recursive(form) else form


def _in_geminis_keywords(node: Json) -> Json:
    if "$ref" in node:
        return {"$ref": node["$ref"]}
    has_plain_enum = all(type(value) in (str, int, float) for value in node.get("enum", []))
    return {k: v for k, v in node.items() if k in _SCHEMA_KEYWORDS or (k == "enum" and has_plain_enum)}


def _stdin(prompt: str, cwd: Path) -> bytes:
    """`@path` would upload that file or folder, with no event. Only such mentions are escaped."""

    @lru_cache(1024)
    def escaped(quoted: str | None, bare: str | None) -> str:
        path = quoted or re.sub(r"\\(.)", r"\1", bare or "")
        names = {path, path.partition(":")[0], path.partition("#")[0]} - {""}
        return "\\@" if any(lexists(cwd / name) for name in names) else "@"

    text = _MENTION.sub(lambda found: escaped(found[1], found[2]), valid_text(FIRST_LINE + prompt)).encode()
    if len(text) > _MAX_PROMPT_BYTES:
        message = f"gemini takes a prompt of {_MAX_PROMPT_BYTES // MIB} MiB at most."
        raise CannotCall(ErrorClass.CONTEXT_TOO_LONG, message)
    return text


def _route_variables(model: ModelSettings) -> dict[str, str]:
    """The gateway that gemini uses in the user's terminal, which a call's private home would hide.

    Raises `UnknownRoute`, unless the model's own variables name a host.
    """
    own = named_variables(model)
    try:
        terminal = _env_file() | dict(os.environ)
    except UnknownRoute:
        if _BASE_URL not in own:
            raise
        terminal = dict(os.environ)
    if _BASE_URL in own and host_of(own[_BASE_URL]) != host_of(terminal.get(_BASE_URL, "")):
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
    text = settings_text(path)
    return {name: quoted or plain.strip() for name, _, quoted, plain in _ASSIGNMENT.findall(text)}
