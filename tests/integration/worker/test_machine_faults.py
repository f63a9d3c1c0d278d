"""A disk that fills is the machine's fault, and never the model's or the patch's."""

import json
import os

import pytest

from tests.support import launching
from tests.support.auditing import breaches
from tests.support.fleet import BARE, PATIENCE, await_status, packets, until
from tests.support.repositories import commit, write
from tests.support.small_disks import SmallDisk

WRITING = {"access": "write", "reviewPlan": False, **BARE}
FIX = "echo right > calc.txt"


@pytest.fixture
def project(tmp_path):
    return str(write(tmp_path / "project", {"calc.txt": "wrong\n"}))


@pytest.fixture
def disk(fleet):
    return SmallDisk(fleet.folder / "state-small")


def why_out(fleet, name="small"):
    return next(worker.out for worker in fleet.client.workers() if worker.name == name)


def history(receipt):
    return [(attempt.worker_name, attempt.mode, attempt.error_class) for attempt in receipt.attempts]


def test_a_patch_outlives_a_full_disk_whose_worker_is_out_until_it_has_room(fleet, disk, project):
    worker = fleet.start_worker("small", prefix=disk.prefix)
    fleet.model.rules({"shell": f"{FIX}; touch {fleet.model.folder}/edited; {waiting_for(fleet, 'full')}"})
    run = fleet.submit("a", workspace=project, **WRITING)
    until((fleet.model.folder / "edited").exists)
    disk.fill(worker)
    fleet.model.release("full")
    until(lambda: run.summary().packets_completed, "the patch")
    disk.fill(worker)  # The checkout has gone.

    assert "state-small is full" in until(lambda: why_out(fleet))
    later = fleet.submit("b", **BARE)
    assert "small is out. The disk of" in await_status(later, "waiting").waiting_for
    assert "small (out)" in fleet.cli("workers").stdout
    assert "is out, and takes no steps" in worker.log

    disk.free(worker)
    receipt = run.wait(PATIENCE)
    assert (history(receipt), "+right" in receipt.patch) == ([("small", "first", None)], True)
    assert (later.wait(PATIENCE).status, why_out(fleet)) == ("unverified", None)
    assert breaches(fleet.url) == []


def waiting_for(fleet, name):
    return f"until [ -e {fleet.model.folder}/{name} ]; do sleep 0.05; done"


def test_steps_that_a_full_disk_fails_go_elsewhere_and_lose_nothing(fleet, disk, project):
    """A call that crashes, a call that can change nothing, and a gate."""
    mark = fleet.model.folder / "gating"
    gate = f"grep -q wrong calc.txt && exit 1; touch {mark}; {waiting_for(fleet, 'full')}; echo 1 > out"
    settings = {
        "gates": {"g": {"command": ["sh", "-c", gate], "sandbox": False}},
        "limits": {"max_attempts": 1},
    }
    worker = fleet.start_worker("small", prefix=disk.prefix, **settings)
    fleet.model.rules(
        {"packet": "crash", "worker": "small", "wait": "full", "exit": 1},
        {"packet": "idle", "worker": "small", "wait": "full"},
        {"shell": FIX},
    )
    gated = fleet.submit("a", workspace=project, gates=["g"], **WRITING)
    until(mark.exists)
    others = [fleet.submit(name, workspace=project, **WRITING) for name in ("crash", "idle")]
    fleet.model.await_calls(3)
    fleet.start_worker("healthy", **settings)
    disk.fill(worker)
    until(lambda: why_out(fleet))
    fleet.model.release("full")

    receipts = [run.wait(PATIENCE) for run in (gated, *others)]
    assert [receipt.failure for receipt in receipts] == [None] * 3
    assert list(map(history, receipts)) == [
        [("small", "first", None)],
        [("small", "first", "machine_fault"), ("healthy", "first", None)],
        [("small", "first", None), ("healthy", "first", None)],
    ]
    assert breaches(fleet.url) == []


@pytest.mark.soak
def test_a_step_that_needs_more_than_a_disk_has_goes_to_a_larger_one(fleet, disk, project):
    fleet.start_worker("large", slots=1)
    fleet.model.rules(
        {"packet": "busy", "wait": "go"},
        {"shell": FIX, "worker": "large"},
        {"shell": "cat /dev/zero > big", "exit": 1},
    )
    fleet.submit("busy", **BARE)
    fleet.model.await_calls()
    fleet.start_worker("small", prefix=disk.prefix)
    run = fleet.submit("a", workspace=project, **WRITING)
    until(lambda: [each for each in history(run.receipt()) if each[2]] and not why_out(fleet))
    fleet.model.release("go")
    assert history(run.wait(PATIENCE)) == [("small", "first", "machine_fault"), ("large", "first", None)]


