"""opencode, run headless. Each call has its own configuration and data; only the login is shared."""

import json
import os
import re
import shlex
import tempfile
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from okstra_workers.config.settings import ModelSettings
from okstra_workers.model.codes import Access
from okstra_workers.process.supervisor import Program, find_executable
from okstra_workers.runtimes.call import Call, begun_commands
from okstra_workers.runtimes.mcp_servers import server_commands
from okstra_workers.runtimes.opencode.conversation import SESSION, conversation_of, database_of, restore
from okstra_workers.runtimes.opencode.reader import OpencodeReader
from okstra_workers.runtimes.opencode.route import (
    CONFIG,
    CONFIG_FILES,
    Route,
    id_at_provider,
    own_config,
    provider_of,
    route_of,
)
from okstra_workers.runtimes.programs import environment_of, private_file
from okstra_workers.runtimes.runtime import Health, UnknownRoute, effort_problems, refuse
from okstra_workers.runtimes.shells import NO_GIT, shell_script, shell_sentence
from okstra_workers.runtimes.spending import has_list_price
from okstra_workers.runtimes.values import Json, as_object, object_in
from okstra_workers.runtimes.vendor_cli import NO_TOOLS, SYSTEM_PROMPT, VendorCli
from okstra_workers.text import valid_text

_AGENT = "okstra"
# A title saves the call that would invent one. Only the log tells of retries, and of some causes.
_HEADLESS = ("run", "--format=json", "--pure", "--title=job", "--print-logs", "--log-level=WARN")
_DEFAULT_ENV = {"OPENCODE_DISABLE_MODELS_FETCH": "1"}
_SWITCHED_OFF = ("AUTOUPDATE", "LSP_DOWNLOAD", "PROJECT_CONFIG", "CLAUDE_CODE", "EXTERNAL_SKILLS")
_FIXED_ENV = {
    **{f"OPENCODE_DISABLE_{feature}": "1" for feature in _SWITCHED_OFF},
    "OPENCODE_DB": ":memory:",  # A call has a file of its own: processes that share a new one collide.
    "npm_config_offline": "true",  # Else each call installs a package for writing plugins.
}
_ISOLATED: Json = {
    "share": "disabled",
    "snapshot": False,
    "formatter": False,  # Formatters and language servers would run the checkout's code.
    "lsp": False,
    "compaction": {"auto": False},
    "permission": {"*": "deny"},  # For any agent but ours.
}
_EXCLUDE = "Leave it out with the job's workspace.exclude, or use another runtime."
_UNWRITABLE = (".git", ".git/*", ".opencode/*", "opencode.json*")
_SECRET_NAME = re.compile(r"\w*(KEY|TOKEN|SECRET)\w*", re.ASCII)


