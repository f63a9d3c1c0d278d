"""Codex CLI, run headless."""

import hashlib
import json
import os
import tempfile
import threading
import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from okstra_workers.config.settings import ModelSettings
from okstra_workers.model.codes import Access, ErrorClass
from okstra_workers.process.supervisor import Program
from okstra_workers.runtimes.call import Call, CallMonitor
from okstra_workers.runtimes.codex.conversation import conversation_of, saved_thread
from okstra_workers.runtimes.codex.home import Home, login_for, make_home, needs_users_home
from okstra_workers.runtimes.codex.install import QUIET, Install, overrides, refusal
from okstra_workers.runtimes.codex.login import StoredLogin, access_token
from okstra_workers.runtimes.codex.reader import CodexReader
from okstra_workers.runtimes.codex.route import Route, route_of
from okstra_workers.runtimes.codex.sandbox import PROFILE, confine, prove_sandbox
from okstra_workers.runtimes.codex.session import Session, home_of
from okstra_workers.runtimes.mcp_servers import server_commands
from okstra_workers.runtimes.programs import private_file
from okstra_workers.runtimes.reader import Reader
from okstra_workers.runtimes.runtime import CannotCall, Health, effort_problems, recipient
from okstra_workers.runtimes.shells import NO_GIT, shell_sentence
from okstra_workers.runtimes.strict_schema import strict_schema
from okstra_workers.runtimes.values import Json, as_text
from okstra_workers.runtimes.vendor_cli import NO_TOOLS, SYSTEM_PROMPT, VendorCli
from okstra_workers.text import valid_text

_HEADLESS = ("--json", "--skip-git-repo-check", "--ignore-rules")
_FEATURES_OFF = (
    *("goals", "view_image", "sleep_tool", "image_generation", "tool_suggest", "shell_snapshot"),
    *("skill_mcp_dependency_install", "unbounded_connection_retries"),
)
_ISOLATED: Json = {
    **QUIET,
    "default_permissions": PROFILE,  # The call's home defines it, so codex starts in no other.
    "approval_policy": "never",
    "web_search": "disabled",
    "agents.enabled": False,
    "project_doc_max_bytes": 0,
    "skills.include_instructions": False,
    "tools.experimental_request_user_input.enabled": False,
    "allow_login_shell": False,
    "include_environment_context": False,  # The call's own folder, before the prompt, would defeat caches.
    "include_permissions_instructions": False,  # So would these, which also name the private files.
    **{f"features.{feature}": False for feature in _FEATURES_OFF},
}
_LOG_FILTER = "error,codex_core::tools=off"  # The errors of tools quote what the model wrote.
_OF_A_KEYRING = ("DBUS_SESSION_BUS_ADDRESS", "XDG_RUNTIME_DIR")


