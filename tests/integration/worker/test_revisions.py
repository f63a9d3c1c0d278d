"""Runs that continue an ended one."""

import json
from pathlib import Path

import pytest

from okstra_workers.ledger.retention import Retention
from okstra_workers.model.errors import Conflict, Forbidden, InvalidInput, NotFound
from okstra_workers.model.job import Job
from okstra_workers.model.pins import Caller
from okstra_workers.model.receipt import ProposedPlan
from okstra_workers.service.applying import apply_run
from okstra_workers.service.runs import request_of
from okstra_workers.service.usage import prune_runs
from tests.integration.worker.test_teams import staffed, team_plan  # noqa: F401
from tests.support.auditing import breaches
from tests.support.fleet import BARE, PATIENCE, await_status, packets, until
from tests.support.repositories import commit, contents

WRITES = {"stage": "packet", "shell": "echo $OKSTRA_CALL_PACKET_ID >> $OKSTRA_CALL_PACKET_ID.txt"}


def revise(fleet, earlier, instruction="Do it otherwise.", **job):
    return fleet.client.submit({"task": instruction, "revises": earlier.run_id, **job}).wait(PATIENCE)


def scope(*redo, add=()):
    return {"stage": "plan", "packet": "", "text": json.dumps({"redo": redo, "add": add})}


def called(receipt):
    return sorted(attempt.packet_id or attempt.stage for attempt in receipt.attempts)


def prompt(fleet, receipt, name):
    attempt = next(each for each in receipt.attempts if (each.packet_id or each.stage) == name)
    return fleet.client.run(receipt.run_id).attempt_log(attempt.attempt_id).prompt


def apply(fleet, receipt, force=False):
    options = {"to": None, "branch": None, "force": force, "say": print}
    return apply_run(fleet.client._operations, receipt.run_id, fleet.folder, **options)


@pytest.fixture
def writing(gated_fleet, project):
    def run(*specs, **job):
        return gated_fleet.run(*specs, workspace=project, access="write", reviewPlan=False, **job)

    return run


def test_one_packet_goes_on_in_its_conversation_and_can_be_revised_in_turn(gated_fleet, writing, project):
    turns = [{"write": {"src/calc.txt": "right\n", "x": "1\n"}}, {"write": {"x": "2\n"}}, {"shell": "rm x"}]
    gated_fleet.model.rules(
        {"stage": "packet", "holds": "Drop x.", "turns": turns},
        {"stage": "packet", "holds": "Make x two.", "turns": turns[:2]},
        {"stage": "packet", "turns": turns[:1]},
    )
    first = writing("a", gates=["check"], labels={"team": "x"})
    apply(gated_fleet, first)
    second = revise(gated_fleet, first, "Make x two.", labels={"try": "2"})
    assert (second.status, called(second), second.changed_files) == (
        "passed",
        ["a", "verify"],
        first.changed_files,
    )
    assert (second.attempts[0].continues, second.labels) == (
        first.attempts[0].attempt_id,
        {"team": "x", "try": "2"},
    )
    assert [gate.status for gate in second.gates] == ["passed"]
    third = revise(gated_fleet, second, "Drop x.")
    assert [call["turn"] for call in gated_fleet.model.calls("paid", run=third.run_id)] == [3]
    assert all(
        text in prompt(gated_fleet, third, "verify") for text in (first.task, "Make x two.", "Drop x.")
    )
    assert [(run.run_id, run.instruction) for run in third.chain] == [
        (first.run_id, None),
        (second.run_id, "Make x two."),
    ]
    assert (third.changed_files, apply(gated_fleet, third).paths) == (["src/calc.txt"], ["x"])
    assert not Path(project, "x").exists()


def test_only_the_chosen_packets_and_those_downstream_are_redone(gated_fleet, writing):
    added = {"packetId": "new", "objective": "Add it.", "doneWhen": ["Added"]}
    gated_fleet.model.rules(scope("a", add=[added]), WRITES)
    first = writing("a", "b", "c<a")
    second = revise(gated_fleet, first)
    assert (second.status, second.reused) == ("passed", ["b"])
    assert called(second) == ["a", "c", "new", "plan", "synthesis", "verify"]
    assert second.changed_files == ["a.txt", "b.txt", "c.txt", "new.txt"]
    assert [second.patch.count(f"+{name}\n") for name in "abc"] == [2, 1, 2]
    gated_fleet.model.rules(scope())
    third = revise(gated_fleet, second, "Say it in a line.")
    assert (called(third), third.patch) == (["plan", "synthesis", "verify"], second.patch)
    assert second.output in prompt(gated_fleet, third, "synthesis")
    assert [packet.reused_from for packet in third.packets[:2]] == [second.run_id, first.run_id]


