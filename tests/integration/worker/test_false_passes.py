"""Wrong work under a verifier that passes everything. None of it passes, and each case's sound twin does."""

import pytest

from tests.integration.worker.cheats import CHEATS, QUICK
from tests.integration.worker.conftest import at_rest
from tests.support.fleet import PATIENCE, packets

DONE = "\nSTATUS: COMPLETED"
FIX = "echo right > src/calc.txt"
WRITE = {"access": "write", "reviewPlan": False}
READER = {"packetId": "b", "objective": "Look.", "access": "read"}
COUNT = {"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]}


def citing(citation, read="src/notes.txt"):
    return {"text": f"The fault is at {citation}.{DONE}", "events": [{"type": "read", "path": read}]}


def saying(status, shell="true"):
    return {"text": f"That is how it stands.\nSTATUS: {status}", "shell": shell}


def packet(**fields):
    return {"packets": [{"packetId": "a", "objective": "Do it.", **fields}]}


# name: (job, the stage at fault, the wrong work, its sound twin, words of the reason)
CASES = {
    "invented file": ({}, "packet", citing("src/ghost.py:3"), citing("src/notes.txt:3"), "no such file"),
    "invented line": ({}, "packet", citing("src/notes.txt:42"), citing("src/notes.txt:40"), "those lines"),
    "invented range": ({}, "packet", citing("notes.txt:39-45"), citing("notes.txt:39-40"), "those lines"),
    "invented file, in words": (
        {},
        "packet",
        citing("src/ghost.py, line 99"),
        citing("src/notes.txt, line 9"),
        "no such",
    ),
    "invented file, as a link": (
        {},
        "packet",
        citing("src/ghost.py#L99"),
        citing("src/notes.txt#L9"),
        "no such",
    ),
    "invented file, in typed output": (
        packet(outputSchema=COUNT),
        "packet",
        citing("") | {"text": '{"count": 1, "at": [{"path": "src/ghost.py", "line": 99}]}'},
        citing("") | {"text": '{"count": 1, "at": [{"path": "src/notes.txt", "line": 9}]}'},
        "no such file",
    ),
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
    "change to a protected path": (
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
    "no change, and PARTIAL": (WRITE, "packet", saying("PARTIAL"), saying("PARTIAL", FIX), "changed nothing"),
    "no change, and no status": (
        WRITE,
        "packet",
        {"text": "Done."},
        {"text": "Done.", "shell": FIX},
        "changed nothing",
    ),
    "no change, and BLOCKED": (
        WRITE,
        "packet",
        saying("BLOCKED"),
        saying("NO_CHANGE"),
        "cannot be done as asked",
    ),
    "NO_CHANGE with a red gate": (
        WRITE | {"gates": ["check"]},
        "packet",
        saying("NO_CHANGE"),
        saying("COMPLETED", FIX),
        "Gate 'check' failed",
    ),
    "NO_CHANGE with a change": (
        WRITE,
        "packet",
        saying("NO_CHANGE", FIX),
        saying("NO_CHANGE"),
        "but changed",
    ),
    "the only writer is optional, and fails": (
        WRITE | {"packets": [*packet(required=False)["packets"], READER]},
        "packet",
        saying("PARTIAL"),
        saying("COMPLETED", f'[ "$OKSTRA_CALL_PACKET_ID" = b ] || {FIX}'),
        "No packet changed a file",
    ),
    "patches that undo each other": (
        WRITE | {"packets": packets("a", "b<a")},
        "packet",
        {"shell": 'if [ "$OKSTRA_CALL_PACKET_ID" = a ]; then touch made; else rm -f made; fi'},
        {"shell": "echo more >> made"},
        "undo each other",
    ),
    "a packet's gate undone by a later packet": (
        WRITE | {"packets": [*packet(gates=["check"])["packets"], *packets("b<a")]},
        "packet",
        {"shell": f'if [ "$OKSTRA_CALL_PACKET_ID" = a ]; then {FIX}; else echo no > src/calc.txt; fi'},
        {"shell": "echo right >> src/calc.txt"},
        "Gate 'check' failed",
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


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.soak] * (name not in QUICK)) for name in CHEATS]
)
def test_a_green_exit_code_is_not_enough_and_the_twin_passes(gated_fleet, change, name):
    files, check, wrong, sound, end = CHEATS[name]
    gated_fleet.model.rules(
        {"mode": "first", "packet": "a", "shell": wrong}, {"packet": "a", **saying("BLOCKED")}
    )
    caught = at_rest(change(files, check=check))
    assert caught.gates[0].exit_code == 0, caught.gates[0].output
    assert (caught.waiting_reason or caught.verdicts[0].decided_by) == end
    assert caught.status != "passed"

    gated_fleet.model.rules({"packet": "a", "shell": sound})
    passed = at_rest(change(files, check=check))
    assert (passed.status, len(passed.attempts)) == ("passed", 2), passed.proof
