"""Between a call's end and its result's delivery, nothing costs the call."""

import sys

import pytest

from okstra_workers.process.removal import remove_tree
from tests.support.auditing import breaches
from tests.support.fleet import BARE, PATIENCE, until
from tests.support.repositories import write

DIES_IN = """
import os, sys
from okstra_workers.cli import main
from okstra_workers.worker import model_call, scratch
{} = lambda *_: os.kill(os.getpid(), 9)
sys.argv[1:] = ["worker", "--name", "w1"]
main()
"""
NEST = "import os, sys\nos.chdir(sys.argv[1])\nfor _ in range(1100): os.mkdir('nested'); os.chdir('nested')"
JOB = {"access": "write", "reviewPlan": False, **BARE}


@pytest.fixture
def project(fleet, tmp_path):
    yield str(write(tmp_path / "project", {"calc.txt": "wrong\n"}))
    remove_tree(fleet.folder / "state-w1" / "workspaces")  # After a failure, pytest could not.
    remove_tree(fleet.folder / "state-w1" / "scratch")


def nesting(fleet):
    (fleet.folder / "nest.py").write_text(NEST)
    nest = f"python3 {fleet.folder}/nest.py"
    return f"mkdir node_modules && {nest} node_modules && {nest} {fleet.folder}/state-w1/scratch/*/*"


def killed_in(fleet, function, project):
    """Gives the receipt, once a second worker has taken the first one's folder over."""
    command = [sys.executable, "-c", DIES_IN.format(function)]
    first = fleet.start_worker("w1", command=command, limits={"lease_seconds": 2})
    shell = f"echo right > calc.txt; {nesting(fleet)}"
    fleet.model.rules({"nth": 1, "shell": shell, "text": "See calc.txt:1."}, {"shell": "echo 2 > calc.txt"})
    run = fleet.submit("a", workspace=project, **JOB)
    assert first.process.wait(PATIENCE) == -9
    fleet.start_worker("w2", state_dir=str(fleet.folder / "state-w1"), limits={"lease_seconds": 2})
    receipt = run.wait(PATIENCE)
    assert breaches(fleet.url) == []
    until(lambda: not list(fleet.folder.glob("state-w1/scratch/*/*/nested")), "the folders to go")
    return receipt


@pytest.mark.parametrize("function", ["model_call.look_up", "scratch.remove_tree"])
def test_a_kill_while_citations_are_checked_or_folders_removed_repeats_no_call(fleet, project, function):
    receipt = killed_in(fleet, function, project)
    assert (len(fleet.model.calls()), receipt.usage.input_tokens) == (1, 100)
    assert [attempt.status for attempt in receipt.attempts] == ["completed"]
    assert "+right" in receipt.patch
    assert [(each.state, each.text) for each in receipt.evidence] == [("written", "right")]


@pytest.mark.soak
def test_a_call_that_is_killed_before_it_has_a_patch_is_on_the_receipt(fleet, project):
    receipt = killed_in(fleet, "model_call.changes_in", project)
    assert [attempt.error_class for attempt in receipt.attempts] == ["worker_lost", None]
    assert (receipt.usage.input_tokens, receipt.usage.complete) == (200, True)


def test_folders_of_any_depth_cost_nothing_and_are_removed(fleet, project):
    fleet.start_worker("w1")
    fleet.model.rules({"shell": f"echo right > calc.txt; {nesting(fleet)} && touch {fleet.folder}/nested"})
    receipt = fleet.run("a", workspace=project, **JOB)
    assert [attempt.status for attempt in receipt.attempts] == ["completed"]
    assert (fleet.folder / "nested").exists()
    places = ["/".join(["state-w1", *"*" * depth, "nested"]) for depth in range(2, 8)]
    until(lambda: not any(any(fleet.folder.glob(place)) for place in places), "the folders to go")
