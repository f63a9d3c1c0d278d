"""A small disk that only one process and its children see: a tmpfs in a mount namespace of their own."""

import errno
import shutil
from pathlib import Path

import pytest


class SmallDisk:
    def __init__(self, path, options="size=32m"):
        path.mkdir(parents=True)
        self.path = path
        mount = f'{shutil.which("mount")} -t tmpfs -o {options} small "$0" && exec "$@"'
        self.prefix = [
            shutil.which("unshare"),
            "--map-root-user",
            "--mount",
            "/bin/sh",
            "-c",
            mount,
            str(path),
        ]

    def seen_by(self, worker):
        inside = Path(f"/proc/{worker.process.pid}/root{self.path}")
        assert inside.stat().st_dev != self.path.stat().st_dev, "it would fill a real disk"
        return inside

    def fill(self, worker):
        with (self.seen_by(worker) / "filler").open("ab", 0) as filler, pytest.raises(OSError) as refusal:
            while True:
                filler.write(bytes(2**16))
        assert refusal.value.errno == errno.ENOSPC

    def free(self, worker):
        (self.seen_by(worker) / "filler").unlink()
