"""Codex CLI, run headless."""

import json
import os
import threading
from pathlib import Path

from okstra_workers.contracts.codes import Access
from okstra_workers.contracts.settings import ModelSettings
from okstra_workers.process import Program
from okstra_workers.runtimes.call import Call, CallMonitor
from okstra_workers.runtimes.codex_install import CodexInstall, overrides
from okstra_workers.runtimes.codex_reader import CodexReader
from okstra_workers.runtimes.mcp_servers import server_commands
from okstra_workers.runtimes.reader import Reader
from okstra_workers.runtimes.runtime import CannotCall, Health
from okstra_workers.runtimes.strict_schema import strict_schema
from okstra_workers.runtimes.values import Json, valid_text
from okstra_workers.runtimes.vendor_cli import NO_TOOLS, SYSTEM_PROMPT, VendorCli

_HEADLESS = (
    "exec",
    "--json",
    "--skip-git-repo-check",
    "--ephemeral",
    "--ignore-user-config",
    "--ignore-rules",
)
_FEATURES_OFF = (
    *("plugins", "hooks", "apps", "goals", "view_image", "sleep_tool", "image_generation", "tool_suggest"),
    *("shell_snapshot", "skill_mcp_dependency_install", "unbounded_connection_retries"),
)
_ISOLATED: Json = {
    "approval_policy": "never",
    "web_search": "disabled",
    "agents.enabled": False,
    "project_doc_max_bytes": 0,
    "skills.include_instructions": False,
    "tools.experimental_request_user_input.enabled": False,
    "shell_environment_policy.inherit": "core",  # Hides the API key from the model's shell.
    "allow_login_shell": False,
    "include_environment_context": False,  # The call's own folder, before the prompt, would defeat caches.
    "analytics.enabled": False,
    "check_for_update_on_startup": False,
    **{f"features.{feature}": False for feature in _FEATURES_OFF},
}
_NO_SHELL: Json = {"sandbox_mode": "read-only", "features.shell_tool": False}
_NO_FOLDERS_NAMED: Json = {"include_permissions_instructions": False}  # Those list the writable ones.


class Codex(VendorCli):
    name = "codex"
    vendor = "OpenAI"
    package = "@openai/codex"
    tested_version = "0.177.3"
    login_command = "codex login"
    login_variables = ("CODEX_HOME",)
    gives_mcp = True
    key_variables = ("CODEX_API_KEY", "OPENAI_API_KEY")

    def __init__(self) -> None:
        self._install = CodexInstall(self)

    def program(self, call: Call, stop: threading.Event) -> Program:
        model, env = call.model, self.environment(call.model)
        entry = self._install.catalog_entry(model, stop)
        settings = _ISOLATED | _provider(env.get("OPENAI_BASE_URL"))
        settings |= self._sandbox(call, stop) | _mcp_settings(call)
        if call.access == "write":
            entry["apply_patch_tool_type"] = "freeform"
        settings["model_catalog_json"] = _write(call, "models.json", json.dumps({"models": [entry]}))
        settings["model_instructions_file"] = _write(call, "instructions.md", SYSTEM_PROMPT)
        if model.effort:
            settings["model_reasoning_effort"] = model.effort
        argv = [self.require_executable(model), *_HEADLESS, *overrides(settings)]
        argv.append(f"--model={model.model_id or entry['slug']}")
        if call.schema and (strict := strict_schema(call.schema)):  # The API refuses any other.
            argv += ["--output-schema", _write(call, "schema.json", json.dumps(strict))]
        return Program([*argv, "-"], env, call.cwd, valid_text(call.prompt).encode())

    def _sandbox(self, call: Call, stop: threading.Event) -> Json:
        if call.access == "none":
            return _NO_SHELL
        if call.access == "read":
            return self._install.read_only_sandbox(call.model, stop)
        (tmp := call.scratch.resolve() / "tmp").mkdir(exist_ok=True)
        return self._install.writing_sandbox(call.model, stop, tmp) | _NO_FOLDERS_NAMED

    def reader(self, call: Call, monitor: CallMonitor) -> Reader:
        reader = CodexReader(call, monitor)
        reader.model_id = call.model.model_id or self._install.known_default(call.model)
        return reader

    def environment(self, model: ModelSettings) -> dict[str, str]:
        env = super().environment(model)
        env["PATH"] += os.pathsep + os.defpath  # Its sandbox hides every folder but the system's.
        if key := self.key_variable(model):
            env["CODEX_API_KEY"] = env[key]  # The only name that `codex exec` prefers to a login.
        return env

    def tools_sentence(self, model: ModelSettings, access: Access) -> str:
        if access == "none":
            return NO_TOOLS
        if access == "write":
            named = ", ".join(f"`{command}`" for command in model.shell_commands)
            return (
                "Your tools are apply_patch and a shell (exec_command, write_stdin). They read and change "
                "the working directory, but not its .git, and cannot reach the network."
            ) + (f" These commands are provided: {named}." if named else "")
        return (
            "Your only tool is a shell (exec_command, write_stdin) that can read the working directory. "
            "It cannot change files or reach the network."
        )

    def unproven(self, model: ModelSettings) -> dict[str, str]:
        return {
            "read": "codex reads through a sandboxed shell, which can run programs and read system folders",
            "write": "codex has a sandboxed shell, which can run programs and read system folders",
        }

    def default_models(self) -> tuple[ModelSettings, ModelSettings]:
        return (
            ModelSettings(runtime="codex", model_id="gpt-6.2-sol", effort="medium"),
            ModelSettings(runtime="codex", model_id="gpt-6.3-astra", effort="medium"),
        )

    def has_login(self, model: ModelSettings) -> bool | None:
        answer = self.ask(model, ["login", "status"])
        if answer.exit_code == 0:
            return True
        return False if "not logged in" in (answer.stdout + answer.stderr).lower() else None

    def check(self, name: str, model: ModelSettings) -> Health:
        health = super().check(name, model)
        if health.version:
            try:
                self._install.read_only_sandbox(model, threading.Event())
            except CannotCall as refusal:
                health.warnings.append((refusal.failure.message, "Until then, use it only with access none."))
        env = self.environment(model)
        if (rules := Path(env.get("CODEX_HOME") or f"{env.get('HOME', '')}/.codex", "AGENTS.md")).is_file():
            remedy = f"To keep it out, log in under another CODEX_HOME, and set that in models.{name}.env."
            health.warnings.append((f"codex adds {rules} to every call.", remedy))
        return health


def _write(call: Call, name: str, text: str) -> str:
    path = call.scratch.absolute() / name
    path.write_text(text, encoding="utf-8")
    return str(path)


def _mcp_settings(call: Call) -> Json:
    settings = {}
    for name, (program, *arguments) in server_commands(call).items():
        server: Json = {"command": program, "args": arguments, "required": True}
        server |= {"default_tools_approval_mode": "approve", "startup_timeout_sec": 30}
        tools = list(call.model.mcp_servers[name].tools)
        settings[f"mcp_servers.{name}"] = server | ({"enabled_tools": tools} if tools else {})
    return settings


def _provider(base_url: str | None) -> Json:
    if not base_url:
        return {}
    provider = {"name": "okstra", "base_url": base_url, "wire_api": "responses", "requires_openai_auth": True}
    retries = {"request_max_retries": 0, "stream_max_retries": 1}
    return {"model_provider": "okstra", "model_providers.okstra": provider | retries}