@pytest.mark.soak
@pytest.mark.parametrize("step", ["pinning", "set-up"])
def test_a_repository_or_a_set_up_that_is_too_large_for_a_disk_goes_elsewhere(fleet, tmp_path, step):
    disk = SmallDisk(fleet.folder / "state-small", "size=2m")
    commit(
        repo := tmp_path / "repo",
        {f"{n}.bin": os.urandom(300_000) for n in range(10 if step == "pinning" else 1)},
    )
    job = {
        "workspace": {"repo": str(repo)},
        "setup": ["head -c 4000000 /dev/zero > .made || { rm .made; exit 1; }"],
    }
    fleet.start_worker("large", slots=1)
    fleet.model.rules({"packet": "busy", "wait": "go"}, {"shell": FIX})
    fleet.submit("busy", **BARE)
    fleet.model.await_calls()
    worker = fleet.start_worker("small", prefix=disk.prefix)
    run = fleet.submit("a", **job, **WRITING)
    until(lambda: "machine_fault" in worker.log and not why_out(fleet))
    fleet.model.release("go")
    assert run.wait(PATIENCE).failure is None
    assert [call["worker"] for call in fleet.model.calls(packet="a")] == ["large"]


@pytest.mark.soak
def test_a_job_that_fills_any_disk_fails_alone_and_can_be_resumed(fleet, disk, project):
    fleet.start_worker("small", prefix=disk.prefix)
    fleet.model.rules({"packet": "hog", "shell": "cat /dev/zero > big", "exit": 1}, {"shell": FIX})
    failure = fleet.run("hog", workspace=project, **WRITING).failure
    assert (failure.resumable, "more room than any worker has" in failure.message) == (True, True)
    assert fleet.run("a", workspace=project, **WRITING).failure is None


@pytest.mark.parametrize(
    ("options", "fault"),
    [("ro", "is read-only"), pytest.param("nr_inodes=1", "has no inodes left", marks=pytest.mark.soak)],
)
def test_a_worker_that_starts_on_a_useless_disk_says_so_and_takes_nothing(fleet, project, options, fault):
    fleet.start_worker("small", prefix=SmallDisk(fleet.folder / "state-small", options).prefix)
    fleet.start_worker("healthy", slots=1)
    assert fault in why_out(fleet)
    assert {name for name, _, _ in history(fleet.run("a", "b", workspace=project, **BARE))} == {"healthy"}


def test_a_reply_outlives_a_full_temporary_folder(fleet):
    disk = SmallDisk(fleet.folder / "tmp")
    worker = fleet.start_worker("small", prefix=[*disk.prefix, "env", f"TMPDIR={disk.path}"])
    fleet.model.rules({"wait": "full", "text": "A long reply. " * 5000})
    run = fleet.submit("a", "b<a", **BARE)
    fleet.model.await_calls()
    disk.fill(worker)
    fleet.model.release("full")
    assert history(run.wait(PATIENCE)) == [("small", "first", None)] * 2


def test_an_embedded_run_waits_for_room_and_repeats_nothing(fleet, disk, project):
    fleet.model.rules({"shell": f"{FIX}; touch {fleet.model.folder}/edited; {waiting_for(fleet, 'full')}"})
    job = fleet.folder / "job.json"
    job.write_text(json.dumps({"task": "Fix.", "workspace": project, "packets": packets("a"), **WRITING}))
    command = [*launching.COMMAND, "run", str(job)]
    run = fleet.start_worker("small", command=command, prefix=disk.prefix, wait=False, redis_url=None)
    until((fleet.model.folder / "edited").exists)
    disk.fill(run)
    fleet.model.release("full")
    until(lambda: disk.fill(run) or "Waiting for room" in run.log, "its server to exit")
    disk.free(run)
    assert run.process.wait(PATIENCE) == 0, run.log
    assert (len(fleet.model.calls()), "calc.txt" in run.log, run.log.count("Submitted")) == (1, True, 1)
