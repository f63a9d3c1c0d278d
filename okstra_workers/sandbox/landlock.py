"""Landlock with seccomp, for a Linux that allows no user namespaces. The launcher applies both."""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from okstra_workers.sandbox.launcher import launcher
from okstra_workers.sandbox.policy import LINUX_FOLDERS, Policy, Sandbox

_DEVICES = [Path("/dev", name) for name in ("null", "zero", "full", "random", "urandom")]
_SEMAPHORES = Path("/dev/shm")


class Landlock(Sandbox):
    name = "Landlock"

    def prefix(self, policy: Policy) -> list[str]:
        secret = policy.unreadable
        shown = {Path(os.path.realpath(path)) for path in (*LINUX_FOLDERS, Path("/proc"), *policy.readable)}
        parts = [part for path in sorted(shown) for part in _without(secret, path)]
        holds_secrets = any(path.is_relative_to(_SEMAPHORES) for path in secret)
        orders = {
            "readable": [str(path) for path, whole in parts if whole],
            "listable": [str(path) for path, whole in parts if not whole],
            "writable": list(map(str, policy.real_writable)),
            "shared": list(map(str, [*_DEVICES, *([] if holds_secrets else [_SEMAPHORES])])),
            "proxy_port": policy.proxy.port if policy.proxy else None,
        }
        return launcher(limits=policy.kernel_limits, landlock=orders, cwd=str(policy.cwd))


def _without(secret: Collection[Path], path: Path) -> Iterator[tuple[Path, bool]]:
    """Landlock can only allow. So a folder that holds a secret is allowed piece by piece, and not whole."""
    if path in secret:
        return
    inner = [each for each in secret if each.is_relative_to(path)]
    yield path, not inner
    if inner:
        with suppress(OSError):
            for child in sorted(path.iterdir()):
                if not child.is_symlink():
                    yield from _without(inner, child)