def test_what_had_not_finished_is_done_and_a_useless_planner_redoes_all(gated_fleet):
    gated_fleet.model.rules({"packet": "b", "text": "No.\nSTATUS: FAILED"})
    failed = gated_fleet.run("a", "b<a", "c<b")
    gated_fleet.model.rules(scope())
    assert called(revise(gated_fleet, failed)) == ["b", "c", "plan", "synthesis", "verify"]
    gated_fleet.model.rules(scope("z"))
    everything = revise(gated_fleet, failed, verify=False)
    assert (everything.status, called(everything)) == (
        "unverified",
        ["a", "b", "c", "plan", "plan", "synthesis"],
    )


def test_a_run_with_no_plan_is_planned_with_the_instruction(gated_fleet):
    gated_fleet.model.rules({"stage": "plan", "text": "No."})
    failed = gated_fleet.run()
    gated_fleet.model.rules()
    second = revise(gated_fleet, failed, "Plan two packets.")
    assert (second.status, called(second)) == ("passed", ["one", "plan", "synthesis", "two", "verify"])
    assert "Plan two packets." in prompt(gated_fleet, second, "plan")


def test_a_revision_that_changes_nothing_is_refused_or_put_to_the_verifier(gated_fleet, writing):
    gated_fleet.model.rules({"stage": "packet", "shell": "echo a > a.txt"})
    first = writing("a")
    assert revise(gated_fleet, first).failure.code == "packet_failed"
    gated_fleet.model.rules({"stage": "packet", "text": "It is so already.\nSTATUS: NO_CHANGE"})
    second = revise(gated_fleet, first)
    assert (second.status, second.patch) == ("passed", first.patch)
    assert "unchanged" in [check.check_id for check in second.verdicts[0].checks]
    assert f"This revision left the patch as run {first.run_id} had it." in second.notices


def test_a_planners_paths_give_way_and_the_jobs_hold(gated_fleet, writing):
    packet = {"packetId": "p", "objective": "Fix.", "doneWhen": ["Fixed"], "writePaths": ["src/calc.txt"]}
    gated_fleet.model.rules(
        {"stage": "plan", "text": json.dumps({"packets": [packet]})},
        {"stage": "packet", "holds": "Go outside.", "shell": "touch outside"},
        {"stage": "packet", "holds": "Note it.", "shell": "echo noted > src/notes.txt"},
        {"stage": "packet", "shell": "echo right > src/calc.txt"},
    )
    first = writing(writePaths=["src/"])
    second = revise(gated_fleet, first, "Note it.")
    assert (called(second), second.changed_files) == (["p", "verify"], ["src/calc.txt", "src/notes.txt"])
    assert "outside writePaths (src/)" in revise(gated_fleet, first, "Go outside.").failure.message


def test_a_teams_members_go_on_from_their_own_patches(gated_fleet, staffed, project):  # noqa: F811
    member = {"stage": "packet", "shell": "echo more >> ${OKSTRA_CALL_PACKET_ID#t/}.txt"}
    gated_fleet.model.rules({"stage": "plan", "text": team_plan("coder", "tester")}, member)
    team = {"packetId": "t", "objective": "Build it.", "agent": "writers"}
    first = staffed(team, workspace=project, access="write").wait(PATIENCE)
    second = revise(gated_fleet, first)
    assert (second.status, second.changed_files) == ("passed", ["coder.txt", "tester.txt"])
    assert second.patch.count("+more\n") == 4


def test_no_other_job_reuses_what_an_instruction_made(gated_fleet):
    second = revise(gated_fleet, gated_fleet.run("a"))
    assert gated_fleet.run("a", reuse=second.run_id).reused == []


