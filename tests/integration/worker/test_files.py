"""Uploads, attachments, and a remote job's gates, in whole runs."""

import os
from pathlib import Path

import pytest

from okstra_workers.config.settings import Settings
from okstra_workers.jobs.reading import parse_job
from okstra_workers.ledger.database import PREFIX
from okstra_workers.ledger.ledger import Ledger
from okstra_workers.ledger.retention import Retention
from okstra_workers.model.base import digest_of
from okstra_workers.model.errors import InvalidInput
from okstra_workers.model.listings import MAX_FILE_BYTES
from okstra_workers.model.pins import Caller
from okstra_workers.service.submission import submit
from tests.integration.worker.test_ladders import prompt
from tests.support.fleet import BARE, COMMAND, PATIENCE, link_sandbox, packets

HOUR = 3600
ACME = Caller(tenant="acme")


@pytest.fixture
def ledger(gated_fleet):
    ledger = Ledger(gated_fleet.url)
    yield ledger
    ledger.database.close()


@pytest.fixture
def attachments(tmp_path):
    (tmp_path / "crash.log").write_bytes("\ufeffFailed at app/main.py:12\r\nsecond line\r\n".encode())
    (tmp_path / "core.bin").write_bytes(b"\xff\xff" + os.urandom(2**20))
    return [str(tmp_path / "crash.log"), str(tmp_path / "core.bin")]


def job_of(**fields):
    return parse_job({"task": "Look.", "packets": packets("a"), **BARE, **fields})


def run_as(fleet, ledger, job, **caller):
    run_id = submit(ledger, Settings(redis_url=fleet.url), job, Caller(**caller))
    return fleet.client.run(run_id).wait(PATIENCE)


def test_an_upload_is_its_tenants_for_a_day(gated_fleet, ledger):
    data, redis = os.urandom(2**20 + 1), gated_fleet.server.redis
    record = ledger.files.put(ACME, data)
    assert (record.digest, ledger.files.get("acme", record.digest)) == (digest_of(data), data)
    assert ledger.files.get("acme", ledger.files.put(ACME, b"").digest) == b""
    key, upload = f"{PREFIX}file:{record.digest}:acme", f"file:{record.digest} acme"
    redis.expire(key, HOUR)
    redis.zincrby(f"{PREFIX}uploads", -23 * HOUR * 1000, upload)
    ledger.files.put(ACME, data)
    lives = [redis.ttl(key), redis.zscore(f"{PREFIX}uploads", upload) / 1000 - redis.time()[0] - 1]
    assert all(23 * HOUR < seconds <= 24 * HOUR for seconds in lives)
    with pytest.raises(InvalidInput, match="Upload it") as foreign:
        ledger.files.get("other", record.digest)
    redis.zadd(f"{PREFIX}uploads", {upload: 0})
    Retention(ledger.database).release_an_upload()
    with pytest.raises(InvalidInput) as gone:
        ledger.files.get("acme", record.digest)
    assert str(foreign.value) == str(gone.value)
    with pytest.raises(InvalidInput, match="50 MB"):
        ledger.files.put(ACME, bytes(MAX_FILE_BYTES + 1))


def test_attachments_alone_reach_every_call_and_can_be_cited(gated_fleet, attachments):
    opens = f"cat .okstra-attachments/core.bin > {attachments[1]}.seen"
    cites = "See .okstra-attachments/crash.log:2, which blames app/main.py:12."
    gated_fleet.model.rules({"packet": "a", "shell": opens, "text": cites}, {"packet": "b", "text": cites})
    blind = {"packetId": "b", "objective": "Think.", "access": "none"}
    receipt = gated_fleet.run("a", blind, attachments=attachments)
    assert receipt.status == "passed"
    assert [(item.state, item.text) for item in receipt.evidence] == [("read", "second line")] * 2
    assert Path(f"{attachments[1]}.seen").read_bytes() == Path(attachments[1]).read_bytes()
    prompts = [prompt(gated_fleet, receipt, name) for name in ("a", "b", "verify")]
    shared = os.path.commonprefix(prompts)  # noqa: RUF071 (these are not paths)
    assert 'path=".okstra-attachments/crash.log">\nFailed at app/main.py:12\nsecond line\n' in shared
    assert ".okstra-attachments/core.bin (1048578 bytes) is binary" in shared


@pytest.mark.parametrize("encoding", ["utf-16", "utf-32"])
def test_a_wide_attachment_is_cited_by_the_lines_that_its_prompt_showed(gated_fleet, tmp_path, encoding):
    (tmp_path / "crash.log").write_bytes("first \u010a line\r\nsecond line\r\n".encode(encoding))
    gated_fleet.model.rules({"text": "See .okstra-attachments/crash.log:2."})
    receipt = gated_fleet.run("a", attachments=[str(tmp_path / "crash.log")], **BARE)
    assert [(item.state, item.text) for item in receipt.evidence] == [("read", "second line")]


def test_an_attachment_that_no_call_could_open_is_refused(gated_fleet, attachments):
    with pytest.raises(InvalidInput, match=r"attachments\[1\]: core.bin .* set access: read"):
        gated_fleet.submit("a", attachments=attachments, access="none")
    receipt = gated_fleet.run("a", attachments=attachments[:1], access="none", **BARE)
    assert "second line" in prompt(gated_fleet, receipt, "a")


def test_a_remote_jobs_gate_needs_a_sandbox(gated_fleet, ledger, project):
    receipt = run_as(gated_fleet, ledger, job_of(workspace=project, gates="bare"), needs_gate_sandbox=True)
    assert receipt.failure.code == "gate_unavailable"
    assert "allow_unsandboxed_gates" in receipt.failure.message


def test_a_gate_cannot_read_the_configuration_that_a_flag_named(fleet, project, tmp_path):
    shown = tmp_path / "etc"
    shown.mkdir()
    (shown / "other").write_text("public")
    look = 'grep -q public "$ETC/other" && ! grep redis_url "$ETC/okstra.toml"'
    gates = {"look": {"command": ["sh", "-c", look], "env": {"ETC": str(shown)}, "sandbox": True}}
    config = fleet.config("w1", gates=gates).rename(shown / "okstra.toml")
    fleet.environment()
    link_sandbox(fleet.folder / "bin")
    fleet.start_worker(command=[*COMMAND, "worker", f"--config={config}"])
    fleet.model.rules({"packet": "a", "shell": "touch new"})
    receipt = fleet.run("a", workspace=project, access="write", gates="look", **BARE)
    assert (receipt.status, [gate.exit_code for gate in receipt.gates]) == ("unverified", [0])
