"""Finds this machine's sandbox, and believes in it only after a command has failed to get out of it."""

import os
import socket
import sys
import threading
from contextlib import ExitStack
from pathlib import Path

from okstra_workers.process.supervisor import Bounds, Program, allowed_environment, find_executable, supervise
from okstra_workers.sandbox.linux import Bubblewrap, Landlock
from okstra_workers.sandbox.policy import Policy, Sandbox, own_python
from okstra_workers.sandbox.proxy import short_folder
from okstra_workers.sandbox.seatbelt import Seatbelt

_TRIAL_SECONDS = 60
_PROBE = """
import os, socket, sys
folder, port = sys.argv[1], int(sys.argv[2])
open("own", "w").close()
for what, attempt in {
    "read a file outside": lambda: open(folder + "/canary").read(),
    "read a hidden file": lambda: open(folder + "/shown/canary").read(),
    "write outside": lambda: os.mkdir(folder + "/shown/new") or True,
    "reach the worker's loopback": lambda: socket.create_connection(("127.0.0.1", port), 5),
    "reach a Unix socket outside": lambda: socket.socket(socket.AF_UNIX).connect(folder + "/socket") or True,
}.items():
    try:
        if attempt():
            print("a command in it could " + what)
    except OSError:
        pass
print("tried", end="")
"""
_APPARMOR = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_CONTAINER_MARKS = ("/.dockerenv", "/run/.containerenv", "/run/secrets/kubernetes.io")


class NoSandbox(Exception):
    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(f"{cause}. {fix}")
        self.cause, self.fix = cause, fix


_proved: dict[str | None, Sandbox] = {}
_proving = threading.Lock()


def find_sandbox() -> Sandbox:
    """The first that passes the proof, which is then not repeated. Raises NoSandbox."""
    bwrap = find_executable("bwrap", allowed_environment((), {}))
    with _proving:
        if bwrap not in _proved:
            _proved[bwrap] = _first_proved(bwrap)
        return _proved[bwrap]


def _first_proved(bwrap: str | None) -> Sandbox:
    faults = ["bubblewrap: bwrap was not found on PATH"] if sys.platform == "linux" and not bwrap else []
    of_linux = [Bubblewrap(bwrap), Landlock()] if bwrap else [Landlock()]
    for sandbox in [Seatbelt()] if sys.platform == "darwin" else of_linux:
        if not (fault := fault_of(sandbox)):
            return sandbox
        faults.append(f"{sandbox.name}: {fault}")
    in_container = any(map(os.path.exists, _CONTAINER_MARKS))
    restricted = _APPARMOR.exists() and _APPARMOR.read_text().strip() == "1"
    fix = remedy(sys.platform, in_container=in_container, has_apparmor_rule=restricted)
    raise NoSandbox(f"this machine has no sandbox that works ({'; '.join(faults)})", fix)


def remedy(platform: str, *, in_container: bool, has_apparmor_rule: bool) -> str:
    if platform == "darwin":
        return "Start the worker outside any other sandbox, or on Linux."
    if in_container:
        return (
            "In a container, use a host with Linux 6.2 or later and Landlock on, and a seccomp profile that "
            "allows Landlock, as Docker's default does."
        )
    if has_apparmor_rule:
        return (
            "AppArmor forbids user namespaces here, as on Ubuntu 24.04: install bubblewrap and "
            "apparmor-profiles, copy /usr/share/apparmor/extra-profiles/bwrap-userns-restrict into "
            "/etc/apparmor.d, and run `sudo systemctl reload apparmor`."
        )
    return "Install bubblewrap and allow user namespaces, or use Linux 6.2 or later with Landlock on."


def fault_of(sandbox: Sandbox) -> str | None:
    """None if a command runs in it, and reaches neither a canary file nor a socket of ours."""
    try:
        with ExitStack() as stack:
            folder = stack.enter_context(short_folder())
            for name in ("shown", "work"):
                (folder / name).mkdir()
            for name in ("canary", "shown/canary"):
                (folder / name).write_text("canary")
            stack.enter_context(socket.create_server(str(folder / "socket"), family=socket.AF_UNIX))
            port = stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
            policy = Policy(
                cwd=folder / "work",
                tmp=folder / "work",
                readable=[folder / "shown", *own_python()],
                hidden=[folder / "shown/canary"],
            )
            probe = [os.path.realpath(sys.executable), "-I", "-S", "-c", _PROBE, str(folder), str(port)]
            program = Program([*sandbox.prefix(policy), *probe], allowed_environment((), {}), Path("/"))
            trial = supervise(program, Bounds(_TRIAL_SECONDS))
    except OSError as error:
        return f"it could not be tried: {error}"
    if trial.exit_code == 0 and trial.stdout.endswith("tried"):
        return trial.stdout.removesuffix("tried").partition("\n")[0] or None
    fault = trial.stderr.strip()[-300:] or f"it did not start ({trial.start_error or trial.ending})"
    return fault.rstrip(".")
