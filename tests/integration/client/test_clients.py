"""Each test runs with both clients, over Redis and over HTTP."""

import asyncio
import json
import os
import secrets
import threading

import pytest

from okstra_workers import AsyncClient, Conflict, InvalidInput, Job, NotFound, Packet, ProposedPlan, Receipt
from tests.support.fleet import BARE, PATIENCE, await_status, packets

JOB = {"task": "Test the client.", "packets": packets("a"), **BARE}
PLAN = {"packets": [{"packetId": "a", "objective": "Look.", "doneWhen": ["Looked"]}]}


def test_a_run_is_followed_cancelled_and_resumed(client, standing_fleet):
    gate = secrets.token_hex()
    standing_fleet.model.rules({"wait": gate})
    run = client.submit(Job(**JOB, labels={"gate": gate}), idempotency_key=gate)
    assert client.submit(JOB | {"labels": {"gate": gate}}, idempotency_key=gate).run_id == run.run_id
    with pytest.raises(Conflict):
        client.submit(JOB, idempotency_key=gate)
    with pytest.raises(TimeoutError, match=run.run_id):
        run.wait(0.05)
    run.cancel()
    assert run.wait(PATIENCE).status == "cancelled"
    assert [found.run_id for found in client.runs(status="cancelled", labels={"gate": gate})] == [run.run_id]
    assert client.runs(status="passed", labels={"gate": gate}) == []

    client.run(run.run_id).resume()
    events = []
    for event in run.events():
        events.append(event)
        if event.type == "ended":
            standing_fleet.model.release(gate)
    assert [event.type for event in events].count("ended") == 2
    assert events == standing_fleet.client.run(run.run_id).read_events()[: len(events)]
    assert list(run.events(events[2].event_id))[: len(events) - 3] == events[3:]
    receipt = run.wait()
    assert isinstance(receipt, Receipt)
    assert (receipt.status, receipt.epoch) == ("unverified", 2)
    # The cancelled call may finish before it is stopped, and then it is the one that counts.
    (counted,) = (attempt for attempt in receipt.attempts if attempt.status == "completed")
    assert "a by fast" in run.attempt_log(counted.attempt_id).output
    assert "said: Work on a by fast" in run.attempt_log(counted.attempt_id).transcript
    assert run.attempt_stream(counted.attempt_id).startswith('--- stdout ---\n{"type": "progress"')


def test_a_job_file_brings_its_workspace_and_attachments(client, standing_fleet, tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/app.py").write_text("from the workspace")
    (tmp_path / "note.txt").write_text("from the attachment")
    path = tmp_path / "job.json"
    path.write_text(json.dumps(JOB | {"workspace": "code", "attachments": [{"path": "note.txt"}]}))
    standing_fleet.model.rules({"shell": f"cat app.py > {tmp_path}/seen"})
    run = client.submit(path, idempotency_key=tmp_path.name)
    os.utime(tmp_path / "code/app.py", (1, 1))
    assert client.submit(str(path), idempotency_key=tmp_path.name).run_id == run.run_id
    [attempt] = run.wait(PATIENCE).attempts
    assert (tmp_path / "seen").read_text() == "from the workspace"
    assert "note.txt" in run.attempt_log(attempt.attempt_id).prompt


def test_questions_are_answered_and_an_edited_plan_is_approved(client, standing_fleet):
    asking = PLAN | {"clarifications": [{"id": "port", "question": "Which port?"}]}
    standing_fleet.model.rules({"stage": "plan", "nth": [1], "text": json.dumps(asking)})
    run = client.submit({"task": "Ask.", "clarifications": "ask", "approve": "plan", **BARE})
    await_status(run, "waiting")
    with pytest.raises(InvalidInput) as refused:
        run.answer({"prot": "1"})
    with pytest.raises(InvalidInput) as directly:
        standing_fleet.client.run(run.run_id).answer({"prot": "1"})
    assert [problem.place for problem in refused.value.problems] == ["prot", "port"]
    assert (str(refused.value), refused.value.problems) == (str(directly.value), directly.value.problems)
    run.answer({"port": "5432"})
    assert await_status(run, "waiting").waiting_reason == "approval"
    run.approve(ProposedPlan(packets=[Packet(packet_id="mine", objective="Look.", done_when=["Looked"])]))
    assert [packet.packet_id for packet in run.wait(PATIENCE).packets] == ["mine"]


def test_events_outlast_a_restart_of_redis(connect, fleet):
    run = connect(fleet.url).submit(JOB)
    events = run.events()
    first = next(events)
    fleet.server.kill()
    restart = threading.Timer(0.3, lambda: (fleet.server.start(), fleet.client.run(run.run_id).cancel()))
    restart.start()
    seen = [first, *events]
    restart.join()
    assert seen == fleet.client.run(run.run_id).read_events()
    assert seen[-1].type == "ended"


def test_wrong_arguments_are_named(client):
    for run_id in ("nope", "", "..", "a/receipt", "a?b#c", "é\n"):
        with pytest.raises(NotFound):
            client.run(run_id)
    with pytest.raises(InvalidInput) as refused:
        client.submit({"tsak": "x", "priority": "soon"})
    assert {"tsak", "priority"} <= {problem.place for problem in refused.value.problems}
    with pytest.raises(InvalidInput, match="status"):
        client.runs(status="done")
    with pytest.raises(NotFound, match="Live workers: w1"):
        client.drain("nobody")
    assert [worker.name for worker in client.workers()] == ["w1"]


def test_more_waits_than_connections_leave_room_for_calls_and_can_be_cancelled(url, standing_fleet):
    standing_fleet.model.rules({"wait": "never"})

    async def main():
        async with AsyncClient(url) as client:
            run = await client.submit(JOB)
            waits = [asyncio.create_task(run.wait()) for _ in range(160)]
            assert (await run.summary()).finished_at is None
            for wait in waits[::20]:
                wait.cancel()
            await asyncio.wait(waits[::20])
            assert sum(wait.done() for wait in waits) == 8
            await run.cancel()
            return await asyncio.gather(*(wait for wait in waits if not wait.cancelled()))

    assert [receipt.status for receipt in asyncio.run(main())] == ["cancelled"] * 152


def test_a_run_is_told_and_revised(client, standing_fleet):
    standing_fleet.model.rules({"holds": "Be brief"}, {"wait": "never"})
    run = client.submit({"task": "Work.", "packets": packets("a"), **BARE})
    standing_fleet.model.await_calls()
    assert run.tell("Be brief.", packet_id="a").running_calls == 1
    assert [(told.text, told.packet_id) for told in run.wait(PATIENCE).told] == [("Be brief.", "a")]
    assert run.diff().finished
    with pytest.raises(InvalidInput, match="instruction is blank"):
        run.revise(" ")
    revised = run.revise("Be briefer.", budget_usd=3, job={"labels": {"by": "me"}}).wait(PATIENCE)
    assert (revised.status, revised.revises, revised.labels) == ("unverified", run.run_id, {"by": "me"})
    assert "fast" in [account.name for account in client.accounts()]
    assert client.resume_account("fast") == []
