"""The real command, driven by the SDK's own client."""

import asyncio
import json
import sys
from contextlib import asynccontextmanager

from mcp import Client, StdioServerParameters

from tests.support.api import Api
from tests.support.commands import HOSTILE, User
from tests.support.fleet import BARE, PATIENCE, packets, until


class Agent:
    def __init__(self, client):
        self.client = client

    async def call(self, tool, **arguments):
        result = await self.client.call_tool(tool, arguments)
        assert not result.is_error, result.content
        return result.structured_content

    async def refusal(self, tool, **arguments):
        result = await self.client.call_tool(tool, arguments)
        assert result.is_error
        return result.content[0].text

    async def settled(self, run_id):
        async with asyncio.timeout(PATIENCE):
            while "poll again" in (state := await self.call("poll", run_id=run_id))["next_step"]:
                pass
        return state


@asynccontextmanager
async def agent_of(user, *arguments, **env):
    server = StdioServerParameters(
        command=sys.executable,
        args=["-m", "okstra_workers", "mcp", *arguments],
        env=user.env | env,
        cwd=user.folder,
    )
    async with Client(server) as client:
        yield Agent(client)


def test_without_a_fleet_it_serves_its_runs_and_leaves_nothing_running(tmp_path):
    user = User(tmp_path)

    async def session():
        async with agent_of(user) as agent:
            tools = {tool.name: tool for tool in (await agent.client.list_tools()).tools}
            reading = {name for name, tool in tools.items() if tool.annotations.read_only_hint}
            assert (len(tools), reading) == (12, {"poll", "read", "list_runs", "accounts"})
            assert not user.state.exists()

            run_id = (await agent.call("submit", task="ASK", job={"clarifications": "ask", **BARE}))["run_id"]
            assert "part=questions" in (await agent.settled(run_id))["next_step"]
            questions = json.loads((await agent.call("read", run_id=run_id, part="questions"))["text"])
            assert [question["id"] for question in questions] == ["api", "port"]
            assert run_id in str(await agent.call("list_runs", needs_person=True))
            await agent.call("cancel", run_id=run_id)
            assert run_id not in str(await agent.call("list_runs", needs_person=True))
            await agent.call("resume", run_id=run_id)
            await agent.settled(run_id)
            await agent.call("answer", run_id=run_id, answers={"api": "1"}, assume=True)
            assert (await agent.settled(run_id))["status"] == "unverified"
            handoff = await agent.call("read", run_id=run_id, part="handoff", packet_id="planned")
            assert handoff["text"] == HOSTILE

            held = await agent.call("submit", task="Hold.", job={"packets": packets("held")})
            await asyncio.to_thread(until, lambda: "held" in user.calls())
            assert (await agent.call("poll", run_id=held["run_id"], wait_seconds=0.1))["status"] == "running"
            return held["run_id"]

    run_id = asyncio.run(session())
    until(lambda: not user.leftovers(), "every process to end")
    assert user.json("status", run_id)["status"] == "cancelled"


def test_through_the_api_it_pages_lists_and_explains_refusals(standing_fleet, tmp_path):
    text = "é0123456789" * 30
    standing_fleet.model.rules({"stage": "synthesis", "text": text})

    async def session(api):
        async with agent_of(
            User(tmp_path), "--url", api.url, OKSTRA_WORKERS_TOKEN=api.token("acme")
        ) as agent:
            job = {"packets": packets("a"), "labels": {"by": "agent"}}
            run_id = (await agent.call("submit", task="Work.", budget_usd=5, job=job))["run_id"]
            assert (await agent.settled(run_id))["status"] == "passed"
            first = await agent.call("read", run_id=run_id, limit=200)
            second = await agent.call("read", run_id=run_id, limit=200, offset=first["next_offset"])
            assert (first["text"] + second["text"], second["next_offset"]) == (text, None)
            assert '"passed"' in (await agent.call("read", run_id=run_id, part="verdicts"))["text"]
            assert (
                json.loads((await agent.call("read", run_id=run_id, part="packets"))["text"])["packetId"]
                == "a"
            )
            listed = await agent.call("list_runs", labels={"by": "agent"})
            assert [run["run_id"] for run in listed["runs"]] == [run_id]
            assert (await agent.call("cancel", run_id=run_id))["status"] == "passed"

            assert "criteria" in await agent.refusal("submit", task="x", job={"critera": ["y"]})
            assert "missing" in await agent.refusal("submit", task="x", workspace="missing")
            assert "nope" in await agent.refusal("poll", run_id="nope")
            assert "needs a packet_id" in await agent.refusal("read", run_id=run_id, part="handoff")
            assert "has no patch" in await agent.refusal("read", run_id=run_id, part="patch")

    with Api(standing_fleet) as api:
        asyncio.run(session(api))