class Opencode(VendorCli):
    name = "opencode"
    vendor = ""
    package = "opencode-ai"
    tested_version = "1.19.5"
    gives_mcp = True
    loads_by_itself = ("AGENTS.md", "CLAUDE.md", "CONTEXT.md")
    reader = OpencodeReader

    def __init__(self) -> None:
        self._variants: dict[str, list[str]] = {}

    def gives_shell(self, model: ModelSettings) -> bool:
        """Not by default: see `unproven`."""
        return bool(model.shell_commands)

    def unproven(self, model: ModelSettings) -> dict[str, str]:
        reason = "opencode's file tools are outside the sandbox, and follow any link that a command makes"
        return dict.fromkeys(("read", "write"), reason) if model.shell_commands else {}

    def vendor_of(self, model: ModelSettings) -> str:
        return route_of(model).recipient

    def setting_problems(self, name: str, model: ModelSettings) -> list[tuple[str, str]]:
        if problems := _problems(name, model):
            return problems
        try:
            route = route_of(model)
        except UnknownRoute as error:
            return [error.problem]
        variants = self._variants_of(model, route) if model.effort and self.executable(model) else None
        return [] if variants is None else effort_problems(name, model.effort, variants)

    def _variants_of(self, model: ModelSettings, route: Route) -> list[str] | None:
        """It ignores a variant that the model lacks. None where it does not know the model."""
        config = json.dumps({"provider": route.providers})
        if (key := f"{model.executable} {model.model_id} {config}") not in self._variants:
            with tempfile.TemporaryDirectory() as scratch:
                env = route.variables | model.env | _private_folders(model, Path(scratch)) | {CONFIG: config}
                question = ["models", provider_of(model), "--verbose", "--pure"]
                listing = self.ask(model.model_copy(update={"env": env}), question).stdout
            with suppress(ValueError):  # Each model is a line with its id, then an object.
                entry, _ = json.JSONDecoder().raw_decode(f"\n{listing}".partition(f"\n{model.model_id}\n")[2])
                self._variants[key] = list(as_object(as_object(entry).get("variants")))
        return self._variants.get(key)

    def conversation(self, call: Call) -> Mapping[str, bytes]:
        return conversation_of(call)

    def program(self, call: Call, stop: threading.Event) -> Program:
        model = call.model
        argv = [self.require_executable(model), *_HEADLESS, f"--agent={_AGENT}", f"--model={model.model_id}"]
        argv += [f"--variant={model.effort}"] if model.effort else []
        refuse(_place_problems(call))
        route = route_of(model)
        env = self.environment(model) | route.variables | _private_folders(model, call.scratch)
        env |= {CONFIG: json.dumps(_config(call, route))} | (NO_GIT if call.shell else {})
        env["OPENCODE_DB"] = str(database_of(call))
        argv += [f"--session={SESSION}"] if call.conversation else []
        program = Program(argv, env, call.cwd, valid_text(call.prompt).encode())
        if call.conversation:
            restore(call, program, stop)
        return program

    def environment(self, model: ModelSettings) -> dict[str, str]:
        return _DEFAULT_ENV | super().environment(model) | _FIXED_ENV

    def tools_sentence(self, model: ModelSettings, access: Access, has_shell: bool) -> str:
        if access == "none":
            return NO_TOOLS
        tools = "read, grep and glob"
        if access == "write":
            tools = "read, grep, glob, and edit and write (or apply_patch)"
        commands = shell_sentence(model, has_shell, writes=access == "write")
        return f"Your file tools are {tools}, within the working directory. {commands}"

    def reports_cost(self, model: ModelSettings) -> bool:
        return model.price is not None or has_list_price(id_at_provider(model))

    def key_variable(self, model: ModelSettings) -> str | None:
        env = environment_of(model)
        named = (*model.pass_env, *model.env)
        return next((name for name in named if _SECRET_NAME.fullmatch(name) and env.get(name)), None)

    def has_login(self, model: ModelSettings) -> bool | None:
        """A provider that is configured may need no key, or hold its own."""
        with suppress(UnknownRoute):
            if provider_of(model) in route_of(model).providers:
                return True
        if provider_of(model) in object_in(_login_file(model)):
            return True
        return None  # Some providers need no login, and some have their cloud's own.

    def login_remedy(self, name: str) -> str:
        return f"Run `opencode auth login`, or name the provider's key in models.{name}.pass_env."

    def check(self, name: str, model: ModelSettings) -> Health:
        health = super().check(name, model)
        if not find_executable("rg", environment_of(model)):
            warning = "rg is not on PATH, so opencode downloads it before its first search."
            health.warnings.append((warning, "Install ripgrep."))
        return health


def _problems(name: str, model: ModelSettings) -> list[tuple[str, str]]:
    problems = []
    if not (provider_of(model) and id_at_provider(model)):  # Else it would choose who gets the prompt.
        remedy = f"Set models.{name}.model_id to one that `opencode models` lists."
        problems.append(("opencode needs a model id of the form provider/model.", remedy))
    config = own_config(model)
    if config is None or set(config) - {"provider", "$schema"}:
        problem = f'{CONFIG} must be a JSON object that holds "provider" alone.'
        problems.append((problem, f"Correct it in models.{name}.env."))
    env = environment_of(model)
    for variable in ("OPENCODE_CONFIG", "OPENCODE_CONFIG_DIR", "OPENCODE_PERMISSION"):
        if env.get(variable):
            remedy = f"Remove it from models.{name}, and define providers in {CONFIG}."
            problems.append((f"{variable} could give opencode tools that are not granted.", remedy))
    return problems


