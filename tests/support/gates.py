"""A worker's machine in small, for the tests of gates."""

import shutil
import subprocess
import sys
import threading
from contextlib import ExitStack
from pathlib import Path

import pytest

from okstra_workers.config import private_files
from okstra_workers.config.settings import Settings
from okstra_workers.jobs.reading import parse_job
from okstra_workers.model.checks import Changes
from okstra_workers.model.pins import Caller, Setup
from okstra_workers.sandbox.proof import find_sandbox
from okstra_workers.worker.workbench import Workbench
from okstra_workers.workspace.folder import snapshot_folder
from tests.support.fleet import link_sandbox, link_tools
from tests.support.repositories import Fleet

each_sandbox_and_none = pytest.mark.parametrize(
    ("machine", "sandbox"),
    [("bubblewrap", True), ("Landlock", True), ("bubblewrap", False)],
    ids=["bubblewrap", "landlock", "bare"],
    indirect=["machine"],
)
each_sandbox = pytest.mark.parametrize("machine", ["bubblewrap", "Landlock"], indirect=True)


def sh(script):
    return ["sh", "-c", script]


def write(folder, files):
    for name, text in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if text is None:
            path.unlink()
        else:
            path.write_text(text)
            path.chmod(0o755 if text.startswith("#!") else 0o644)


class Machine:
    def __init__(self, folder, monkeypatch, request):
        """Its sandbox is the fixture's parameter, or bubblewrap."""
        self.folder, self.home, self.bin = folder, folder / "home", folder / "tools/bin"
        self.original, self.state = folder / "original", folder / "state"
        for made in (self.home, self.bin, self.original, self.state):
            made.mkdir(parents=True)
        link_tools(self.bin)
        self.kind = getattr(request, "param", "bubblewrap")
        if self.kind == "bubblewrap":
            link_sandbox(self.bin)
        for name in ("cp", "yes", "od", "setsid"):
            (self.bin / name).symlink_to(shutil.which(name))
        (self.bin / "uv").symlink_to(Path(sys.executable).with_name("uv"))
        monkeypatch.setenv("HOME", str(self.home))
        monkeypatch.setenv("PATH", str(self.bin))
        monkeypatch.delenv("PYENV_ROOT", raising=False)
        assert find_sandbox().name == self.kind
        monkeypatch.setattr(private_files, "_learnt", frozenset([self.state]))
        self.restart()
        self.stop = threading.Event()

    def restart(self, **settings):
        self.settings = settings
        self.store = Fleet(self.state)
        self.workspaces = self.store.worker("workspaces")

    def workbench(self, patch=None, gates=None, tenant="local", strict=False, **fields):
        """As for one step of a writing job on the original folder, with these files changed."""
        job = parse_job({"task": "-", "workspace": str(self.original), "access": "write", **fields})
        pin = snapshot_folder(job.workspace, 256, self.store, for_gates=True)
        changes = Changes()
        if patch:
            with self.workspaces.writable_checkout(pin) as checkout:
                write(checkout.path, patch)
                changes = checkout.changes()
        setup = Setup.model_construct(
            job=job,
            workspace=pin,
            caller=Caller(tenant=tenant),
            gates=list(gates or {}),
            projects=pin.projects,
            require_proven_isolation=strict,
        )
        settings = Settings(state_dir=self.state, gates=gates, **self.settings)
        return Workbench(setup, settings, self.workspaces, lambda: [changes.patch], changes.paths, self.stop)

    def prepare(self, gate, required=False):
        self.workbench(gates={"unit": gate}, strict=required, setup=False).try_gate("unit")

    def run(self, gate, patch=None, **fields):
        bench = self.workbench(patch, {"unit": gate}, **{"setup": False} | fields)
        return bench.run_gate("unit", bench.patch_texts())

    def check(self, line, patch=None, **fields):
        bench = self.workbench(patch, check=line, **fields)
        return bench.run_gate("check", bench.patch_texts())

    def shell(self, line, patch=None, **fields):
        """What a writing call's shell prints, and what the call would then hand in."""
        with ExitStack() as cleanup:
            place = self.workbench(patch, **fields).place(cleanup, writes=True, with_shell=True, loaded=())
            script = ["/bin/sh", "-c", f"line=$1; {place.shell.script()}", "sh", line]
            ran = subprocess.run(
                script,
                cwd=place.checkout.path,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                check=False,
            )
            return ran.stdout, place.checkout.changes()
