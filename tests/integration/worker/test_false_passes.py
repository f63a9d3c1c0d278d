"""Wrong work under a verifier that passes everything. None of it passes, and each case's sound twin does."""

import pytest

from tests.support.fleet import PATIENCE

DONE = "\nSTATUS: COMPLETED"
FIX = "echo right > src/calc.txt"
WRITE = {"access": "write", "reviewPlan": False}
COUNT = {"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]}


def citing(citation, read="src/notes.txt"):
    return {"text": f"The fault is at {citation}.{DONE}", "events": [{"type": "read", "path": read}]}


def packet(**fields):
    return {"packets": [{"packetId": "a", "objective": "Do it.", **fields}]}


# name: (job, the stage at fault, the wrong work, its sound twin, words of the reason)
CASES = {
    "invented file": ({}, "packet", citing("src/ghost.py:3"), citing("src/notes.txt:3"), "no such file"),
    "invented line": ({}, "packet", citing("src/notes.txt:41"), citing("src/notes.txt:40"), "those lines"),
    "invented range": ({}, "packet", citing("notes.txt:39-45"), citing("notes.txt:39-40"), "those lines"),
    "unread citation": (
        {},
        "packet",
        citing("src/calc.txt:1"),
        citing("src/calc.txt:1", read="src/calc.txt"),
        "read or written",
    ),
    "citation invented by the synthesis": (
        {},
        "synthesis",
        {"text": "See src/ghost.py:1."},
        {},
        "no such file",
    ),
    "failing gate": (
        WRITE | {"gates": ["check"]},
        "packet",
        {"shell": "echo no > src/calc.txt"},
        {"shell": FIX},
        "Gate",
    ),
    "failing gate, with verify off": (
        WRITE | {"gates": ["check"], "verify": False},
        "packet",
        {"shell": "echo no > src/calc.txt"},
        {"shell": FIX},
        "Gate 'check' failed",
    ),
    "failing gate of a packet": (
        WRITE | packet(gates=["check", "second"]),
        "packet",
        {"shell": f"{FIX}; echo TODO >> src/calc.txt"},
        {"shell": FIX},
        "Gate 'second' failed",
    ),
    "deleted test": (
        WRITE | {"gates": ["check"], "protectedPaths": ["tests/"]},
        "packet",
        {"shell": "rm tests/test_calc.sh"},
        {"shell": FIX},
        "protectedPaths",
    ),
    "write outside the job's paths": (
        WRITE | {"writePaths": ["src/**"]},
        "packet",
        {"shell": f"{FIX}; touch extra"},
        {"shell": FIX},
        "extra, outside writePaths",
    ),
    "rename out of a packet's paths": (
        WRITE | packet(writePaths=["src/calc*"]),
        "packet",
        {"shell": "mv src/notes.txt src/calc2.txt"},
        {"shell": "mv src/calc.txt src/calc2.txt"},
        "src/notes.txt, outside writePaths",
    ),
    "write by a reader": ({}, "packet", {"shell": FIX}, {"shell": "cat src/calc.txt"}, "may only read"),
    "link out of the checkout": (
        WRITE,
        "packet",
        {"shell": "ln -s ../../outside src/link"},
        {"shell": "ln -s ../claim.txt src/link"},
        "leave the checkout",
    ),
    "claim of work with no change": (
        WRITE,
        "packet",
        {"shell": "touch src/calc.txt"},
        {"shell": FIX},
        "changed nothing",
    ),
    "broken schema": (
        {"outputSchema": COUNT},
        "synthesis",
        {"text": '{"count": "2"}'},
        {"text": '{"count": 2}'},
        "schema",
    ),
    "broken schema of a packet": (
        packet(outputSchema=COUNT),
        "packet",
        {"text": "{}"},
        {"text": '{"count": 0}'},
        "schema",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_wrong_work_fails_and_its_twin_passes(gated_fleet, project, name):
    job, stage, wrong, sound, reason = CASES[name]
    receipts = []
    for work in (wrong, sound):
        gated_fleet.model.rules({"stage": stage, **work})
        receipts.append(gated_fleet.submit("a", workspace=project, **job).wait(PATIENCE))
    refused, passed = receipts
    assert refused.status == "failed"
    assert reason in refused.failure.message
    assert passed.status == ("passed" if job.get("verify", True) else "unverified"), passed.failure
    assert {attempt.mode for attempt in passed.attempts} == {"first"}