def test_an_open_run_and_a_batch_are_refused_and_an_item_is_not(gated_fleet):
    gated_fleet.model.rules({"wait": "never"})
    running = gated_fleet.submit("a")
    with pytest.raises(Conflict, match=f"tell {running.run_id} TEXT"):
        revise(gated_fleet, running)
    gated_fleet.model.await_calls(run=running.run_id)
    running.cancel()
    gated_fleet.model.rules()
    assert revise(gated_fleet, running.wait(PATIENCE)).status == "passed"
    batch = gated_fleet.run("a", task="Do {{n}}.", forEach={"items": [{"n": "1"}, {"n": "2"}]}, **BARE)
    with pytest.raises(Conflict, match=rf"is a batch.*{batch.run_id}\.1"):
        revise(gated_fleet, batch)
    item = revise(gated_fleet, batch.packets[1])
    assert (item.status, item.task, called(item)) == ("unverified", "Do 2.", ["a"])


def test_the_revisers_own_limits_apply(gated_fleet, project):
    def submit(job, **caller):
        operations = gated_fleet.client._operations.as_caller(Caller(**{"tenant": "acme"} | caller))
        return gated_fleet.client.run(operations.submit(Job(**job))).wait(PATIENCE)

    gated_fleet.model.rules(WRITES)
    job = {"packets": packets("a"), "workspace": project, "access": "write", "budget": {"usd": 9}}
    first = submit({"task": "Write.", "roles": {"worker": "third"}, **job})
    revision = {"task": "Again.", "revises": first.run_id}
    with pytest.raises(NotFound):
        submit(revision, tenant="other", token="t")
    with pytest.raises(Forbidden, match="max_access"):
        submit(revision, token="t", max_access="read")
    with pytest.raises(Forbidden, match="may not use model 'third'"):
        submit(revision, token="t", models=["fast", "strong"])
    poor = submit(revision | {"roles": {"worker": "fast"}}, token="t", max_budget_usd=0.001)
    assert (poor.failure.code, poor.attempts[0].model) == ("budget_exceeded", "fast")
    by_operator = submit(revision, tenant="*")
    assert (by_operator.tenant, by_operator.patch.count("+a\n")) == ("acme", 2)


def test_a_tokens_work_stays_in_the_sandbox_when_an_operator_revises_it(gated_fleet):
    operations = gated_fleet.client._operations
    by_token = operations.as_caller(Caller(token="t", needs_gate_sandbox=True))
    first = gated_fleet.client.run(by_token.submit(Job(task="Look.", packets=packets("a"), **BARE)))
    stored = operations.ledger.reads.stored_summary(revise(gated_fleet, first.wait(PATIENCE)).run_id)
    assert request_of(stored.state, operations.ledger.texts.read).caller.needs_gate_sandbox


def test_it_outlives_the_earlier_runs_bulk_and_then_the_run(fleet, project, tmp_path):
    fleet.start_worker()
    ledger, folder = fleet.client._operations.ledger, Path(project)
    commit(folder, {})
    (tmp_path / "brief.md").write_text("Be brief.")
    job = {
        "workspace": project,
        "access": "write",
        "attachments": [tmp_path / "brief.md"],
        "reviewPlan": False,
    }
    fleet.model.rules(
        scope("b"),
        {"packet": "a", "shell": "echo a >> claim.txt"},
        {"packet": "b", "turns": [{"shell": "echo b >> b.txt"}]},
    )
    first = fleet.run("a", "b", **job)
    apply(fleet, first)
    commit(folder, {"claim.txt": "Mine.\n\n\n" + contents(folder)["claim.txt"], "later.txt": "later\n"})
    while Retention(ledger.database).drop_some_bulk(0):
        pass
    fleet.workers[0].stop()
    (tmp_path / "brief.md").rename(tmp_path / "moved.md")
    with pytest.raises(InvalidInput, match=r"attachment brief\.md .* has expired"):
        revise(fleet, first)
    (tmp_path / "moved.md").rename(tmp_path / "brief.md")
    run = fleet.client.submit({"task": "Again.", "revises": first.run_id})
    assert len(list(prune_runs(ledger, 0))) == 1
    fleet.start_worker()
    second = run.wait(PATIENCE)
    assert (second.status, second.reused, second.chain[0].usage) == ("passed", ["a"], first.usage)
    assert "have expired, so this revision goes on from its patch" in second.notices[0]
    assert "was read again" in second.notices[1]
    assert "Be brief." in prompt(fleet, second, "b")
    assert apply(fleet, second).paths == ["b.txt"]
    assert (contents(folder)["b.txt"], breaches(fleet.url)) == ("b\nb\n", [])


