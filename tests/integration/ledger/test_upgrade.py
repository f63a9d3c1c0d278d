"""The release's own code fills a ledger, and the changelog's steps upgrade its fleet."""

import io
import json
import os
import subprocess
import sys
import tarfile

import pytest

from okstra_workers.model.errors import InvalidInput
from tests.integration.ledger.test_format_1 import as_known
from tests.support.auditing import breaches
from tests.support.fleet import BARE, PATIENCE, ROOT, packets, until

RELEASE = "9aee03c"


@pytest.mark.soak
def test_a_fleet_of_the_release_is_upgraded_and_its_stopped_run_resumes(fleet, tmp_path):
    source = subprocess.run(
        ["git", "archive", RELEASE, "okstra_workers"], cwd=ROOT, capture_output=True, check=True
    )
    with tarfile.open(fileobj=io.BytesIO(source.stdout)) as archive:
        archive.extractall(tmp_path / "release", filter="data")
    released = ["env", f"PYTHONPATH={tmp_path / 'release'}", sys.executable, "-P", "-m", "okstra_workers"]

    def old(*arguments):
        environment = fleet.environment(OKSTRA_WORKERS_CONFIG=str(fleet.config()))
        return subprocess.run(
            [*released, *arguments], env=environment, capture_output=True, text=True, check=False
        )

    def submit(*specs, **job):
        (tmp_path / "job.json").write_text(json.dumps({"task": "Work.", "packets": packets(*specs), **job}))
        return fleet.client.run(old("submit", tmp_path / "job.json").stdout.strip())

    (tmp_path / "project").mkdir()
    (tmp_path / "project/note.txt").write_text("old\n")
    (tmp_path / "project/data.bin").write_bytes(os.urandom(3 * 2**20))
    slow, first = {"packet": "slow", "wait": "go"}, {"packet": "a", "shell": "echo new > note.txt"}
    fleet.model.rules(slow, first, {"packet": "b", "error": "refusal"})
    worker = fleet.start_worker("w", command=[*released, "worker", "--name", "w"])
    stopped = submit("a", "b<a", workspace=str(tmp_path / "project"), access="write")
    batch = submit("b", task="See {{n}}.", forEach={"items": [{"n": "1"}, {"n": "2"}]}, **BARE)
    assert [run.wait(PATIENCE).status for run in (stopped, batch)] == ["failed", "failed"]
    before = json.loads(old("receipt", stopped.run_id, "--json").stdout)
    running = submit("slow", "after<slow", **BARE)
    fleet.model.await_calls(packet="slow")

    with pytest.raises(InvalidInput, match="format 1"):
        fleet.submit("a")
    assert fleet.cli("drain", "w").returncode == 0
    until(lambda: "Draining" in worker.log, "the drain")
    fleet.model.release("go")
    assert worker.process.wait(PATIENCE) == 0

    fleet.model.rules(
        {"packet": "b", "run": stopped.run_id, "shell": "cat note.txt data.bin | head -c 4 > copy"}
    )
    fleet.start_worker("w", store_url=(tmp_path / "store").as_uri())
    assert as_known(stopped.receipt().model_dump(mode="json"), before) == before
    for run in (stopped, batch):
        run.resume()
    receipts = [run.wait(PATIENCE) for run in (stopped, batch, running)]
    assert [receipt.status for receipt in receipts] == ["passed", "unverified", "unverified"]
    assert receipts[0].patch.count("\n+new\n") == 2
    assert [len(fleet.model.calls(packet=name)) for name in ("a", "slow")] == [1, 1]
    assert "Upgrade it" in old("status").stderr
    assert breaches(fleet.url) == []
