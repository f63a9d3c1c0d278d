"""Codex CLI, run headless."""

import json
import os
import threading
from pathlib import Path

from okstra_workers.contracts.calls import Usage
from okstra_workers.contracts.codes import Access, ErrorClass
from okstra_workers.contracts.settings import ModelSettings
from okstra_workers.process import Program
from okstra_workers.runtimes.call import Call, CallMonitor
from okstra_workers.runtimes.codex_install import CodexInstall, overrides
from okstra_workers.runtimes.failures import LIMITS, class_in, failure_of
from okstra_workers.runtimes.mcp_servers import server_commands
from okstra_workers.runtimes.reader import Failure, Reader
from okstra_workers.runtimes.runtime import CannotCall, Health
from okstra_workers.runtimes.shell_reads import files_shown
from okstra_workers.runtimes.strict_schema import strict_schema, without_stand_in_nulls
from okstra_workers.runtimes.values import Json, as_count, as_object, as_objects, as_text, valid_text
from okstra_workers.runtimes.vendor_cli import NO_TOOLS, SYSTEM_PROMPT, VendorCli, VendorReader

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
        reader = _CodexReader(call, monitor)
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


class _CodexReader(VendorReader):
    streams_progress = False  # It prints nothing while the model thinks or writes.

    def __init__(self, call: Call, monitor: CallMonitor) -> None:
        super().__init__(call, monitor)
        self.files_read = {}
        self._has_worked = False

    def on_event(self, event: Json) -> None:
        item = as_object(event.get("item"))
        if event["type"] == "error" or item.get("type") == "error":
            self._on_retry(as_text(event.get("message")))  # Or a warning: successful calls have both.
            return
        self.progress()
        self.waiting_out = None
        self.allow_silence_of(self.call.stage)
        self._has_worked = self._has_worked or bool(item)
        match event["type"], item.get("type"):
            case "turn.started", _:
                self.began = True
            case "item.completed", "agent_message":
                self.text = as_text(item.get("text"))
            case "item.completed", "command_execution":
                self.text = ""  # What it said before a command is not the answer.
                self._on_command(item)
            case "item.completed", "mcp_tool_call":
                self.text = ""
                self.note_shown(None)
            case "item.completed", "file_change":
                self.text = ""
                changes = as_objects(item.get("changes")) if item.get("status") == "completed" else []
                self.note_shown([as_text(change.get("path")) for change in changes])
            case "turn.completed", _:
                self._on_completed(as_object(event.get("usage")))
            case "turn.failed", _:
                message = as_text(as_object(event.get("error")).get("message")) or "codex reported an error."
                self.failure = failure_of(class_in(message) or ErrorClass.CRASHED, message)
                self.finished = True

    def failure_without_final_event(self, exit_code: int, stderr: str) -> Failure:
        complaints = [line for line in stderr.splitlines() if line.strip() and not line.startswith("WARNING")]
        if not self.began and "required MCP servers failed" in stderr:
            return failure_of(ErrorClass.CRASHED, complaints[-1])
        if self.began and exit_code == 1 and not complaints:  # How it answers SIGTERM.
            return Failure(ErrorClass.KILLED, "codex was interrupted.")
        return super().failure_without_final_event(exit_code, stderr)

    def _on_retry(self, message: str) -> None:
        """Codex sleeps for as long as a rate limit says, even an hour. The fleet waits without a slot."""
        if not message.startswith("Reconnecting"):
            return
        error_class = class_in(message)
        self.waiting_out = failure_of(error_class, message) if error_class in LIMITS else None
        if self.waiting_out and not self._has_worked:  # Nothing is lost by ending the call now.
            self.stall_seconds = self.confirm_seconds = 0
        else:
            self.allow_silence_of(self.call.stage)

    def _on_command(self, item: Json) -> None:
        if self.files_read is None:
            return
        shown = files_shown(
            as_text(item.get("command")), as_text(item.get("aggregated_output")), self.call.cwd
        )
        self.note_shown(None if shown and item.get("exit_code") != 0 else shown)

    def _on_completed(self, usage: Json) -> None:
        self.finished = True
        if usage:
            cached = as_count(usage.get("cached_input_tokens"))
            written = as_count(usage.get("cache_write_input_tokens"))
            self.usage = Usage(
                input_tokens=max(as_count(usage.get("input_tokens")) - cached - written, 0),
                cached_input_tokens=cached,
                cache_write_tokens=written,
                output_tokens=as_count(usage.get("output_tokens")),
            )
        if self.call.schema and self.text.strip():
            self._on_structured_reply(self.call.schema)

    def _on_structured_reply(self, schema: Json) -> None:
        if strict_schema(schema) is None and (schema.get("type") != "object" or "{" in self.text):
            return  # No schema was sent, so the value may lie among fences and prose.
        try:
            reply = json.loads(self.text)
            if (restored := without_stand_in_nulls(reply, schema)) != reply:
                self.text = valid_text(json.dumps(restored, ensure_ascii=False))
        except (ValueError, RecursionError):
            self.failure = Failure(ErrorClass.BAD_STRUCTURED_OUTPUT, "The model ignored the schema.")