def test_a_revision_that_takes_everything_back_removes_the_applied_patch(gated_fleet, writing, project):
    undo = {"stage": "packet", "holds": "Undo it.", "shell": "rm a.txt", "text": "Undone.\nSTATUS: NO_CHANGE"}
    gated_fleet.model.rules(undo, WRITES)
    first = writing("a")
    apply(gated_fleet, first)
    second = revise(gated_fleet, first, "Undo it.")
    assert (second.status, second.patch, apply(gated_fleet, second).paths) == ("passed", None, ["a.txt"])
    assert not Path(project, "a.txt").exists()


def test_a_rejected_packet_is_redone_and_a_failed_optional_one_is_not(gated_fleet):
    gated_fleet.model.rules(
        {"packet": "o", "text": "No.\nSTATUS: FAILED"}, {"stage": "verify", "fail": ["b"]}
    )
    failed = gated_fleet.run("a", "b", {"packetId": "o", "objective": "Try.", "required": False})
    gated_fleet.model.rules(scope())
    second = revise(gated_fleet, failed)
    assert (second.status, called(second)) == ("passed", ["b", "plan", "synthesis", "verify"])
    assert "b is wrong." in prompt(gated_fleet, second, "b")


def test_a_revision_loses_no_earlier_change_unnoticed(gated_fleet, writing):
    gated_fleet.model.rules({"stage": "packet", "shell": "echo by $OKSTRA_CALL_PACKET_ID >> claim.txt"})
    first = writing("a", {"packetId": "o", "objective": "Try.", "required": False, "needs": ["a"]})
    apply(gated_fleet, first)
    redone = {"packet": "a", "shell": "sed -i 's/^by a/By A/' claim.txt"}
    gated_fleet.model.rules(scope("a"), redone, {"packet": "o", "error": "refusal"})
    second = revise(gated_fleet, first)
    assert (second.status, second.failure.message[:17]) == ("failed", "Packet 'o' failed")
    with pytest.raises(Conflict, match=r"lacks packet o.*nothing was changed"):
        apply(gated_fleet, second, force=True)
    gated_fleet.model.rules(scope(), {"packet": "o", "text": "All is well.\nSTATUS: NO_CHANGE"})
    third = revise(gated_fleet, second)
    assert "kept" in [check.check_id for check in third.verdicts[0].checks]
    assert "b/claim.txt\n+by a\n+by o\n" in prompt(gated_fleet, third, "verify")
    assert (
        "earlier changes to claim.txt. No verifier" in revise(gated_fleet, second, verify=False).notices[-1]
    )


def test_the_unfinished_patch_has_the_earlier_work_that_has_no_checkpoint(gated_fleet, writing):
    gated_fleet.model.rules(WRITES)
    first = writing("a", "b<a", reuse=writing("a", "b<a").run_id)
    for failing in (
        [scope("a"), {"packet": "a", "error": "refusal"}],
        [{"stage": "plan", "error": "refusal"}],
    ):
        gated_fleet.model.rules(*failing)
        assert revise(gated_fleet, first).unfinished_patch == first.patch


def test_an_edited_plan_is_revised_with_other_models(gated_fleet):
    run = gated_fleet.submit("a", approve="plan", roles={"planner": "third"}, **BARE)
    await_status(run, "waiting")
    run.approve(ProposedPlan(packets=[packet | {"model": "fast"} for packet in packets("a", "b")]))
    gated_fleet.model.rules(scope("a"))
    second = revise(gated_fleet, run.wait(PATIENCE), roles={"worker": "strong"})
    assert (second.reused, [each.model for each in second.attempts]) == (["b"], ["third", "strong"])


