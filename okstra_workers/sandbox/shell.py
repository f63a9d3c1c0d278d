"""A shell in the sandbox, for a program that stays outside it."""

import shlex
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from okstra_workers.sandbox.policy import Policy, Sandbox


def shell_program() -> str:
    return shutil.which("bash", path="/bin:/usr/bin") or "/bin/sh"


@dataclass(frozen=True)
class Shell:
    sandbox: Sandbox
    policy: Policy
    env: Mapping[str, str]
    """All that its commands get. It holds no secret."""

    def prefix(self, readable: Sequence[Path] = ()) -> list[str]:
        """The words to put before a command. Start them in a folder that the command cannot write."""
        policy = replace(self.policy, readable=[*self.policy.readable, *readable])
        variables = (f"{name}={value}" for name, value in self.env.items())
        return ["/usr/bin/env", "-i", *variables, *self.sandbox.prefix(policy)]

    def script(self) -> str:
        """Lines of sh that end by running `$line`, in the folder where they were started."""
        start = shlex.join([*self.prefix(), shell_program(), "-c"])
        return f"""here=$(pwd -P); cd /\nexec {start} 'cd -- "$1" 2>/dev/null; shift; '"$line" sh "$here"\n"""
