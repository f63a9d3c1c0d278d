"""How the tools of codex are confined."""

import re
import shlex
import threading
from pathlib import Path

from okstra_workers.contracts.settings import ModelSettings
from okstra_workers.process import Outcome
from okstra_workers.process.toolchains import toolchain_paths
from okstra_workers.runtimes.call import Call
from okstra_workers.runtimes.codex_install import CodexInstall, Identity, overrides, refusal
from okstra_workers.runtimes.values import Json
from okstra_workers.sandbox import private_paths

PROFILE = "okstra"
NO_FILES: Json = {"filesystem": {":minimal": "read"}}
# What codex means by ":minimal", on Linux and on macOS.
_MINIMAL = [
    *(Path("/", name) for name in ("usr", "bin", "sbin", "lib", "lib64", "etc", "nix/store")),
    *(
        Path("/", name)
        for name in ("Library", "Applications", "opt/homebrew/lib", "private/etc", "private/var/db")
    ),
]


class CodexSandbox:
    def __init__(self, install: CodexInstall) -> None:
        self._install = install
        self._own_files: dict[Identity, list[Path]] = {}

    def prove(self, model: ModelSettings, stop: threading.Event) -> list[Path]:
        """Tried first, since a failing sandbox leaves no event. Gives the files that codex needs in it."""
        identity = self._install.identity(model)
        if identity not in self._own_files:
            self._own_files[identity] = self._try(model, stop)
        return self._own_files[identity]

    def confine(self, call: Call, home: Path, stop: threading.Event) -> Json:
        """The settings for the call's own config.toml."""
        if call.access == "none":
            return {f"permissions.{PROFILE}": NO_FILES}
        readable = self.prove(call.model, stop)
        if call.access == "read":
            return {f"permissions.{PROFILE}": _profile(readable, {})}
        # Its shell cannot be held to named commands. Naming any lets it see the worker's toolchains.
        if programs := [shlex.split(command)[0] for command in call.model.shell_commands]:
            path = self._install.cli.environment(call.model)["PATH"]
            readable = [*readable, *toolchain_paths(programs, path)]
        (tmp := call.scratch.resolve() / "tmp").mkdir(exist_ok=True)
        return {
            f"permissions.{PROFILE}": _profile(readable, {":workspace_roots": "write", str(tmp): "write"}),
            # Bytecode is no part of a patch.
            "shell_environment_policy.set": {"TMPDIR": str(tmp), "PYTHONDONTWRITEBYTECODE": "1"},
        }

    def _try(self, model: ModelSettings, stop: threading.Event) -> list[Path]:
        def attempt(own_files: list[Path]) -> Outcome:
            settings = {"default_permissions": PROFILE, f"permissions.{PROFILE}": _profile(own_files, {})}
            return self._install.ask(
                model, ["sandbox", *overrides(settings), "--", "/bin/sh", "-c", ":"], stop
            )

        own_files: list[Path] = []
        answer = attempt(own_files)
        # On Linux codex starts itself inside the sandbox. Behind a launcher, only it knows from where.
        if missing := re.search(r"execvp (/.+?): No such file", answer.stderr):
            binary = Path(missing[1])
            package = binary.parent.parent
            own_files = [package if (package / "codex-package.json").exists() else binary]
            answer = attempt(own_files)
        if answer.exit_code != 0:
            remedy = "On Linux it needs unprivileged user namespaces: allow them on this worker."
            raise refusal(answer, "The sandbox of codex does not start, so it cannot read files", remedy)
        return own_files


def _profile(readable: list[Path], writable: Json) -> Json:
    shown = [path.resolve() for path in readable]
    rights = dict.fromkeys((":minimal", ":workspace_roots", *map(str, shown)), "read")
    return {"filesystem": rights | dict.fromkeys(map(str, _private_among(shown)), "deny") | writable}


def _private_among(shown: list[Path]) -> list[Path]:
    """Only what would be visible: codex hides all that lies in a denied folder, even the checkout."""
    visible = [path for path in private_paths() if any(map(path.is_relative_to, [*_MINIMAL, *shown]))]
    return [path for path in visible if not set(path.parents).intersection(visible)]
