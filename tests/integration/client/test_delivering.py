"""A delivery that no worker may make is carried by the process that asked for it."""

import asyncio
import json

import pytest

from okstra_workers import AsyncClient
from tests.support.fleet import BARE, PATIENCE, packets
from tests.support.repositories import git

JOB = {"task": "Add a line.", "packets": packets("edit"), "access": "write", **BARE}


@pytest.fixture
def clone(standing_fleet, tmp_path, monkeypatch):
    """Its remote is a bare repository, and so no forge."""
    for name, value in standing_fleet.environment().items():
        monkeypatch.setenv(name, value)
    standing_fleet.model.rules({"stage": "packet", "shell": "echo more >> a.txt"})
    git(tmp_path, "init", "--bare", "--initial-branch=main", "remote.git")
    git(tmp_path, "clone", "remote.git", "clone")
    git(tmp_path / "clone", "commit", "--allow-empty", "-m", "Start")
    git(tmp_path / "clone", "push", "-u", "origin", "HEAD:main")
    return tmp_path / "clone"


def pushed(clone, branch):
    return git(clone.parent / "remote.git", "show", f"{branch}:a.txt").strip()


def test_a_client_carries_what_it_asked_for_and_leaves_another_s_alone(standing_fleet, clone):
    run = standing_fleet.client.submit(JOB | {"workspace": str(clone), "deliver": {"branch": "mine"}})

    async def as_another():
        async with AsyncClient(standing_fleet.url) as other:
            theirs = await other.submit(JOB | {"workspace": str(clone), "deliver": {"branch": "theirs"}})
            assert not (await theirs.wait(PATIENCE)).delivery.pending
            return await (await other.run(run.run_id)).wait(PATIENCE)

    assert asyncio.run(as_another()).delivery.pending
    assert any(event.type == "delivery" for event in list(run.events()))
    assert (pushed(clone, "mine"), pushed(clone, "theirs")) == ("more", "more")


def test_submit_names_the_command_that_carries_the_delivery(standing_fleet, clone):
    job = JOB | {"workspace": str(clone), "deliver": {"branch": "later"}}
    submitted = standing_fleet.cli("submit", "-", input=json.dumps(job))
    assert f"To carry it: okstra-workers wait {submitted.stdout}" in submitted.stderr
    waited = standing_fleet.cli("wait", submitted.stdout.strip())
    assert (waited.returncode, pushed(clone, "later")) == (0, "more")
    assert "The branch is pushed." in waited.stderr
