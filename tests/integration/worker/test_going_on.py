"""The ladders go on from a call's own work, on a real worker."""

from tests.integration.worker.conftest import at_rest
from tests.integration.worker.test_ladders import FAILED, calls, prompt
from tests.support.fleet import PATIENCE

FILES = {"a.txt": "old\n", "locked.txt": "old\n"}


def paid(fleet, receipt, name="a"):
    return [
        (call["nth"], call["turn"]) for call in fleet.model.calls("paid", run=receipt.run_id, packet=name)
    ]


def test_a_repair_and_a_corrective_go_on_in_one_conversation(gated_fleet, change):
    turns = [{"write": {"a.txt": "new\n", "locked.txt": "new\n"}}, {}, {"write": {"b.txt": "B\n"}}]
    gated_fleet.model.rules(
        *({"packet": "a", "nth": count, "turns": turns[:count]} for count in (1, 2, 3)),
        {"stage": "verify", "round": 1, "fail": ["a"]},
    )
    receipt = at_rest(change(FILES, protectedPaths=["locked.txt"]))
    assert (receipt.status, receipt.changed_files) == ("passed", ["a.txt", "b.txt"])
    assert [mode for mode, _, _ in calls(receipt, "a")] == ["first", "repair", "corrective"]
    assert paid(gated_fleet, receipt) == [(1, 1), (2, 2), (3, 3)]
    repair, corrective = (prompt(gated_fleet, receipt, "a", index) for index in (1, 2))
    assert ("were taken out" in repair, "a is wrong." in corrective) == (True, True)
    assert "# The task" not in repair + corrective
    assert "taken out" not in corrective


def test_an_escalation_gets_the_patch_and_drops_it_with_no_command(gated_fleet, change):
    gated_fleet.model.rules(
        {"packet": "a", "nth": [1, 2], "turns": [{"write": {"wrong.txt": "No.\n"}}], "text": FAILED},
        {"packet": "a", "nth": 3, "holds": "+No.", "turns": 1, "text": "STATUS: START_OVER"},
        {"packet": "a", "nth": 4, "turns": [{}, {"write": {"a.txt": "new\n"}}]},
    )
    receipt = at_rest(change(FILES))
    assert (receipt.status, receipt.changed_files) == ("passed", ["a.txt"])
    assert [model for _, model, _ in calls(receipt, "a")] == ["fast", "fast", "strong", "strong"]
    assert paid(gated_fleet, receipt) == [(1, 1), (3, 1), (4, 2)]


def test_a_call_that_keeps_running_out_of_time_fails_and_is_resumed(gated_fleet, change):
    turns = [{"write": {f"{n}.txt": "Done.\n"}, "nth": n, "error": "timeout"} for n in range(5)]
    gated_fleet.model.rules({"packet": "a", "turns": turns})
    run = change(FILES)
    assert "continued up to 3 times" in at_rest(run).failure.message
    run.resume()
    receipt = run.wait(PATIENCE)
    assert (receipt.status, len(receipt.changed_files)) == ("passed", 5)
    assert paid(gated_fleet, receipt) == [(n, n) for n in range(1, 6)]


def test_a_program_that_crashes_on_its_checkpoint_is_given_less_of_it(gated_fleet, change):
    gated_fleet.model.rules(
        {"packet": "a", "nth": 1, "turns": [{"write": {"b.txt": "B\n"}}], "error": "timeout"},
        {"packet": "a", "nth": [2, 3, 4, 5], "exit": 1},
        {"packet": "a", "shell": "touch c.txt"},
    )
    receipt = at_rest(change(FILES))
    started = gated_fleet.model.calls("start", run=receipt.run_id, packet="a")
    given = [(call["resumed"], bool(call["continues"])) for call in started]
    assert given == [(False, False), *[(True, True)] * 3, (False, True), (False, False)]
    assert (receipt.status, receipt.changed_files) == ("passed", ["c.txt"])
    assert all(part in " ".join(receipt.notices) for part in ("from its files alone", "started afresh"))
