"""A call that is cut off goes on from its checkpoint, on real workers."""

import re
import signal
from contextlib import closing

import pytest

from okstra_workers.ledger.ledger import Ledger
from okstra_workers.ledger.stores import StoreChoice
from okstra_workers.ledger.texts import blob_key
from okstra_workers.model.checkpoints import Conversation
from tests.support.auditing import breaches
from tests.support.fleet import BARE, PATIENCE, until
from tests.support.repositories import write

JOB = {"access": "write", "reviewPlan": False, **BARE}
OFTEN = {"lease_seconds": 2, "checkpoint_seconds": 0.1}
HELD = {"nth": 1, "wait": "never", "talk": True}
KEY = "sk-" + "a1" * 20


def editing(**third):
    return [{"write": {"a.txt": "A\n"}}, {"write": {"b.txt": "B\n"}}, {"write": {"c.txt": "C\n"}, **third}]


@pytest.fixture
def project(tmp_path):
    return str(write(tmp_path / "project", {"a.txt": "old\n", "locked.txt": "old\n"}))


@pytest.fixture
def ledger(fleet):
    ledger = Ledger(fleet.url, StoreChoice())
    with closing(ledger.database):
        yield ledger


def paid(fleet):
    return [(call["nth"], call["turn"]) for call in fleet.model.calls("paid")]


def checkpoint_of(ledger, run):
    return next(iter(ledger.checkpoints.of_run(run.run_id).values()), None)


def record_of(ledger, checkpoint):
    if not (checkpoint and checkpoint.conversation):
        return b""
    conversation = Conversation.model_validate_json(ledger.texts.read(checkpoint.conversation))
    return b"".join(map(ledger.texts.chunk, conversation.pieces))


def handed_back(fleet, project, turns, **job):
    """Only its last checkpoint is taken."""
    worker = fleet.start_worker("w1")
    fleet.model.rules({"turns": turns})
    run = fleet.submit("a", workspace=project, **JOB | job)
    fleet.model.await_calls(event="held")
    worker.signal(signal.SIGTERM)
    until(lambda: "Draining" in worker.log, "the drain")
    assert worker.stop() == 0
    return run


def last_prompt(ledger, run):
    prompts = [attempt.prompt for attempt in ledger.reads.whole(run.run_id).attempts if attempt.paid]
    return ledger.texts.read(prompts[-1])


def test_a_killed_workers_call_goes_on_on_another_machine(fleet, ledger, project):
    first = fleet.start_worker("w1", limits=OFTEN)
    turns = editing(**HELD)
    turns[1]["says"] = "second"
    fleet.model.rules({"turns": turns})
    run = fleet.submit("a", workspace=project, **JOB)

    def has_both_turns():
        try:
            return b"second" in record_of(ledger, checkpoint_of(ledger, run))
        except LookupError:  # A newer one has taken its place.
            return False

    until(has_both_turns, "a checkpoint")
    first.kill()
    fleet.start_worker("w2", limits=OFTEN)
    receipt = run.wait(PATIENCE)
    lost, second = receipt.attempts
    assert (receipt.status, lost.error_class, second.continues) == (
        "unverified",
        "worker_lost",
        lost.attempt_id,
    )
    assert paid(fleet) == [(1, 1), (1, 2), (2, 3)]
    assert receipt.usage.input_tokens == 300
    assert all(f"+{letter}" in receipt.patch for letter in "ABC")
    assert fleet.model.calls()[1]["continues"] == lost.attempt_id
    assert breaches(fleet.url) == []


def test_a_hand_back_loses_nothing_and_keeps_no_secret_or_forbidden_change(fleet, ledger, project):
    turns = editing(**HELD)
    turns[1] |= {"says": f"found {KEY}", "shell": "echo new > locked.txt; ln -s /etc out"}
    run = handed_back(fleet, project, turns, protectedPaths=["locked.txt"])
    checkpoint = checkpoint_of(ledger, run)
    assert b"found ***" in record_of(ledger, checkpoint)
    assert "locked.txt" not in ledger.texts.read(checkpoint.patch)
    fleet.start_worker("w2")
    receipt = run.wait(PATIENCE)
    assert (receipt.status, paid(fleet)) == ("unverified", [(1, 1), (1, 2), (2, 3)])
    assert re.findall(r"(?m)^diff --git a/(\S+)", receipt.patch) == ["a.txt", "b.txt", "c.txt"]
    assert "locked.txt" in last_prompt(ledger, run)


@pytest.mark.parametrize(
    ("part", "notice", "has_files"),
    [("conversation", "went on from its files alone", True), ("patch", "started afresh", False)],
)
def test_a_damaged_checkpoint_gives_way(fleet, ledger, project, part, notice, has_files):
    run = handed_back(fleet, project, editing(**HELD))
    with ledger.database.redis() as connection:
        connection.set(blob_key(getattr(checkpoint_of(ledger, run), part)), b"noise")
    fleet.model.rules({"shell": "echo C > c.txt"})
    fleet.start_worker("w2")
    receipt = run.wait(PATIENCE)
    assert (receipt.status, "+B" in receipt.patch) == ("unverified", has_files)
    assert bool(receipt.attempts[1].continues) == has_files
    assert not fleet.model.calls()[1]["resumed"]
    assert any(notice in each for each in receipt.notices)
    assert "Test the fleet." in last_prompt(ledger, run)


def test_a_worker_that_cannot_start_the_program_gives_up_no_work(fleet, ledger, project):
    run = handed_back(fleet, project, editing(**HELD))
    fleet.start_worker("w2", models={"fast": {"command": ["/no/such/program"]}})
    receipt = run.wait(PATIENCE)
    assert [attempt.error_class for attempt in receipt.attempts] == ["handed_back", "bad_invocation"]
    assert receipt.failure.resumable and "checkpoint" not in " ".join(receipt.notices)


def test_work_that_is_stashed_when_its_call_is_cut_off_is_not_lost(fleet, project):
    stash = "env -u GIT_DIR git stash push -q"
    fleet.start_worker("w1")
    fleet.model.rules(
        {"nth": 1, "shell": "echo A > a.txt", "error": "timeout"},
        {"nth": 2, "shell": stash, "error": "timeout"},
        {
            "nth": 3,
            "shell": f"echo > locked.txt; {stash} locked.txt; echo > b.txt",
            "error": "timeout",
        },
    )
    receipt = fleet.run("a", workspace=project, **JOB)
    assert (len(receipt.attempts), receipt.changed_files) == (4, ["a.txt", "b.txt"])


def test_a_reading_call_goes_on_after_a_crash(fleet, project):
    fleet.start_worker("w1")
    fleet.model.rules({"turns": [{}, {}, {"nth": 1, "exit": 1}]})
    receipt = fleet.run("a", workspace=project, access="read", **BARE)
    assert (receipt.status, paid(fleet)) == ("unverified", [(1, 1), (1, 2), (2, 3)])