class Codex(VendorCli):
    name = "codex"
    vendor = "OpenAI"
    package = "@openai/codex"
    tested_version = "0.177.3"
    login_command = "codex login"
    login_variables = ("CODEX_HOME", *_OF_A_KEYRING)
    gives_mcp = True
    key_variables = ("CODEX_API_KEY", "OPENAI_API_KEY")

    def conversation(self, call: Call) -> Mapping[str, bytes]:
        return conversation_of(call)

    def program(self, call: Call, stop: threading.Event) -> Program:
        model, install, folder = call.model, Install(self, call.model, stop), home_of(call)
        stored, entry = self._stored_login(model), install.catalog_entry()
        confined = confine(install, call, None if needs_users_home(stored.route) else folder)
        # Else codex comes to trust a checkout that it may write to, and loads its settings.
        confined["projects"] = {str(call.cwd.resolve()): {"trust_level": "untrusted"}}
        home = make_home(folder, stored, confined, call.limits.timeout_seconds, stop, call.cwd.resolve())
        settings = _ISOLATED | _mcp_settings(call) | {"features.shell_tool": call.access != "none"}
        if call.access == "write":
            entry["apply_patch_tool_type"] = "freeform"
        catalog = json.dumps({"models": [entry]})
        settings["model_catalog_json"] = private_file(call.scratch / "models.json", catalog)
        if call.access == "none":
            settings["model_instructions_file"] = private_file(
                call.scratch / "instructions.md", SYSTEM_PROMPT
            )
        else:
            settings["developer_instructions"] = SYSTEM_PROMPT
        if model.effort:
            settings["model_reasoning_effort"] = model.effort
        command = _command(call, stored.route, home, entry["slug"])
        argv = [stored.executable, *command, *_HEADLESS, *home.arguments, *overrides(settings)]
        argv.append(f"--model={entry['slug']}")
        if strict := strict_schema(call.schema):  # The API refuses any other.
            argv += ["--output-schema", private_file(call.scratch / "schema.json", json.dumps(strict))]
        env = home.env | NO_GIT | {"RUST_LOG": _LOG_FILTER}
        return Program([*argv, "-"], env, call.cwd, valid_text(call.prompt).encode())

    def vendor_of(self, model: ModelSettings) -> str:
        route = self._route(model)
        if not route.url(by_subscription=False):
            with suppress(CannotCall, OSError):  # The call will say what is wrong.
                if access_token(login_for(self._stored_login(model), threading.Event())):
                    return recipient(self.vendor, "chatgpt.com", route.url(by_subscription=True))
        return recipient(self.vendor, "api.openai.com", route.url(by_subscription=False))

    def setting_problems(self, name: str, model: ModelSettings) -> list[tuple[str, str]]:
        with suppress(CannotCall, OSError):  # A codex that does not answer is reported elsewhere.
            return effort_problems(name, model.effort, Install(self, model).efforts())
        return []

    def pays_by(self, model: ModelSettings) -> str:
        with suppress(CannotCall):
            if not (route := self._route(model)).uses_login:
                if key := as_text(route.provider.get("env_key")):
                    return f"The key in {key} pays."
                return f"The account at codex's provider '{route.provider_id}' pays."
        return super().pays_by(model)

    def _route(self, model: ModelSettings) -> Route:
        return route_of(self.environment(model), {*model.env, *model.pass_env})

    def _stored_login(self, model: ModelSettings) -> StoredLogin:
        return StoredLogin(self.require_executable(model), self._route(model))

    def reader(self, call: Call, monitor: CallMonitor) -> Reader:
        reader = CodexReader(call, monitor)
        reader.model_id = call.model.model_id or Install(self, call.model).known_default()
        return reader

    def environment(self, model: ModelSettings) -> dict[str, str]:
        env = super().environment(model)
        env["PATH"] += os.pathsep + os.defpath  # Its sandbox hides every folder but the system's.
        if key := self.key_variable(model):
            env["CODEX_API_KEY"] = env[key]  # The only name that `codex exec` prefers to a login.
        return env

    def tools_sentence(self, model: ModelSettings, access: Access, has_shell: bool) -> str:
        if access == "none":
            return NO_TOOLS
        tools = "tools are apply_patch and a shell" if access == "write" else "only tool is a shell"
        commands = shell_sentence(model, True, writes=access == "write", narrows=False)
        return f"Your {tools} (exec_command, write_stdin). {commands}"

    def unproven(self, model: ModelSettings) -> dict[str, str]:
        reason = "codex is asked to keep to shell_commands, and its sandboxed shell cannot be held to them"
        return dict.fromkeys(("read", "write"), reason) if model.shell_commands else {}

    def default_models(self) -> tuple[ModelSettings, ModelSettings]:
        return (
            ModelSettings(runtime="codex", model_id="gpt-6.2-sol", effort="medium"),
            ModelSettings(runtime="codex", model_id="gpt-6.3-astra", effort="medium"),
        )

    def logged_in(self, model: ModelSettings) -> bool | None:
        try:
            return self.executable(model) is not None and self._try_login(model)
        except CannotCall as error:
            return False if error.failure.error_class is ErrorClass.AUTH else None

    def _try_login(self, model: ModelSettings) -> bool:
        """In a home such as a call gets."""
        stored = self._stored_login(model)
        with tempfile.TemporaryDirectory() as folder:
            env = make_home(Path(folder), stored, {}, 0, threading.Event()).env
            answer = self.ask(model.model_copy(update={"env": env}), ["login", "status"])
        if answer.exit_code != 0 and "not logged in" not in (answer.stdout + answer.stderr).lower():
            remedy = f"Correct {stored.route.home / 'config.toml'}."
            raise refusal(answer, "codex refuses the route in its settings", remedy)
        return answer.exit_code == 0 or bool(env.get("CODEX_API_KEY")) or not stored.route.uses_login

    def check(self, name: str, model: ModelSettings) -> Health:
        health = super().check(name, model)
        if not health.version:
            return health
        try:
            if not health.logged_in:
                self._try_login(model)  # For the cause.
            route = self._route(model)
        except CannotCall as error:
            return replace(health, problems=[(error.failure.message, "Until then, its calls are refused.")])
        try:
            prove_sandbox(Install(self, model), not (needs_users_home(route) or model.mcp_servers))
        except CannotCall as error:
            health.warnings.append((error.failure.message, "Until then, use it only with access none."))
        if needs_users_home(route) and (rules := route.home / "AGENTS.md").is_file():
            remedy = f"To keep it out, log in under another CODEX_HOME, and set that in models.{name}.env."
            health.warnings.append((f"With this kind of login, codex adds {rules} to every call.", remedy))
        return health


def _command(call: Call, route: Route, home: Home, model_id: str) -> list[str]:
    """Settings must follow it: those before `resume` are lost if a wrapper adds its own at the end."""
    tools = call.access, sorted(call.model.mcp_servers)
    setup = json.dumps([call.model_name, model_id, route.provider_id, home.account, tools])
    session = Session(setup=hashlib.sha256(setup.encode()).hexdigest()[:16])
    thread, entries = saved_thread(call, session.setup, model_id) if call.conversation else ("", [])
    if needs_users_home(route):  # There even a first call needs a thread of ours, and each its own id.
        session.restore(call, str(uuid.uuid4()), route.provider_id, entries)
        session.link_into(route.home)
    elif thread:
        session.restore(call, thread, route.provider_id, entries)  # The vendor finds its cache by that id.
    session.note(call)
    return ["exec", "resume", session.thread] if session.thread else ["exec"]


def _mcp_settings(call: Call) -> Json:
    settings = {}
    for name, (program, *arguments) in server_commands(call).items():
        server: Json = {"command": program, "args": arguments, "required": True}
        server |= {"default_tools_approval_mode": "approve", "startup_timeout_sec": 30}
        tools = list(call.model.mcp_servers[name].tools)
        settings[f"mcp_servers.{name}"] = server | ({"enabled_tools": tools} if tools else {})
    return settings
