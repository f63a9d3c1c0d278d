"""Jobs whose one call has many turns. They come in pairs, which differ only in the program.

One keeps its conversation. Its twin keeps none, and so starts over, as any call would without checkpoints.
"""

from hashlib import shake_128
from itertools import product
from typing import NamedTuple

from tests.chaos.jobs import BULK_BYTES, FAILED, Script, Step
from tests.support.fleet import BARE

CHECKPOINT_SECONDS = 1
TURN_SECONDS = 0.4
TURNS = 20
_REPAIR_TURNS = 2
_TURN_BYTES = 1000
_COURSES = {"plain": 8, "limited": 1, "refused": 1}


class Twin(NamedTuple):
    access: str
    course: str
    """Whether it meets a rate limit halfway, or has its first reply refused."""
    memory: str

    @property
    def packet(self):
        return "-".join(self)

    @property
    def forgets(self):
        return self.memory == "forgets"

    @property
    def turns(self):
        return TURNS + _REPAIR_TURNS * (self.course == "refused")

    def edit_of(self, turn):
        noise = shake_128(f"{self.packet} {turn}".encode()).digest(_TURN_BYTES // 2).hex("\n", 32)
        return {f"turn{turn}.txt": noise + "\n"} if self.access == "write" else {}


_MEMORIES = ("keeps", "forgets")
TWINS = {twin.packet: twin for twin in map(Twin._make, product(("read", "write"), _COURSES, _MEMORIES))}


def rules():
    for twin in TWINS.values():
        turns = [
            {"seconds": TURN_SECONDS, "write": twin.edit_of(number), "bulk": _TURN_BYTES}
            for number in range(1, twin.turns + 1)
        ]
        if twin.course == "limited":
            turns[TURNS // 2] |= {"nth": 1, "error": "rate_limit", "message": "Try again in 1 second."}
        rule = {"packet": twin.packet, "turns": turns, "forgets": twin.forgets, "bulk": BULK_BYTES}
        if twin.course == "refused":
            yield rule | {"mode": "first", "turns": turns[:TURNS], "text": FAILED}
        yield rule


def script_of(twin, workspace):
    # A limit pauses its model's account, which the other jobs should not have to wait for.
    model = "rationed" if twin.course == "limited" else "fast"
    packet = {"packetId": twin.packet, "objective": "Take many turns.", "model": model}
    job = {"task": "Last.", "workspace": str(workspace), "access": twin.access, "packets": [packet]}
    modes = ["first", "repair"] if twin.course == "refused" else ["first"]
    steps = [Step("packet", twin.packet, mode, model=model) for mode in modes]
    return Script(job | BARE | {"reviewPlan": False}, steps, "unverified")


def pairs(random, workspace):
    """Without end. Every course comes once before any comes twice, and either twin may be the first."""
    workspace.mkdir()
    (workspace / "README.md").write_text("A small project.\n")
    rest = [course for course, weight in _COURSES.items() for _ in range(weight - 1)]
    while True:
        for course in [*random.sample(list(_COURSES), len(_COURSES)), *rest]:
            access = random.choice(["read", "write", "write"])
            yield [script_of(Twin(access, course, each), workspace) for each in random.sample(_MEMORIES, 2)]
