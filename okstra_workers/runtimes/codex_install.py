"""What must be asked of an installed codex before its tools can be limited. Each is asked once."""

import json
import re
import shlex
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from okstra_workers.contracts.codes import ErrorClass
from okstra_workers.contracts.settings import ModelSettings
from okstra_workers.process import Ending, Outcome
from okstra_workers.process.toolchains import toolchain_paths
from okstra_workers.runtimes.reader import Failure
from okstra_workers.runtimes.runtime import CannotCall
from okstra_workers.runtimes.values import Json, as_count, as_object, as_objects, as_text
from okstra_workers.runtimes.vendor_cli import VendorCli, trouble_in

# Codex has no flag for these tools: they come with a model's entry in its catalog.
_WITHOUT_TOOLS: Json = {
    "tool_mode": None,
    "apply_patch_tool_type": None,
    "experimental_supported_tools": [],
    "supports_search_tool": False,
}

_FILESYSTEM = "permissions.okstra.filesystem"

_Identity = tuple[Path, int]


class CodexInstall:
    def __init__(self, cli: VendorCli) -> None:
        self._cli = cli
        self._catalogs: dict[_Identity, list[Json]] = {}
        self._sandboxes: dict[_Identity, Json] = {}

    def catalog_entry(self, model: ModelSettings, stop: threading.Event) -> Json:
        """The entry that codex would use for this model, else its default one, without the extra tools."""
        identity = self._identity(model)
        if identity not in self._catalogs:
            self._catalogs[identity] = self._read_catalog(model, stop)
        catalog = self._catalogs[identity]
        named = [entry for entry in catalog if entry["slug"] in (model.model_id or "")]
        return max(named, key=lambda entry: len(entry["slug"]), default=catalog[0]) | _WITHOUT_TOOLS

    def known_default(self, model: ModelSettings) -> str | None:
        """The id that a model without one is called by, once the catalog has been read."""
        with suppress(OSError, KeyError):
            return as_text(self._catalogs[self._identity(model)][0]["slug"])
        return None

    def read_only_sandbox(self, model: ModelSettings, stop: threading.Event) -> Json:
        """Settings that confine the shell to the checkout. Tried first: a failing sandbox leaves no event."""
        identity = self._identity(model)
        if identity not in self._sandboxes:
            self._sandboxes[identity] = self._find_sandbox(model, stop)
        return self._sandboxes[identity]

    def writing_sandbox(self, model: ModelSettings, stop: threading.Event, tmp: Path) -> Json:
        """Its shell cannot be held to named commands. Naming any lets it see the worker's toolchains."""
        settings = self.read_only_sandbox(model, stop)
        tools: list[Path] = []
        if programs := [shlex.split(command)[0] for command in model.shell_commands]:
            tools = toolchain_paths(programs, self._cli.environment(model)["PATH"])
        readable = {str(path.resolve()): "read" for path in tools}
        writable = {":workspace_roots": "write", str(tmp): "write"}
        return settings | {
            _FILESYSTEM: readable | as_object(settings[_FILESYSTEM]) | writable,
            # Bytecode is no part of a patch.
            "shell_environment_policy.set": {"TMPDIR": str(tmp), "PYTHONDONTWRITEBYTECODE": "1"},
        }

    def _identity(self, model: ModelSettings) -> _Identity:
        path = Path(self._cli.require_executable(model)).resolve()
        return path, path.stat().st_ctime_ns

    def _ask(self, model: ModelSettings, arguments: list[str], stop: threading.Event) -> Outcome:
        """Without the user's own configuration, as in a call."""
        with tempfile.TemporaryDirectory() as home:
            return self._cli.ask(
                model.model_copy(update={"env": model.env | {"CODEX_HOME": home}}), arguments, stop
            )

    def _read_catalog(self, model: ModelSettings, stop: threading.Event) -> list[Json]:
        answer = self._ask(model, ["debug", "models", "--bundled"], stop)
        with suppress(ValueError):
            entries = as_objects(as_object(json.loads(answer.stdout)).get("models"))
            if entries := [entry for entry in entries if as_text(entry.get("slug"))]:
                return sorted(entries, key=lambda entry: as_count(entry.get("priority")))
        install = f"npm install -g {self._cli.package}@{self._cli.tested_version}"
        raise _refusal(
            answer, "codex did not list its models, so its tools cannot be limited", f"Run `{install}`."
        )

    def _find_sandbox(self, model: ModelSettings, stop: threading.Event) -> Json:
        def attempt(*own_files: str) -> tuple[Json, Outcome]:
            readable = dict.fromkeys((":minimal", ":workspace_roots", *own_files), "read")
            settings = {"default_permissions": "okstra", _FILESYSTEM: readable}
            return settings, self._ask(
                model, ["sandbox", *overrides(settings), "--", "/bin/sh", "-c", ":"], stop
            )

        settings, answer = attempt()
        # On Linux codex starts itself inside the sandbox. Behind a launcher, only it knows from where.
        if missing := re.search(r"execvp (/.+?): No such file", answer.stderr):
            binary = Path(missing[1])
            package = binary.parent.parent
            settings, answer = attempt(str(package if (package / "codex-package.json").exists() else binary))
        if answer.exit_code != 0:
            remedy = "On Linux it needs unprivileged user namespaces: allow them on this worker."
            raise _refusal(answer, "The sandbox of codex does not start, so it cannot read files", remedy)
        return settings


def _refusal(answer: Outcome, problem: str, remedy: str) -> CannotCall:
    passing = answer.ending is Ending.TIMED_OUT or (answer.exit_code or 0) < 0
    error_class = ErrorClass.DID_NOT_LAUNCH if passing else ErrorClass.BAD_INVOCATION
    return CannotCall(Failure(error_class, f"{problem}: {trouble_in(answer)} {remedy}"))


def overrides(settings: Json) -> list[str]:
    return [word for key, value in settings.items() for word in ("-c", f"{key}={_toml(value)}")]


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{_toml(key)}={_toml(item)}" for key, item in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)
