"""Small disks in memory, which can be filled. They exist only in a mount namespace of this process's own."""

import errno
import os
import subprocess
import sys
from pathlib import Path

_MEGABYTES = 128
_OUTER = "OKSTRA_CHAOS_OUTER_MOUNTS"
_FILLER = "filler"


def _namespace():
    return str(Path("/proc/self/ns/mnt").readlink())


def enter_own_namespace():
    """Starts this program again inside one, unless it is there. That needs no root."""
    if _OUTER not in os.environ:
        command = ["unshare", "--map-root-user", "--mount", *sys.orig_argv]
        os.execvpe(command[0], command, os.environ | {_OUTER: _namespace()})


class Disks:
    def __init__(self):
        self._mounted = []

    def mount(self, folder):
        assert os.environ.get(_OUTER, _namespace()) != _namespace(), "call enter_own_namespace() first"
        folder.mkdir(parents=True)
        options = f"size={_MEGABYTES}m,mode=700"
        subprocess.run(["mount", "-t", "tmpfs", "-o", options, "chaos", folder], check=True)
        self._mounted.append(folder)

    def fill(self, folder):
        """To the last byte. Called again, it takes what has been freed since."""
        assert folder in self._mounted and folder.is_mount(), "only a disk of our own may be filled"
        with (folder / _FILLER).open("ab", buffering=0) as filler:
            try:
                for _ in range(_MEGABYTES + 2):
                    filler.write(bytes(1024 * 1024))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise

    def free(self, folder):
        (folder / _FILLER).unlink()

    def close(self):
        for folder in self._mounted:
            subprocess.run(["umount", "--lazy", folder], check=True)
