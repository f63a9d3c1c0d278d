"""How often a gate runs. The gate counts that itself, in a file."""

import shlex

from benchmarks.measuring import require
from benchmarks.systems import finish, open_fleet
from tests.support.fleet import packets
from tests.support.repositories import commit

WRITE = "echo good > $OKSTRA_CALL_PACKET_ID.txt"


def gate_runs(stack, plan):
    """The culprit takes each place in turn. Its runs include the first red one, and its repeat."""
    fleet, project, tally = open_fleet(stack, plan.folder), plan.folder / "project", plan.folder / "runs"
    commit(project, {"0.txt": "good\n"})
    line = f"echo >> {shlex.quote(str(tally))}; ! grep -l bad *.txt"
    fleet.start_worker(slots=8, gates={"g": {"command": ["sh", "-c", line], "sandbox": False}})
    job = {"task": "Change it.", "workspace": str(project), "access": "write", "gates": ["g"]}
    job |= {"reviewPlan": False, "synthesize": False, "verify": False}

    def runs(names, *culprits):
        tally.write_text("")
        faults = ({"packet": name, "round": 1, "shell": f"echo bad > {name}.txt"} for name in culprits)
        fleet.model.rules(*faults, {"shell": WRITE})
        receipt = finish(fleet.client.submit(job | {"packets": packets(*names)}))
        require(len(receipt.attempts) == len(names) + len(culprits), "the wrong packets were redone")
        return len(tally.read_text())

    names = [f"p{number}" for number in range(plan.size(16, 2))]
    cold, warm = runs(["a"]), runs(["a"])
    # The run that passes the mended work is no part of the search.
    search = [runs(names, culprit) - warm for culprit in names[: plan.size(16, 1)]]
    return {"cold": [cold], "warm": [warm], "worst search": [max(search)], "search": search}
