"""What the server itself says that some work cost it."""

import time
from collections import Counter
from dataclasses import dataclass


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu: float
    network: float
    log: float
    """Bytes appended to the append-only file."""
    memory: float
    commands: dict[str, float]
    """With those that scripts call."""

    def _with(self, other, combine):
        names = ("seconds", "cpu", "network", "log", "memory")
        commands = {
            name: combine(count, other.commands.get(name, 0)) for name, count in self.commands.items()
        }
        return Cost(*(combine(getattr(self, name), getattr(other, name)) for name in names), commands)

    def __sub__(self, other):
        return self._with(other, lambda mine, theirs: mine - theirs)

    def __mul__(self, factor):
        return self._with(self, lambda mine, _: mine * factor)


def reading(server):
    info = server.redis.info("everything")
    return Cost(
        seconds=time.monotonic(),
        cpu=info["used_cpu_sys"] + info["used_cpu_user"],
        network=info["total_net_input_bytes"] + info["total_net_output_bytes"],
        log=info["aof_current_size"],
        memory=info["used_memory"] - info["mem_clients_normal"] - info["mem_aof_buffer"],
        commands=Counter(
            {name[8:]: stats["calls"] for name, stats in info.items() if name.startswith("cmdstat_")}
        ),
    )


def cost_of(server, action):
    """Less the cost of reading the meter."""
    first, second = reading(server), reading(server)
    action()
    return reading(server) - second - (second - first)
