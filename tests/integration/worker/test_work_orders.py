import json

import pytest

from okstra_workers.jobs.reading import parse_job
from okstra_workers.model.errors import InvalidInput
from tests.support.fleet import BARE, PATIENCE, await_status


def slot(name, **more):
    return {"slotId": name, "title": f"The {name}", "task": f"Do {name}.", **more}


def edges(*texts):
    return [dict(zip(("from", "relation", "to"), text.split(), strict=True)) for text in texts]


def choosing(**agents):
    slots = [{"slotId": name, "agent": agent, "reason": f"Why {agent}."} for name, agent in agents.items()]
    return {"stage": "plan", "text": json.dumps({"slots": slots})}


def stages(receipt):
    return [attempt.stage for attempt in receipt.attempts]


@pytest.fixture
def order(standing_fleet, tmp_path):
    for name in ("writer", "code-reviewer"):
        (tmp_path / f"{name}.md").write_text(
            f"---\nname: {name}\ndescription: Good at {name}.\n---\nBe {name}."
        )
    with standing_fleet.submitter(agent_dirs=[str(tmp_path)]) as client:
        yield lambda *slots, **job: standing_fleet.submit(client=client, roleSlots=list(slots), **job)


def test_slots_filled_by_name_need_no_lead_and_run_in_the_order_of_their_edges(order):
    receipt = order(
        slot("check", title="Code Reviewer"),
        slot("writer", cardinality=2),
        slot("boss", title="writer", criticality="optional"),
        edges=edges(
            "check reviews writer",
            "check reportsTo boss",
            "boss coordinatesWith writer",
            "boss handsOffTo boss",
        ),
        **BARE,
    ).wait(PATIENCE)
    assert [(p.packet_id, p.agent, p.needs, p.required) for p in receipt.packets] == [
        ("check", "code-reviewer", ["writer:1", "writer:2"], True),
        ("writer:1", "writer", [], True),
        ("writer:2", "writer", [], True),
        ("boss", "writer", ["check"], False),
    ]
    assert (receipt.status, stages(receipt)) == ("unverified", ["packet"] * 4)
    assert {choice.decided_by for choice in receipt.staffing} == {"name"}


def test_the_lead_fills_the_rest_with_one_repair_and_an_empty_slot_breaks_a_cycle(order, standing_fleet):
    good = choosing(audit="code-reviewer", art=None) | {"holds": "Good at code-reviewer."}
    standing_fleet.model.rules(choosing(audit="nobody", art=None) | {"mode": "first"}, good)
    slots = [slot("writer"), slot("audit"), slot("art", criticality="optional")]
    ring = edges("writer handsOffTo audit", "audit handsOffTo art", "art handsOffTo writer")
    receipt = order(*slots, edges=ring).wait(PATIENCE)
    assert stages(receipt) == ["plan", "plan", "packet", "packet", "synthesis", "verify"]
    assert [(s.agent, s.decided_by, s.reason) for s in receipt.staffing[1:]] == [
        ("code-reviewer", "lead", "Why code-reviewer."),
        (None, "lead", "Why None."),
    ]
    assert "Optional slot 'art' was left empty. Why None." in receipt.notices
    again = order(*slots, edges=ring, reuse=receipt.run_id).wait(PATIENCE)
    assert (again.status, again.attempts, again.staffing) == ("passed", [], receipt.staffing)

    standing_fleet.model.rules(choosing(audit="writer", art="writer"))
    closed = order(*slots, edges=ring).wait(PATIENCE)
    assert (closed.failure.code, stages(closed)) == ("job_invalid", ["plan"])
    assert "writer -> audit -> art -> writer" in closed.failure.message


def test_an_unfilled_required_slot_or_a_known_cycle_fails_before_any_packet(order, standing_fleet):
    standing_fleet.model.rules(choosing(audit=None))
    receipt = order(slot("writer"), slot("audit")).wait(PATIENCE)
    assert (receipt.failure.code, stages(receipt), len(receipt.staffing)) == ("slot_unfilled", ["plan"], 2)
    assert all(word in receipt.failure.message for word in ("'audit'", "Why None.", "agent_dirs"))

    no_roster = standing_fleet.run(roleSlots=[slot("audit", criticality="optional")])
    assert (no_roster.failure.code, no_roster.attempts) == ("slot_unfilled", [])

    ring = edges("writer handsOffTo audit", "writer reviews audit")
    cycle = order(slot("writer", criticality="optional"), slot("audit"), edges=ring).wait(PATIENCE)
    assert (cycle.failure.code, cycle.attempts) == ("job_invalid", [])


def test_a_rejected_staffing_is_redone_then_approved_and_a_failed_packet_resumed(order, standing_fleet):
    standing_fleet.model.rules(
        choosing(audit="writer") | {"mode": "first"},
        choosing(audit="code-reviewer"),
        {"subject": "plan", "nth": [1], "fail": ["audit"]},
        {"packet": "audit", "nth": [1], "error": "refusal"},
    )
    run = order(slot("audit"), reviewPlan=True, approve="plan", **BARE)
    await_status(run, "waiting")
    assert [packet.agent for packet in run.receipt().proposed_plan.packets] == ["code-reviewer"]
    run.approve()
    assert run.wait(PATIENCE).failure.code == "packet_failed"
    run.resume()
    receipt = run.wait(PATIENCE)
    assert (receipt.status, stages(receipt)) == ("unverified", ["plan", "verify"] * 2 + ["packet"] * 2)


def test_each_item_of_a_batch_gets_the_work_order(order, standing_fleet):
    standing_fleet.model.rules({"holds": "Draft tea.", "text": "On tea."})
    items = {"items": [{"name": "tea"}, {"name": "rice"}]}
    receipt = order(slot("writer", task="Draft {{name}}."), forEach=items, **BARE).wait(PATIENCE)
    assert [packet.handoff == "On tea." for packet in receipt.packets] == [True, False]
    assert receipt.status == "unverified"


def test_every_fault_of_a_work_order_is_reported_with_its_place():
    slots = [slot("a", cardinality=2), slot("b"), slot("b"), slot("a:2"), slot("synthesis"), {"slotId": "c"}]
    links = edges("a handsOffTo b", "a reviews b", "c reportsTo bb")
    with pytest.raises(InvalidInput) as refusal:
        parse_job(
            {"task": "x", "roleSlots": slots, "edges": links, "packets": {"packetId": "p", "objective": "x"}}
        )
    found = {problem.place: problem.message for problem in refusal.value.problems}
    assert found.keys() == {
        "roleSlots",
        *(f"roleSlots[{index}].slotId" for index in (0, 2, 4)),
        "roleSlots[5].title",
        "roleSlots[5].task",
        "edges[1]",
        "edges[2].to",
    }
    assert "a -> b -> a" in found["edges[1]"]
