"""How the tools of codex are confined: by our sandbox, or where that cannot serve, by its own.

For ours, codex runs its shell and its edits in a second process, the exec-server, which starts inside.
That needs a home of the call's own, and it leaves codex no way to start an MCP server.
Each way is tried once before it is used, since a sandbox that fails leaves no event.
"""

import os
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from okstra_workers.config.private_files import private_paths
from okstra_workers.model.codes import ErrorClass
from okstra_workers.process.supervisor import Outcome
from okstra_workers.runtimes.call import Call, mark_of_use
from okstra_workers.runtimes.codex.install import (
    QUIET,
    Identity,
    Install,
    may_pass,
    overrides,
    refusal,
    toml_file,
)
from okstra_workers.runtimes.runtime import CannotCall
from okstra_workers.runtimes.values import Json
from okstra_workers.sandbox.policy import Policy, Sandbox
from okstra_workers.sandbox.proof import NoSandbox, find_sandbox
from okstra_workers.sandbox.shell import Shell

PROFILE = "okstra"

_PERMISSIONS = f"permissions.{PROFILE}"
_NO_FILES: Json = {"filesystem": {":minimal": "read"}}
_LEFT_TO_OURS: Json = {"filesystem": {":root": "write"}, "network": {"enabled": True}}
# What codex means by ":minimal", on Linux and on macOS.
_MINIMAL = [
    *(Path("/", name) for name in ("usr", "bin", "sbin", "lib", "lib64", "etc", "nix/store")),
    *(
        Path("/", name)
        for name in ("Library", "Applications", "opt/homebrew/lib", "private/etc", "private/var/db")
    ),
]
_OFFLINE: Json = {  # With its own provider, codex would connect to the vendor as it starts.
    "model_provider": "none",
    "model_providers.none": {"name": "none", "base_url": "file:///"},
}
_VARIABLES = "shell_environment_policy"
_CANNOT_CONFINE = "codex cannot be given tools here"

_own_files: dict[Identity, list[Path] | None] = {}
_binaries: dict[Identity, Path] = {}


def prove_sandbox(codex: Install, uses_ours: bool) -> None:
    if uses_ours:
        _binary_for_ours(codex)
    elif _files_for_its_own(codex) is None:
        raise _needs_its_own()


def confine(codex: Install, call: Call, home: Path | None) -> Json:
    """The settings for the call. May write into its home, if that is its own."""
    if call.access == "none":
        return {_PERMISSIONS: _NO_FILES}
    if (shell := call.shell) is None:
        _own_sandbox()  # For the cause.
        raise CannotCall(
            ErrorClass.BAD_INVOCATION, "codex reads files only through a shell, and this call has none."
        )
    mark_of_use(call.scratch).touch()
    if home and not call.model.mcp_servers:
        _run_tools_with(_exec_server(shell, _binary_for_ours(codex)), home)
        # Its commands get the exec-server's variables, which are the shell's. Landlock gives no terminal.
        return {
            _PERMISSIONS: _LEFT_TO_OURS,
            _VARIABLES: {"inherit": "all"},
            "features.unified_exec_tty": False,
        }
    policy, own_files = shell.policy, _files_for_its_own(codex)
    hidden = set(_private_among(list(policy.readable)))
    if own_files is None or any(hidden.intersection(path.parents) for path in policy.real_writable):
        raise _needs_its_own()
    profile = _profile([*own_files, *policy.readable], [str(path) for path in policy.real_writable])
    variables = {**shell.env, "TMPDIR": str(policy.tmp)}
    return {_PERMISSIONS: profile, _VARIABLES: {"inherit": "none", "set": variables}}


