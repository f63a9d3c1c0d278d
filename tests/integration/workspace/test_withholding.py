"""The fleet's own secrets, and those of a developer's tools, stay out of snapshots, checkouts and patches."""

import subprocess

import pytest

from okstra_workers.config import masking
from okstra_workers.config.masking import Masker, learn_variables
from okstra_workers.config.private_files import learn_private
from okstra_workers.model.job import Workspace
from okstra_workers.workspace import selection
from okstra_workers.workspace.uploaded import snapshot_upload
from tests.support.repositories import commit, write

KEY = "q7-configured-0123456789"
WITHHELD = {
    "deploy/okstra.toml": "",
    ".mcp.json": "{}",
    "infra/prod.auto.tfvars": "",
    "infra/terraform.tfvars.json": "{}",
    "app/.claude/settings.local.json": "{}",
    ".cursor/mcp.json": "{}",
    ".claude/settings.json": '{"env": {"ANTHROPIC_AUTH_TOKEN": "written-here-123"}}',
    "okstra.prod.toml": 'redis_url = "redis://:word@db/0"',
    "src/late.py": "#\n" * 40_000 + f"KEY = '{KEY}'",
    "notes.txt": f"key: {KEY}".encode("utf-16"),
}
KEPT = {
    "src/app.py": "import os",
    "infra/terraform.tfvars.example": "",
    "web/.claude/settings.json": '{"apiKeyHelper": "/usr/local/bin/print-the-key"}',
    ".codex/config.toml": 'env_key = "COMPANY_GATEWAY_KEY"\n',
    "opencode.json": '{"apiKey": "{env:COMPANY_GATEWAY_KEY}"}',
}


@pytest.mark.parametrize("way", ["folder", "upload", "repo"])
def test_they_are_left_out_with_a_notice(fleet, project, way):
    learn_variables({"MY_KEY": KEY})
    commit(project, WITHHELD | KEPT)

    if way == "upload":
        archive = subprocess.check_output(["git", "-C", project, "archive", "HEAD"])
        pin = snapshot_upload(archive, Workspace(), 9, fleet)
    else:
        pin = fleet.pin(project) if way == "repo" else fleet.snapshot(project)

    assert fleet.files(pin) == KEPT
    assert KEY.encode() not in b"".join(fleet.chunks.values())
    assert f"and {len(WITHHELD) - 5} more" in "".join(pin.notices)


def test_the_configuration_and_the_state_stay_out_whatever_their_names(fleet, project):
    write(project, {"fleet.conf": "", "data/server/ledger": "", "data.txt": ""})
    learn_private(project / "fleet.conf", project / "data")

    pin = fleet.snapshot(project)

    assert (fleet.files(pin), pin.notices) == (
        {"data.txt": ""},
        ["Left out of the workspace, secrets: data, fleet.conf."],
    )


@pytest.mark.parametrize("way", ["folder", "repo"])
def test_a_worker_withholds_what_was_pinned_without_its_knowledge(fleet, project, way, monkeypatch):
    commit(project, {"a.py": "", "b.py": KEY, ".mcp.json": "{}"})
    with monkeypatch.context() as patched:
        patched.setattr(selection, "is_withheld", lambda path, content: False)
        pin = fleet.pin(project) if way == "repo" else fleet.snapshot(project)
    learn_variables({"MY_KEY": KEY})
    worker = fleet.worker()

    with worker.writable_checkout(pin) as checkout:
        assert list(checkout.files()) == ["a.py"]
        write(checkout.path, {"b.py": "new"})
        patch = checkout.changes().patch

    assert KEY not in worker.combine(pin, [patch]).patch
    assert worker.notices(pin) == [
        "Left out of the workspace, secrets: .mcp.json, b.py.",
        "The checkouts have no git history: it holds a secret of this worker.",
    ]
    assert {path: file.content for path, file in worker.withheld(pin).items()} == {
        "b.py": b"***",
        ".mcp.json": b"{}",
    }


def test_a_worker_that_knows_other_secrets_can_fetch_a_pinned_commit(fleet, project, monkeypatch):
    commit(project, {"a.py": "", "b.py": KEY})
    learn_variables({"MY_KEY": KEY})
    pin = fleet.pin(project)
    monkeypatch.setattr(masking, "_of_process", Masker())

    assert fleet.files(pin) == {"a.py": ""}
