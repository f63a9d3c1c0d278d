"""Seatbelt, the sandbox of macOS, through the system's own `sandbox-exec`."""

import json
import os
from pathlib import Path

from okstra_workers.sandbox.launcher import launcher
from okstra_workers.sandbox.limits import kernel_limits
from okstra_workers.sandbox.policy import Policy, Sandbox

_SYSTEM = (
    *(
        "/usr",
        "/bin",
        "/sbin",
        "/opt",
        "/nix",
        "/Library",
        "/Applications",
        "/private/etc",
        "/private/var/select",
    ),
    *("/System/Library", "/System/Cryptexes", "/System/Volumes/Preboot", "/private/var/db/timezone"),
    "/private/var/db/dyld",
)
_PRIVATE = ("/Library/Keychains", "/Library/Application Support")
_DEVICES = ("/dev/null", "/dev/zero", "/dev/random", "/dev/urandom", "/dev/dtracehelper", "/dev/fd")
_BASE = """\
(version 1)
(deny default)
(allow process-exec process-fork sysctl-read file-read-metadata ipc-posix-sem ipc-posix-shm)
(allow signal process-info* (target same-sandbox))
(deny sysctl-read (sysctl-name-prefix "kern.procargs"))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
(allow system-socket (socket-domain AF_UNIX))
(allow file-read* (literal "/"))"""
_TRUST = '(allow mach-lookup (global-name "com.apple.trustd") (global-name "com.apple.trustd.agent"))'


class Seatbelt(Sandbox):
    name = "Seatbelt"

    def prefix(self, policy: Policy) -> list[str]:
        start = launcher(limits=kernel_limits(policy.limits), cwd=str(policy.cwd))
        return [*start, "/usr/bin/sandbox-exec", "-p", profile(policy)]


def profile(policy: Policy) -> str:
    """The last rule that matches decides, so paths come outermost first."""
    verdicts = {Path(os.path.realpath(path)): "allow" for path in map(str, (*_SYSTEM, *policy.readable))}
    verdicts |= dict.fromkeys([*map(Path, _PRIVATE), *policy.unreadable], "deny")
    outermost_first = sorted(verdicts, key=lambda path: (len(path.parts), path))
    rules = [_BASE, *(f"({verdicts[path]} file-read* {_below(path)})" for path in outermost_first)]
    rules += [f"(allow file-read* file-write-data file-ioctl {_below(Path(path))})" for path in _DEVICES]
    for folder in policy.real_writable:
        rules.append(f"(allow file-read* file-write* network-bind network-outbound {_below(folder)})")
    if policy.proxy:
        rules += [f'(allow network-outbound (remote tcp "localhost:{policy.proxy.port}"))', _TRUST]
    return "\n".join(rules)


def _below(path: Path) -> str:
    return f"(subpath {json.dumps(str(path), ensure_ascii=False)})"
