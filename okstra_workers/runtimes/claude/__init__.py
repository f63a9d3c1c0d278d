"""Claude Code, run headless."""

import json
import math
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from okstra_workers.config.settings import ModelSettings
from okstra_workers.model.codes import Access
from okstra_workers.process.supervisor import Program
from okstra_workers.runtimes.call import Call
from okstra_workers.runtimes.claude.reader import ClaudeReader
from okstra_workers.runtimes.claude.route import Route, helpers_headers, route_of
from okstra_workers.runtimes.claude.session import Session
from okstra_workers.runtimes.claude.tools import (
    mcp_argument,
    permissions_of,
    reply_schema,
    tool_variables,
    tools_of,
)
from okstra_workers.runtimes.programs import private_file
from okstra_workers.runtimes.runtime import UNKNOWN_HOST, UnknownRoute, effort_problems
from okstra_workers.runtimes.shells import shell_sentence
from okstra_workers.runtimes.values import Json, object_in
from okstra_workers.runtimes.vendor_cli import FIRST_LINE, NO_TOOLS, SYSTEM_PROMPT, VendorCli
from okstra_workers.text import valid_text

_HEADLESS = ("-p", "--output-format", "stream-json", "--verbose", "--include-partial-messages")
_ISOLATED = (
    *("--restricted", "--strict-mcp-config", "--disable-slash-commands"),
    *("--permission-prompts", "none", "--permission-mode", "dontAsk"),
)
_DEFAULT_ENV = {
    "CLAUDE_CODE_MAX_RETRIES": "2",  # Its own ten take three minutes, even for a wrong key.
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "DISABLE_AUTOUPDATER": "1",
}
_FIXED_ENV = {
    "CLAUDE_CODE_DISABLE_ATTACHMENTS": "1",  # Else `@path` in a prompt uploads that file.
    "CLAUDE_CODE_DISABLE_DEFERRED_TOOL_RESUME": "1",  # Nothing that a record names is run.
}
_EFFORTS = ("low", "medium", "high", "xhigh", "max")  # With any other, it warns and uses its default.
_EFFORT_ALIASES: dict[str | None, str] = {"med": "medium", "ultracode": "xhigh"}


class Claude(VendorCli):
    name = "claude"
    vendor = "Anthropic"
    package = "@anthropic-ai/claude-code"
    tested_version = "2.1.358"
    login_command = "claude auth login"
    login_variables = ("CLAUDE_CONFIG_DIR", "CLAUDE_CODE_OAUTH_TOKEN")
    gives_mcp = True
    key_variables = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
    reader = ClaudeReader

    def program(self, call: Call, stop: threading.Event) -> Program:
        model, route = call.model, route_of(call.model)
        session = Session(call)
        argv = [self.require_executable(model), *_HEADLESS, *_ISOLATED, *session.begin()]
        argv += ["--system-prompt" if call.access == "none" else "--append-system-prompt", SYSTEM_PROMPT]
        argv += ["--tools", ",".join(tools_of(call.access, call.shell is not None)), mcp_argument(call)]
        argv.append(_settings_argument(call.scratch, route.settings | permissions_of(call)))
        schema = json.dumps(form) if (form := reply_schema(call)) else None
        for flag, value in (
            ("--model", model.model_id),
            ("--effort", model.effort),
            ("--json-schema", schema),
            ("--max-budget-usd", _budget(call)),
        ):
            argv += [f"{flag}={value}"] if value else []
        carried = route.variables
        if route.headers_helper:
            carried |= helpers_headers(route.headers_helper, self._environment(model, carried), stop)
        env = self._environment(model, carried) | tool_variables(call)
        prompt = FIRST_LINE + call.prompt
        if folder := session.earlier_outputs:
            prompt += f"\n\nThe long outputs that were saved to files earlier are now in {folder}.\n"
        return Program(argv, env, call.cwd, valid_text(prompt).encode(), [session.litter])

    def conversation(self, call: Call) -> dict[str, bytes]:
        return Session(call).snapshot()

    def environment(self, model: ModelSettings) -> dict[str, str]:
        return self._environment(model, _route_if_readable(model).variables)

    def _environment(self, model: ModelSettings, carried: dict[str, str]) -> dict[str, str]:
        return _DEFAULT_ENV | super().environment(model) | carried | _FIXED_ENV

    def vendor_of(self, model: ModelSettings) -> str:
        return route_of(model).recipient

    def pays_by(self, model: ModelSettings) -> str:
        return _route_if_readable(model).payer or super().pays_by(model)

    def setting_problems(self, name: str, model: ModelSettings) -> list[tuple[str, str]]:
        effort = model.effort and model.effort.lower()
        problems = effort_problems(name, _EFFORT_ALIASES.get(effort, effort), _EFFORTS)
        try:
            route_of(model)
        except UnknownRoute as error:
            problems.append(error.problem)
        return problems

    def tools_sentence(self, model: ModelSettings, access: Access, has_shell: bool) -> str:
        if access == "none":
            return NO_TOOLS
        *tools, last = tools_of(access, has_shell)
        commands = shell_sentence(model, has_shell, writes=access == "write")
        if has_shell and access == "write" and not model.shell_commands:
            commands += " Where Edit refuses a settings file, you may use `git apply`."
        return f"Your tools are {', '.join(tools)} and {last}, within the working directory. {commands}"

    def reports_cost(self, model: ModelSettings) -> bool:
        return True

    def default_models(self) -> tuple[ModelSettings, ModelSettings]:
        fast, strong = (ModelSettings(runtime="claude", model_id=name) for name in ("sonnet", "opus"))
        return fast, strong

    def has_login(self, model: ModelSettings) -> bool | None:
        with tempfile.TemporaryDirectory() as folder:
            settings = _settings_argument(Path(folder), _route_if_readable(model).settings)
            status = self.ask(model, ["--restricted", settings, "auth", "status"])
        answer = object_in(status.stdout).get("loggedIn")
        return answer if isinstance(answer, bool) else None


def _route_if_readable(model: ModelSettings) -> Route:
    with suppress(UnknownRoute):
        return route_of(model)
    return Route({}, {}, None, UNKNOWN_HOST, None)


def _settings_argument(folder: Path, settings: Json) -> str:
    """A file, since anyone on the machine can read a command line."""
    return "--settings=" + private_file(folder / "claude-settings.json", json.dumps(settings))


def _budget(call: Call) -> str | None:
    """claude refuses zero."""
    if call.budget_usd is None or math.isinf(call.budget_usd):
        return None
    return f"{max(call.budget_usd, 1e-6):.6f}"
