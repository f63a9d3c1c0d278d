import json

import pytest

from okstra_workers.model.checks import Verdict
from okstra_workers.model.errors import InvalidInput
from okstra_workers.model.job import Job
from okstra_workers.model.receipt import Vote
from okstra_workers.rules import audit
from okstra_workers.rules.kinds.vote import tally
from okstra_workers.rules.structured import InvalidReply
from okstra_workers.rules.typed import read_typed
from tests.support.fleet import packets
from tests.unit.rules.simulation import STAFF, Simulation

VOTES = {"+": Verdict(status="passed"), "-": Verdict(status="failed", failed_packet_ids=["a"]), "?": None}


@pytest.mark.parametrize(
    ("quorum", "votes", "result"),
    [
        ("majority", "++-", "passed"),
        ("majority", "++?", "passed"),
        ("majority", "+-", "failed"),
        ("majority", "-?", "failed"),
        ("majority", "+--?", "failed"),
        ("majority", "+-?", None),
        ("majority", "+??", None),
        ("majority", "?", None),
        ("all", "+++", "passed"),
        ("all", "++-", "failed"),
        ("all", "-??", "failed"),
        ("all", "++?", None),
    ],
)
def test_the_quorum_counts_the_whole_panel_and_a_tie_fails(quorum, votes, result):
    verdict = tally([Vote(model="m", verdict=VOTES[vote]) for vote in votes], quorum, 1)
    assert (verdict and verdict.status) == result


@pytest.mark.parametrize(
    ("reply", "schema", "value"),
    [
        ("42", {"type": "integer"}, 42),
        ('Here:\n```json\n"yes"\n```', {"enum": ["yes"]}, "yes"),
        ('- [ ] done, see [2]\n[{"a": null}]\nSTATUS: COMPLETED', {"type": "array"}, [{"a": None}]),
        ('<think>{"a": 1, "b": 1}</think>{"a": 2}', {"required": ["a"]}, {"a": 2}),
        (
            '{"a": 1}',
            {"$defs": {"n": {"type": "integer"}}, "properties": {"a": {"$ref": "#/$defs/n"}}},
            {"a": 1},
        ),
    ],
)
def test_a_typed_value_is_found(reply, schema, value):
    assert json.loads(read_typed(reply, schema)) == value


@pytest.mark.parametrize(
    "reply", ["None.", '{"all": [{"a": 1}, {"a"', '{"a": 1} or {"a": 22}', '{"a": 1e999}', "[" * 10**5]
)
def test_a_typed_value_is_never_completed_or_chosen(reply):
    with pytest.raises(InvalidReply):
        read_typed(reply, {"type": "object"})


def test_test_files_are_told_from_others():
    tests = ["tests/a.py", "a/test_b.py", "c_test.go", "d.spec.ts", "src/FooTest.java", "conftest.py"]
    assert audit.test_files([*tests, "latest.py", "contest/a.py", "src/attest.rs"]) == tests


def without_tools(*names, **changes):
    models = {
        name: pin.model_copy(update={"accesses": ["none"]} if name in names else changes)
        for name, pin in STAFF.models.items()
    }
    return STAFF.model_copy(update={"models": models})


WRITING = Job(task="T", workspace="/", access="write", review_plan=False, packets=packets("a"))


def refuse(simulation, times):
    for _ in range(times):
        simulation.finish(*simulation.runnable(), "STATUS: FAILED")


def test_an_escalation_keeps_the_access_and_the_grants():
    fast = STAFF.models["fast"].model_copy(update={"shell_commands": ["pytest"]})
    simulation = Simulation(WRITING, STAFF.model_copy(update={"models": STAFF.models | {"fast": fast}}))
    refuse(simulation, 2)
    step = simulation.steps[-1]
    assert (step.model, step.access, step.shell_commands) == ("strong", "write", ["pytest"])


def test_a_lead_or_fallback_that_cannot_give_the_access_is_not_called():
    simulation = Simulation(WRITING, without_tools("strong", fallback="strong"))
    refuse(simulation, 2)
    assert [(step.model, step.fallback) for step in simulation.steps] == [("fast", None)] * 2
    assert simulation.halt.code == "packet_failed"
    assert ["cannot give write access" in notice for notice in simulation.notices] == [True, True]
    with pytest.raises(InvalidInput, match="cannot give write access"):
        Simulation(WRITING, without_tools("fast"))
