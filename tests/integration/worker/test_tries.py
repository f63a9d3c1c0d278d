"""Tries one after another, on real workers, and what is kept of each."""

from okstra_workers.service.archives import export_run, import_run, open_archive
from okstra_workers.service.usage import prune_runs
from okstra_workers.views.ending import ending
from okstra_workers.views.report import report_of
from okstra_workers.views.report_formats import as_markdown
from okstra_workers.views.run import RunView
from tests.integration.worker.conftest import at_rest
from tests.integration.worker.test_ladders import FAILED, prompt
from tests.integration.worker.test_proof import suite
from tests.support.auditing import breaches
from tests.support.fleet import PATIENCE, until
from tests.support.repositories import write

FILES = suite(one="[ -e one.txt ]", two="[ -e two.txt ]")


def writing(nth, *names, **more):
    return {"packet": "a", "nth": nth, "turns": [{"write": dict.fromkeys(names, f"Call {nth}.\n")}], **more}


def tries(receipt):
    return [(each.number, each.outcome, each.chosen) for each in receipt.packets[0].candidates]


def test_every_try_is_clean_and_is_on_the_receipt_the_ending_and_the_report(gated_fleet, change):
    gated_fleet.model.rules(
        writing([1, 2], "refused.txt", text=FAILED),
        writing(3, "one.txt"),
        {"packet": "a", "nth": 4, "shell": "echo Astray. > lost.txt", "error": "loop_detected"},
        writing(5, "one.txt", "two.txt", "odd.txt"),
        writing(6, "one.txt", "two.txt"),
        {"stage": "verify", "nth": 1, "fail": ["a"]},
    )
    run = change(FILES, gates=["suite"], candidates=6)
    receipt = at_rest(run)
    assert (receipt.status, receipt.changed_files) == ("passed", ["one.txt", "two.txt"])
    found = receipt.packets[0].candidates
    assert [each.outcome for each in found] == ["rejected", "rejected", "failed", "rejected", "accepted"]
    assert [each.chosen for each in found] == [False] * 4 + [True]
    for each, why in zip(
        found, ("FAILED", "Gate 'suite' failed", "loop_detected", "a is wrong."), strict=False
    ):
        assert why in each.why
    assert [each.patch.count("diff --git") for each in found] == [1, 1, 1, 3, 2]
    assert [len(each.proof["suite"].fixed) for each in found if each.proof] == [1, 2, 2]
    assert [call.candidate for call in receipt.attempts if call.packet_id] == [1, 1, 2, 3, 4, 5]
    started = gated_fleet.model.calls(run=run.run_id, packet="a")
    assert [call["resumed"] for call in started] == [False, True, False, False, False, False]
    assert "wrong" not in prompt(gated_fleet, receipt, "a")
    assert gated_fleet.client._operations.packets(run.run_id).items == receipt.packets

    assert "Try 4: rejected. The verifier found: a is wrong." in ending(RunView(receipt))
    report = as_markdown(report_of(RunView(receipt), receipt.finished_at))
    assert ("a, try 5 (chosen)" in report, "+Astray." in report) == (True, True)


def test_a_revisions_tries_each_start_from_the_earlier_work(gated_fleet, change):
    gated_fleet.model.rules(writing(1, "one.txt"), writing(2, "one.txt", "two.txt"))
    first = change(FILES, gates=["suite"], candidates=2)
    assert at_rest(first).status == "passed"
    gated_fleet.model.rules(
        {"packet": "a", "nth": 1, "shell": "rm one.txt; touch wrong.txt"},
        {"packet": "a", "shell": "touch three.txt"},
    )
    receipt = at_rest(first.revise("Add a third."))
    assert (receipt.status, receipt.changed_files) == ("passed", ["one.txt", "three.txt", "two.txt"])
    assert tries(receipt) == [(1, "rejected", False), (2, "accepted", True)]


