"""A worker's machine in small, for the tests of gates."""

import shutil
import sys
import tempfile
import threading
from contextlib import nullcontext
from pathlib import Path

import pytest

from okstra_workers.config import private_files
from okstra_workers.config.settings import Gate, Settings
from okstra_workers.gates.running import Gates
from okstra_workers.sandbox.proof import find_sandbox
from tests.support.fleet import link_sandbox, link_tools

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
        self.gates = Gates(Settings(state_dir=self.state, **settings))

    def checkout(self, patch):
        folder = Path(tempfile.mkdtemp(dir=self.state)) / "checkout"
        shutil.copytree(self.original, folder)
        write(folder, patch)
        return folder

    def prepare(self, gate, digest="one", required=False):
        self.gates.prepare(
            "unit", Gate(**gate), self.checkout({}), digest, self.stop, require_sandbox=required
        )

    def run(self, gate, patch=None, digest="one"):
        patch = patch or {}
        where = ("unit", Gate(**gate), self.checkout(patch), digest, [*patch], self.stop)
        return self.gates.run(*where, require_sandbox=False, unpatched=lambda: nullcontext(self.checkout({})))