def _files_for_its_own(codex: Install) -> list[Path] | None:
    """What codex itself needs inside its own sandbox. None where that does not start."""

    def attempt(own_files: list[Path]) -> Outcome:
        settings = overrides({"default_permissions": PROFILE, _PERMISSIONS: _profile(own_files)})
        return codex.ask(["sandbox", *settings, "--", "/bin/sh", "-c", ":"])

    if (identity := codex.identity) not in _own_files:
        own_files: list[Path] = []
        answer = attempt(own_files)
        # On Linux codex starts itself inside the sandbox. Behind a launcher, only it knows from where.
        if missing := re.search(r"execvp (/.+?): No such file", answer.stderr):
            answer = attempt(own_files := [_installation(Path(missing[1]))])
        if may_pass(answer):
            raise refusal(answer, "The sandbox of codex did not start", "The machine may be too busy.")
        _own_files[identity] = own_files if answer.exit_code == 0 else None
    return _own_files[identity]


def _binary_for_ours(codex: Install) -> Path:
    """A codex that ignored the exec-server would run unconfined, so it must be seen to use one."""
    if (identity := codex.identity) in _binaries:
        return _binaries[identity]
    sandbox = _own_sandbox()
    with tempfile.TemporaryDirectory() as folder:
        tmp = Path(folder).resolve()

        def attempt(server: list[str]) -> Outcome:
            _run_tools_with(server, tmp / "home")
            arguments = ["debug", "prompt-input", *overrides(QUIET | _OFFLINE)]
            return codex.ask(arguments, tmp / "home")

        answer = attempt(["/bin/sh", "-c", 'cp -P /proc/$PPID/exe "$0"', str(link := tmp / "binary")])
        if link.is_symlink():
            binary = link.readlink()
            answer = attempt(
                _exec_server(
                    Shell(sandbox, Policy(cwd=tmp, tmp=tmp), {"HOME": str(tmp), "PATH": os.defpath}), binary
                )
            )
            if answer.exit_code == 0 and "<shell>" in answer.stdout:
                return _binaries.setdefault(identity, binary)
    problem = f"{_CANNOT_CONFINE}: it does not run them in our sandbox"
    raise refusal(answer, problem, f"Run `{codex.cli.install_command}`.")


def _own_sandbox() -> Sandbox:
    try:
        return find_sandbox()
    except NoSandbox as lack:
        raise CannotCall(ErrorClass.BAD_INVOCATION, f"{_CANNOT_CONFINE}: {lack}") from None


def _exec_server(shell: Shell, binary: Path) -> list[str]:
    return [*shell.prefix([_installation(binary)]), str(binary), "exec-server", "--listen", "stdio"]


def _needs_its_own() -> CannotCall:
    cause = "with MCP servers, or a login that is tied to CODEX_HOME, it needs its own sandbox"
    remedy = "Allow unprivileged user namespaces on this worker, or pay by key and grant no MCP server."
    return CannotCall(ErrorClass.BAD_INVOCATION, f"{_CANNOT_CONFINE}: {cause}. {remedy}")


def _run_tools_with(server: list[str], home: Path) -> None:
    environment = {"id": PROFILE, "program": server[0], "args": server[1:], "cwd": "/"}
    settings = {"default": PROFILE, "include_local": False, "environments": [environment]}
    home.mkdir(0o700, exist_ok=True)
    (home / "environments.toml").write_text(toml_file(settings), encoding="utf-8")


def _installation(binary: Path) -> Path:
    package = binary.parent.parent
    return package if (package / "codex-package.json").exists() else binary


def _profile(readable: list[Path], writable: Sequence[str] = ()) -> Json:
    rights = dict.fromkeys(
        (":minimal", ":workspace_roots", *(str(path.resolve()) for path in readable)), "read"
    )
    rights |= dict.fromkeys(map(str, _private_among(readable)), "deny")
    return {"filesystem": rights | dict.fromkeys(writable, "write")}


def _private_among(readable: list[Path]) -> list[Path]:
    """Only what would be visible: codex hides all that lies in a denied folder, even the checkout."""
    shown = [*_MINIMAL, *(path.resolve() for path in readable)]
    visible = [path for path in private_paths() if any(map(path.is_relative_to, shown))]
    return [path for path in visible if not set(path.parents).intersection(visible)]