def test_a_budget_stops_the_tries_and_resume_goes_on_with_a_clean_one(gated_fleet, change):
    gated_fleet.model.rules(
        writing(1, "odd.txt"),
        writing(2, "one.txt"),
        {"model": "strong", "packet": "a", "shell": "touch two.txt"},
    )
    run = change(FILES, gates=["suite"], candidates=2, budget={"usd": 0.025})
    receipt = at_rest(run)
    assert (receipt.failure.code, tries(receipt)) == ("budget_exceeded", [(1, "rejected", False)])
    run.resume(1)
    receipt = run.wait(PATIENCE)
    assert (receipt.status, receipt.changed_files) == ("passed", ["one.txt", "two.txt"])
    assert (receipt.packets[0].escalated, tries(receipt)) == (True, [(n, "rejected", False) for n in (1, 2)])


def test_between_tries_the_best_is_what_diff_shows_and_a_revision_goes_on_from(gated_fleet, change):
    gated_fleet.model.rules(writing(1, "one.txt"), writing(2, "odd.txt"))
    run = change(FILES, gates=["suite"], candidates=3, budget={"usd": 0.035})
    receipt = at_rest(run)
    assert (receipt.failure.code, len(tries(receipt))) == ("budget_exceeded", 2)
    assert receipt.unfinished_patch == run.diff().patch == receipt.packets[0].candidates[0].patch
    gated_fleet.model.rules({"packet": "a", "shell": "touch two.txt"})
    receipt = at_rest(run.revise("Finish it."))
    assert (receipt.status, receipt.changed_files) == ("passed", ["one.txt", "two.txt"])


def test_each_try_of_a_revision_has_the_work_that_was_only_in_a_checkpoint(gated_fleet, change):
    gated_fleet.model.rules(writing(1, "one.txt", wait="never"))
    run = change(FILES, gates=["suite"], candidates=2)
    gated_fleet.model.await_calls(event="recorded", run=run.run_id)
    run.cancel()
    until(lambda: run.receipt().unfinished_patch, "its checkpoint")
    assert [packet.status for packet in run.packets(status="cancelled")] == ["cancelled"]
    gated_fleet.model.rules(
        {"packet": "a", "nth": 1, "shell": "touch odd.txt"}, {"packet": "a", "shell": "touch two.txt"}
    )
    receipt = at_rest(run.revise("Finish it."))
    assert (receipt.status, receipt.changed_files) == ("passed", ["one.txt", "two.txt"])
    assert tries(receipt) == [(1, "rejected", False), (2, "accepted", True)]


def test_a_try_survives_its_worker_and_all_survive_an_export(fleet, tmp_path):
    often = {"lease_seconds": 2, "checkpoint_seconds": 0.1}
    first = fleet.start_worker("w1", limits=often)
    held = [{"write": {"half.txt": "Half.\n"}}, {"nth": 2, "wait": "never", "talk": True}]
    fleet.model.rules(
        writing(1, "odd.txt"), {"packet": "a", "turns": held}, {"stage": "verify", "nth": 1, "fail": ["a"]}
    )
    project = write(tmp_path / "project", {"a.txt": "old\n"})
    run = fleet.submit("a", workspace=str(project), access="write", candidates=2)
    until(lambda: "+Half." in run.diff().patch, "a checkpoint")
    assert tries(run.receipt()) == [(1, "rejected", False), (2, "running", False)]
    first.kill()
    fleet.start_worker("w2", limits=often)
    receipt = run.wait(PATIENCE)
    _, lost, last = (call for call in receipt.attempts if call.packet_id)
    assert (receipt.changed_files, lost.continues, last.continues) == (["half.txt"], None, lost.attempt_id)
    assert breaches(fleet.url) == []

    ledger = fleet.client._operations.ledger
    export_run(ledger, run.run_id, tmp_path / "run.zip")
    fleet.workers[-1].stop()
    list(prune_runs(ledger, 0))
    with open_archive(tmp_path / "run.zip") as archive:
        assert import_run(ledger, archive)
    assert run.receipt().packets == receipt.packets
    assert "odd.txt" in receipt.packets[0].candidates[0].patch