def test_changes_to_tests_are_read_and_refused(tmp_path):
    user = User(tmp_path)
    (tmp_path / "files").mkdir()
    (tmp_path / "files/test.sh").write_text("false\n")
    job = {"packets": packets("weakening"), "check": "sh test.sh", **BARE}

    async def session():
        async with agent_of(user) as agent:
            state = await agent.call(
                "submit", task="T", workspace=f"{tmp_path}/files", access="write", job=job
            )
            run_id = state["run_id"]
            assert "part=test_changes" in (await agent.settled(run_id))["next_step"]
            assert "-false" in (await agent.call("read", run_id=run_id, part="test_changes"))["text"]
            await agent.call("answer", run_id=run_id, refuse=True)
            return await agent.settled(run_id)

    assert "must pass as they were" in asyncio.run(session())["failure"]


def test_a_run_is_told_and_revised_without_a_fleet(tmp_path):
    user = User(tmp_path)

    async def session():
        async with agent_of(user) as agent:
            run_id = (await agent.call("submit", task="T", job={"packets": packets("held"), **BARE}))[
                "run_id"
            ]
            await asyncio.to_thread(until, lambda: "held" in user.calls())
            assert "tell" in await agent.refusal("revise", run_id=run_id, text="Early.")
            assert "1 running call" in (await agent.call("tell", run_id=run_id, text="Hurry."))["next_step"]
            assert "no change" in (await agent.call("read", run_id=run_id, part="diff"))["caveats"][0]
            user.release()
            await agent.settled(run_id)
            revision = (await agent.call("revise", run_id=run_id, text="Shorter."))["run_id"]
            assert (await agent.settled(revision))["status"] == "unverified"
            assert (
                f"It revises {run_id}" in (await agent.call("read", run_id=revision, part="summary"))["text"]
            )
            assert [account["name"] for account in (await agent.call("accounts"))["accounts"]] == ["mine"]

    asyncio.run(session())


def test_an_agent_sees_what_a_running_call_is_doing(tmp_path, standing_fleet):
    standing_fleet.model.rules({"turns": [{}, {"wait": "never", "talk": True}]})
    run_id = standing_fleet.submit("a", **BARE).run_id

    async def session():
        async with agent_of(User(tmp_path), "--url", standing_fleet.url) as agent, asyncio.timeout(PATIENCE):
            calls = []
            while [(call["action"], call["cost"]) for call in calls] != [("stage: working", "$0.01+")]:
                calls = (await agent.call("poll", run_id=run_id, wait_seconds=0.2))["running"]
            asked = {"run_id": run_id, "part": "transcript", "attempt_id": calls[0]["attempt_id"]}
            while not (page := await agent.call("read", **asked))["text"]:
                pass
            assert (page["text"], page["caveats"]) == ("stage: working", ["The call is still running."])
            page = await agent.call("read", **asked, limit=7)
            assert page["text"] == "working" and "only the end" in page["caveats"][1]
            assert "needs an attempt_id" in await agent.refusal("read", run_id=run_id, part="transcript")

    asyncio.run(session())
