"""Delivery that is asked for through the API and MCP, on a real Gitea."""

import asyncio

import pytest

from okstra_workers import AsyncClient, Client, Forbidden, InvalidInput, NotFound
from tests.integration.mcp.test_server import agent_of
from tests.support.api import Api
from tests.support.commands import User
from tests.support.fleet import BARE, PATIENCE, Model, packets, until

WORKFLOW = ".gitea/workflows/ci.yml"
JOB = {"task": "Add a line.", "packets": packets("edit"), "access": "write", **BARE}


@pytest.fixture
def api(fleet, gitea):
    fleet.start_worker(forges=gitea.forges(tenants=["acme"]), env=gitea.variables)
    fleet.model.rules({"stage": "packet", "turns": [{"write": {WORKFLOW: "on: <push>\n"}}]})
    with Api(fleet) as api:
        yield api


@pytest.fixture
def repo(gitea, tmp_path):
    repo = gitea.repository()
    repo.clone(tmp_path / "clone")
    return repo


def test_each_scope_and_tenant_does_only_its_part(api, repo, tmp_path):
    job = JOB | {"workspace": str(tmp_path / "clone")}
    with Client(api.url, api.token("globex")) as other, Client(api.url, api.token("acme")) as client:
        with pytest.raises(InvalidInput):
            other.submit(job | {"deliver": True})
        run = client.submit(job)
        assert run.wait(PATIENCE).delivery is None
        with pytest.raises(NotFound):
            other._operations.deliver(run.run_id)
        for token, arguments in (("acme-read", {}), ("acme-control", {}), ("acme-submit", {"approve": True})):
            with Client(api.url, api.token(token)) as limited, pytest.raises(Forbidden):
                limited._operations.deliver(run.run_id, **arguments)

    async def deliver():
        async with agent_of(
            User(tmp_path), "--url", api.url, OKSTRA_WORKERS_TOKEN=api.token("acme")
        ) as agent:
            await agent.call("deliver", run_id=run.run_id, follow=True, branch="by-agent", approve=True)
            assert "Only your user can approve" in (await agent.settled(run.run_id))["next_step"]
        assert not repo.pulls()
        async with AsyncClient(api.url, api.token("acme")) as client:
            again = await client.run(run.run_id)
            await again.deliver(approve=True)
            return (await again.wait(PATIENCE)).delivery

    delivery = asyncio.run(deliver())
    assert (delivery.url, delivery.branch) == (repo.pulls()[0]["html_url"], "by-agent")
    assert "The fleet follows it" in api.fleet.cli("wait", run.run_id).stderr
    assert "no longer followed" in api.fleet.cli("cancel", run.run_id).stderr
    assert not api.fleet.client.run(run.run_id).summary().delivery.following


def test_an_mcp_server_without_a_fleet_delivers_and_follows_what_it_started(gitea, repo, tmp_path):
    user = User(tmp_path)
    model = Model(tmp_path / "scripted")
    model.rules({"stage": "packet", "shell": "echo more >> README.md"})
    user.config.write_text("")
    user.configure(forges=gitea.forges(), roles={"worker": "mine"}, models={"mine": model.settings()})

    async def session():
        async with agent_of(user, **gitea.variables) as agent:
            folder, terms = f"{tmp_path}/clone", {"follow": True}
            started = await agent.call("submit", task="T", workspace=folder, deliver=terms, job=JOB)
            delivery = (await agent.settled(started["run_id"]))["delivery"]
            [pull] = repo.pulls()
            assert delivery["url"] == pull["html_url"]
            repo.status(pull["head"]["sha"], "failure")
            await asyncio.to_thread(until, lambda: len(repo.subjects(delivery["branch"])) == 3)

    asyncio.run(session())
    until(lambda: not user.leftovers(), "every process to end")