def test_a_packets_own_instruction_spares_the_others_for_reuse(gated_fleet):
    gated_fleet.model.rules({"packet": "b", "nth": 1, "wait": "never"})
    run = gated_fleet.submit("a", "b")
    gated_fleet.model.await_calls(run=run.run_id, packet="b")
    run.tell("Be brief.", packet_id="b")
    assert run.wait(PATIENCE).status == "passed"
    gated_fleet.model.rules()
    assert gated_fleet.run("a", "b", reuse=run.run_id).reused == ["a"]


@pytest.mark.soak
def test_an_order_that_a_conflict_made_is_kept_and_an_added_packet_waits_for_approval(gated_fleet, project):
    added = {"packetId": "new", "objective": "Add it.", "doneWhen": ["Added"]}
    both = {"stage": "packet", "shell": "echo $OKSTRA_CALL_PACKET_ID >> src/calc.txt"}
    gated_fleet.model.rules(scope(add=[added]), both)
    job = {"workspace": project, "access": "write", "reviewPlan": False, "approve": "plan"}
    run = gated_fleet.submit("a", "b", **job)
    await_status(run, "waiting")
    run.approve()
    first = run.wait(PATIENCE)
    run = gated_fleet.client.submit({"task": "More.", "revises": run.run_id})
    await_status(run, "waiting")
    run.approve()
    second = run.wait(PATIENCE)
    assert (second.status, second.reused) == ("passed", ["a", "b"])
    assert second.patch.endswith(first.patch[-6:] + "+new\n")


@pytest.mark.soak
def test_a_large_run_is_revised_from_where_it_was_cancelled(gated_fleet):
    names = [f"p{number}" for number in range(250)]
    gated_fleet.model.rules({"packet": "p3", "wait": "never"})
    run = gated_fleet.submit(*names, maxParallel=1, **BARE)
    gated_fleet.model.await_calls(run=run.run_id, packet="p3")
    run.cancel()
    gated_fleet.model.rules(scope("p0"))
    second = revise(gated_fleet, run.wait(PATIENCE), maxParallel=8)
    assert (second.status, second.reused, len(second.attempts)) == ("unverified", ["p1", "p2"], 249)
    gated_fleet.model.rules(scope("p200"))
    assert called(revise(gated_fleet, second)) == ["p200", "plan"]


@pytest.mark.soak
def test_a_revision_that_never_started_hands_on_its_work_and_instruction(fleet, project):
    commit(Path(project), {})
    worker = fleet.start_worker()
    fleet.model.rules(scope("b"), WRITES)
    first = fleet.run("a", "b", workspace={"repo": project}, access="write", reviewPlan=False)
    worker.stop()
    idle = fleet.client.submit({"task": "First this.", "revises": first.run_id})
    idle.cancel()
    restricted = fleet.client._operations.as_caller(Caller(token="t", allowed_repos=[]))
    with pytest.raises(InvalidInput, match="allow-list"):
        restricted.submit(Job(task="Then that.", revises=idle.run_id))
    fleet.start_worker()
    third = revise(fleet, idle, "Then that.")
    assert (third.status, third.reused, third.patch.count("+b\n")) == ("passed", ["a"], 2)
    assert "now asks:\n\nFirst this.\n\nThen that.\n" in prompt(fleet, third, "plan")


@pytest.mark.soak
def test_an_unfinished_patch_that_was_forced_in_is_revised(gated_fleet, project):
    turns = [{"shell": "echo b >> claim.txt; touch junk"}, {"wait": "never"}]
    gated_fleet.model.rules({"packet": "a", "shell": "echo a >> claim.txt"}, {"packet": "b", "turns": turns})
    run = gated_fleet.submit("a", "b<a", workspace=project, access="write", reviewPlan=False)
    gated_fleet.model.await_calls(event="held", run=run.run_id)
    run.cancel()
    until(lambda: "junk" in (run.receipt().unfinished_patch or ""), "its last checkpoint")
    assert apply(gated_fleet, run, force=True).paths == ["claim.txt", "junk"]
    gated_fleet.model.rules(scope("b"), {"packet": "b", "shell": "rm junk; sed -i 's/^b$/B/' claim.txt"})
    assert sorted(apply(gated_fleet, revise(gated_fleet, run)).paths) == ["claim.txt", "junk"]
    assert Path(project, "claim.txt").read_text() == "See src/notes.txt:3.\na\nB\n"
