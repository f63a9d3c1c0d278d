from pathlib import Path

import pytest

from okstra_workers.model.errors import NotFound
from tests.support.fleet import BARE, await_status, packets


def paid(receipt):
    return sorted(attempt.packet_id or attempt.stage for attempt in receipt.attempts)


def diamond(middle="Do b."):
    return packets("a", {"packetId": "b", "objective": middle, "needs": ["a"]}, "c<a", "d<b,c")


def test_editing_one_middle_packet_pays_for_it_and_its_dependant_alone(standing_fleet):
    first = standing_fleet.run(*diamond())
    second = standing_fleet.run(*diamond("Do b better."), reuse=first.run_id)
    assert (second.status, paid(second), second.reused) == (
        "passed",
        ["b", "d", "synthesis", "verify"],
        ["a", "c"],
    )
    assert [packet.reused_from for packet in second.packets] == [first.run_id, None, first.run_id, None]
    assert second.packets[2].handoff == first.packets[2].handoff


def test_an_unchanged_job_pays_for_nothing_and_a_changed_one_for_what_changed(standing_fleet):
    first = standing_fleet.run()
    same = standing_fleet.run(reuse=first.run_id)
    assert (same.status, same.output, same.verdicts, paid(same)) == (
        "passed",
        first.output,
        first.verdicts,
        [],
    )
    assert paid(standing_fleet.run(reuse=same.run_id, verifierBrief="Be strict.")) == ["verify"]
    other_worker = standing_fleet.run(reuse=first.run_id, roles={"worker": "strong"})
    assert paid(other_worker) == ["one", "synthesis", "two", "verify"]
    assert standing_fleet.run(reuse=first.run_id, task="Another task.").reused == []
    with pytest.raises(NotFound):
        standing_fleet.submit(reuse="nothing")


def test_packets_are_taken_over_after_a_person_has_approved_the_plan(standing_fleet):
    first = standing_fleet.run(*diamond())
    second = standing_fleet.submit(*diamond(), reuse=first.run_id, approve="plan")
    await_status(second, "waiting")
    second.approve()
    receipt = second.wait(60)
    assert (receipt.status, paid(receipt)) == ("passed", [])


def test_what_a_verdict_rejected_is_not_taken_over(standing_fleet):
    standing_fleet.model.rules({"stage": "verify", "fail": ["b"]})
    first = standing_fleet.run(*diamond())
    standing_fleet.model.rules()
    assert paid(standing_fleet.run(*diamond(), reuse=first.run_id)) == ["b", "d", "synthesis", "verify"]


def test_patches_are_taken_over_gates_run_again_and_a_changed_file_ends_it(gated_fleet, project):
    gated_fleet.model.rules({"packet": "a", "shell": "echo right > src/calc.txt"})
    job = {"workspace": project, "access": "write", "gates": ["check"]}
    first = gated_fleet.run("a", **job)
    second = gated_fleet.run("a", reuse=first.run_id, **job)
    assert (second.status, second.patch, paid(second), len(second.gates)) == ("passed", first.patch, [], 1)
    (Path(project) / "new.txt").touch()
    assert gated_fleet.run("a", reuse=first.run_id, **job).reused == []


def test_a_batch_takes_over_item_by_item(standing_fleet):
    def run(names, **job):
        items = {"items": [{"name": name} for name in names]}
        return standing_fleet.run("a", task="Do {{name}}.", forEach=items, **BARE, **job)

    second = run("zyx", reuse=run("xy").run_id)
    assert [attempt.run_id for attempt in second.attempts] == [second.packets[0].run_id]
    assert second.status == "unverified"
