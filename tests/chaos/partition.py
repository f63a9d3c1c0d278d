"""Three workers on a bridge, each in a network namespace. Usage: python -m tests.chaos.partition FOLDER

It runs in a new network namespace of its own, which holds the bridge and the server. No namespace has a name
or a link to the machine's network, so all of it is gone when the processes end. Prints what it saw as JSON.
"""

import json
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from shutil import which

from tests.support.fleet import PATIENCE, Fleet, Server, until

_SERVER = "10.77.0.1"


def ip(command, inside=()):
    subprocess.run([*inside, "ip", *command.split()], check=True)


def join_bridge(stack, number):
    """A new namespace on the bridge. Returns the prefix that runs a command in it."""
    holder = subprocess.Popen(
        ["unshare", "--net", "sh", "-c", "echo; read _"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    stack.enter_context(holder).stdout.readline()
    inside = [which("nsenter"), f"--net=/proc/{holder.pid}/ns/net"]
    ip(f"link add name w{number} type veth peer name eth0 netns {holder.pid}")
    ip(f"link set w{number} master switch up")
    ip(f"address add 10.77.0.{10 + number}/24 dev eth0", inside)
    ip("link set eth0 up", inside)
    return inside


def cut_one_off(fleet):
    fleet.model.rules({"nth": 1, "wait": "first"}, {"wait": "second"})
    run = fleet.submit("a", synthesize=False, verify=False)
    [first] = fleet.model.await_calls()
    ip(f"link set {first['worker']} nomaster")  # its link stays up, and its packets vanish
    fleet.model.await_calls(2)
    fleet.model.release("first")
    until(lambda: list(fleet.folder.glob(f"state-{first['worker']}/spool/*/pending/*")), "its result")
    fleet.model.release("second")
    before = run.wait(PATIENCE)
    ip(f"link set {first['worker']} master switch")
    until(lambda: run.receipt().usage.complete, "the late result")
    until(lambda: len(fleet.client.workers()) == 3, "the worker to join again")
    return {
        "calls": fleet.model.calls("end"),
        "before": before.model_dump(mode="json", by_alias=True),
        "after": run.receipt().model_dump(mode="json", by_alias=True),
    }


def main(folder):
    routes = subprocess.run(["ip", "route"], capture_output=True, check=True).stdout
    assert not routes, "run this in a new network namespace: unshare --map-root-user --net"
    ip("link set lo up")
    ip("link add name switch type bridge")
    ip(f"address add {_SERVER}/24 dev switch")
    ip("link set switch up")
    with ExitStack() as stack:
        server = Server(folder / "server", "--bind", "127.0.0.1", _SERVER, "--protected-mode", "no")
        fleet = stack.enter_context(closing(Fleet(folder, server)))
        settings = {"redis_url": f"redis://{_SERVER}:{server.port}/0", "limits": {"lease_seconds": 2}}
        for number in (1, 2, 3):
            fleet.start_worker(f"w{number}", prefix=join_bridge(stack, number), wait=False, **settings)
        for worker in fleet.workers:
            fleet.await_worker(worker)
        print(json.dumps(cut_one_off(fleet)))
        fleet.check_logs()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