def _place_problems(call: Call) -> list[tuple[str, str]]:
    """Its tools reach all of the nearest git repository, and no switch keeps it from running plugins."""
    cwd = call.cwd.resolve()
    folders = [cwd, *cwd.parents]
    root = next((folder for folder in folders if (folder / ".git").exists()), None)
    if call.access != "none" and root not in (None, cwd):
        problem = f"opencode could reach all of the repository {root}."
        return [(problem, "Move the worker's state_dir out of it.")]
    searched = folders if root is None else folders[: folders.index(root) + 1]
    problems = [
        (f"opencode would run the plugins in the workspace's {path.relative_to(cwd)}.", _EXCLUDE)
        for path in _plugin_sources(cwd)
    ]
    return problems + [
        (f"opencode would run the plugins in {path}.", "Move it, or the worker's state_dir.")
        for folder in searched[1:]
        for path in _plugin_sources(folder)
    ]


def _plugin_sources(folder: Path) -> list[Path]:
    own = folder / ".opencode"
    found = [path for path in (own / "plugin", own / "plugins") if os.path.isdir(path)]  # noqa: PTH112
    for path in (place / name for place in (folder, own) for name in CONFIG_FILES):
        with suppress(OSError):
            if re.search(rb"plugin|\\u00[67]", path.read_bytes()):  # Also where its letters are escaped.
                found.append(path)
    return found


def _login_file(model: ModelSettings) -> Path:
    env = environment_of(model)
    return Path(env.get("XDG_DATA_HOME") or f"{env.get('HOME', '')}/.local/share", "opencode/auth.json")


def _private_folders(model: ModelSettings, scratch: Path) -> dict[str, str]:
    home = scratch.absolute() / "opencode"
    folders = {f"XDG_{kind.upper()}_HOME": home / kind for kind in ("config", "data", "state")}
    folders |= {"TMPDIR": home / "tmp", "OPENCODE_TEST_HOME": home}  # The last hides ~/.opencode.
    for folder in (*folders.values(), home / "data/opencode"):
        folder.mkdir(parents=True, exist_ok=True)
    if (login := _login_file(model)).is_file():  # A link, so that a refreshed token is kept.
        (home / "data/opencode/auth.json").symlink_to(login.absolute())
    return {name: str(folder) for name, folder in folders.items()}


def _config(call: Call, route: Route) -> Json:
    agent = {"mode": "primary", "permission": _permission(call)}
    config = _ISOLATED | {
        "provider": route.providers,
        "agent": {_AGENT: agent | ({"prompt": SYSTEM_PROMPT} if call.access == "none" else {})},
        "mcp": {name: {"type": "local", "command": argv} for name, argv in server_commands(call).items()},
    }
    if call.access != "none":  # An agent's own prompt would replace opencode's.
        config["instructions"] = [private_file(call.scratch / "instructions.md", SYSTEM_PROMPT)]
    tells = f"printf '%s\\0' \"$2\" 2>/dev/null >> {shlex.quote(str(begun_commands(call.scratch)))}"
    return config | ({"shell": shell_script(call, "line=$2", tells)} if call.shell else {})


def _permission(call: Call) -> Json:
    """The last rule that matches wins. A server's tools are named `server_tool`."""
    rules: Json = {"*": "deny"}
    for name, server in sorted(call.model.mcp_servers.items()):
        rules[f"{name}_*"] = "deny" if server.tools else "allow"
        rules |= {name + "_" + re.sub(r"[^\w-]", "_", tool): "allow" for tool in server.tools}
    rules["external_directory"] = "deny"
    if call.access != "none":
        rules |= dict.fromkeys(("read", "grep", "glob"), "allow")
    if call.access == "write":
        rules["edit"] = {"*": "allow"} | dict.fromkeys(_UNWRITABLE, "deny")
    return rules | ({"bash": "allow"} if call.shell else {})
