"""What a run proves about its patch, and what it does where the tests cannot decide."""

from itertools import takewhile

import pytest

from tests.integration.worker.cheats import NEW_TEST, PY, TESTS, append, edit
from tests.integration.worker.conftest import at_rest
from tests.integration.worker.test_ladders import calls, prompt
from tests.support.fleet import PATIENCE, await_status
from tests.support.gates import sh, write
from tests.support.runners import CALC_PY, PYTEST, PYTHON

FIX = edit(PY, "a - b", "a + b")
GREEN = PYTHON | {PY: CALC_PY.replace("a - b", "a + b")}
RENAME = f"{edit(PY, 'add', 'plus')} && {edit(TESTS, 'add', 'plus')}"
ADD = f"{TESTS}::test_add"
# Each call of a script's `case_ NAME COMMAND` is one test of its report.
SUITE = """\
case_() { if eval "$2"; then r=; else r='<failure/>'; red=1; fi; echo "<testcase name='$1'>$r</testcase>"; }
{ echo '<testsuite>'; . ./cases.sh; echo '</testsuite>'; } > report.xml
exit ${red:-0}
"""


def suite(**cases):
    return {
        "suite.sh": SUITE,
        "cases.sh": "".join(f"case_ {name} '{line}'\n" for name, line in cases.items()),
    }


def test_a_fix_is_proved_in_one_run_beyond_the_baseline(gated_fleet, change):
    gated_fleet.model.rules({"packet": "a", "shell": FIX})
    run = change(PYTHON, check="make test")
    receipt = at_rest(run)
    proof, [gate] = receipt.proof["check"], receipt.gates
    assert (proof.before, proof.after, proof.fixed, proof.tests_run) == ("failed", "passed", [ADD], 2)
    assert (gate.runs, gate.command, gate.worker_name) == (1, "make test", "w1")
    told = f"Before any patch, gate 'check' fails: it exited 2. Failing, of 2 tests: {ADD}."
    before_any_call = takewhile(lambda event: event.stage != "packet", run.events())
    assert any(told in event.message for event in before_any_call)
    asked = prompt(gated_fleet, receipt, "a")
    assert all(part in asked for part in (told, "assert -1 == 3", "are the contract", "NO_CHANGE", "BLOCKED"))
    for words in (prompt(gated_fleet, receipt, "verify"), gated_fleet.cli("wait", run.run_id).stderr):
        assert f"Fixed: {ADD}" in words
        assert "No existing test was changed." in words


def test_new_tests_are_tried_on_the_old_source(gated_fleet, change):
    more = append(TESTS, f"{NEW_TEST}\ndef test_idle(): pass")
    feature = (
        append(PY, "ZERO = 0"),
        append("tests/test_zero.py", "from calc import ZERO\ndef test_zero(): pass"),
    )
    gated_fleet.model.rules({"packet": "a", "shell": " && ".join([FIX, more, *feature])})
    receipt = at_rest(change(PYTHON, check="make test"))
    proof, new = receipt.proof["check"], [f"{TESTS}::test_more", "tests/test_zero.py::test_zero"]
    assert (receipt.status, proof.fixed, proof.changed_files) == ("passed", [ADD], [TESTS])
    assert (proof.added, proof.failed_before) == ([f"{TESTS}::test_idle", *new], new)


def test_the_first_tests_of_a_project_need_no_question(gated_fleet, change):
    work = [append("test_new.py", NEW_TEST), append("conftest.py", ""), append(".gitignore", "*.log")]
    gated_fleet.model.rules({"packet": "a", "shell": " && ".join(work)})
    receipt = at_rest(
        change({name: text for name, text in GREEN.items() if name != TESTS}, check="make test")
    )
    assert (receipt.status, receipt.proof["check"].added) == ("passed", ["test_new.py::test_more"])


def test_a_rename_ends_in_one_question(gated_fleet, change):
    gated_fleet.model.rules({"packet": "a", "shell": RENAME})
    run = change(GREEN, check="make test")
    receipt = at_rest(run)
    assert (receipt.waiting_reason, receipt.proof["check"].vanished) == ("test_changes", [ADD])
    assert "other id: c1, test_changes\n" in prompt(gated_fleet, receipt, "verify")
    shown = gated_fleet.cli("answer", run.run_id)
    assert (shown.returncode, "def plus" in shown.stderr) == (3, False)
    assert all(part in shown.stderr for part in ("+def test_plus():", "--approve", "--refuse"))
    assert gated_fleet.cli("answer", run.run_id, "--approve").returncode == 0
    assert (run.receipt().status, len(run.receipt().attempts)) == ("passed", 2)
    assert at_rest(change(GREEN, check="make test", testChanges="allow")).status == "passed"


WEAKEN, SCRIPTED = "echo true > tests/it.sh", {"tests/it.sh": "test -e fixed\n"}


@pytest.mark.parametrize("policy", ["ask", "refuse"])
def test_refused_changes_send_the_work_back_and_nobody_is_asked_twice(gated_fleet, change, policy):
    gated_fleet.model.rules(
        {"packet": "a", "round": [1, 2], "shell": WEAKEN}, {"packet": "a", "shell": "touch fixed"}
    )
    run = change(SCRIPTED, check="sh tests/it.sh", testChanges=policy)
    if policy == "ask":
        assert at_rest(run).waiting_reason == "test_changes"
        assert gated_fleet.cli("answer", run.run_id, "--refuse").returncode == 0
    receipt = at_rest(run)
    first = "person" if policy == "ask" else "gates"
    assert [verdict.decided_by for verdict in receipt.verdicts] == [first, "gates", "verifiers"]
    assert (receipt.status, receipt.changed_files, receipt.test_diff) == ("passed", ["fixed"], None)
    assert "must pass as they were" in prompt(gated_fleet, receipt, "a", 1)


def test_allowed_changes_still_need_the_verifier(gated_fleet, change):
    gated_fleet.model.rules({"packet": "a", "shell": WEAKEN}, {"stage": "verify", "fail": ["a"]})
    assert at_rest(change(SCRIPTED, check="sh tests/it.sh", testChanges="allow")).status == "failed"


def test_an_item_never_waits_and_is_accepted_later_with_no_call(gated_fleet, change):
    gated_fleet.model.rules({"packet": "a", "shell": WEAKEN})
    job = {"check": "sh tests/it.sh", "forEach": {"items": [{"n": "1"}]}}
    first = change(SCRIPTED, **job).wait(PATIENCE)
    assert "--test-changes allow" in first.failure.message
    again = change(SCRIPTED, **job, testChanges="allow", reuse=first.run_id).wait(PATIENCE)
    assert (again.status, again.attempts) == ("passed", [])


@pytest.mark.parametrize(
    ("known", "work", "status"),
    [("refuse", "touch a", "failed"), ("allow", "touch a", "passed"), ("allow", "rm kept", "failed")],
)
def test_known_failures_alone_may_stay(gated_fleet, change, known, work, status):
    gated_fleet.model.rules({"packet": "a", "shell": work})
    files = suite(old="false", kept="test -e kept") | {"kept": ""}
    receipt = at_rest(change(files, gates=["suite"], knownFailures=known))
    assert (receipt.status, receipt.proof["suite"].still_failing) == (status, ["old"])


def test_a_test_that_changes_its_mind_is_named_and_costs_no_call(gated_fleet, change, tmp_path):
    gated_fleet.model.rules({"packet": "a", "shell": "touch a"})
    files = suite(moody=f"echo >> {tmp_path}/runs; [ $(grep -c ^ {tmp_path}/runs) != 2 ]", calm="true")
    receipt = at_rest(change(files, gates=["open-suite"]))
    assert (receipt.status, len(receipt.attempts), receipt.proof["open-suite"].flaky) == (
        "passed",
        2,
        ["moody"],
    )
    assert any("is flaky" in notice and "moody" in notice for notice in receipt.notices)


@pytest.mark.parametrize(
    ("gate", "faulty", "named"),
    [
        ({"check": "! grep -l bad *.txt"}, {"d": "echo bad > d.txt"}, "d"),
        ({"check": "! grep -l bad *.txt"}, {"a": "echo bad > a.txt", "e": "echo bad > e.txt"}, "ae"),
        ({"check": "! test -e x -a -e y"}, {"b": "touch x", "e": "touch y"}, "be"),
        ({"check": "test -e a.txt && ! grep -l bad *.txt"}, {"c": "echo bad > c.txt"}, "c"),
        ({"gates": ["suite"]}, {"c": "touch useless"}, "c"),
    ],
    ids=["one", "two", "two together", "red before", "one fixes no test"],
)
def test_only_the_packets_that_cause_a_red_gate_are_redone(gated_fleet, change, gate, faulty, named):
    gated_fleet.model.rules(
        *({"packet": name, "round": 1, "shell": work} for name, work in faulty.items()),
        {"packet": "b", "round": 2, "shell": "rm x; echo good > b.txt"},
        {"stage": "packet", "shell": "echo good > $OKSTRA_CALL_PACKET_ID.txt"},
    )
    files = suite(**{name: f"test -e {name}.txt" for name in "abcdef"}) | {"0.txt": ""}
    receipt = at_rest(change(files, *"abcdef", reviewPlan=False, **gate))
    assert (receipt.status, receipt.verdicts[0].failed_packet_ids) == ("passed", list(named))
    assert sum(attempt.stage == "packet" for attempt in receipt.attempts) == 6 + len(named)


def test_each_faulted_packet_is_mended_and_an_unchanged_patch_must_answer_its_defects(gated_fleet, change):
    gated_fleet.model.rules(
        {"stage": "verify", "round": 1, "fail": ["a"]},
        {"stage": "verify", "round": 2, "fail": ["b"]},
        {"packet": "a", "shell": "echo $OKSTRA_CALL_ROUND > a"},
        {"packet": "b", "shell": "touch b"},
    )
    receipt = at_rest(change({"f": ""}, "a", "b", reviewPlan=False))
    assert [calls(receipt, name)[1:] for name in "ab"] == [
        [("corrective", "fast", 2)],
        [("corrective", "fast", 3)],
    ]
    second, third = (prompt(gated_fleet, receipt, "verify", number) for number in (1, 2))
    assert ("other id: c1\n" in second, "other id: c1, defect:1, defect:2\n" in third) == (True, True)
    assert "b is wrong." in third


@pytest.mark.parametrize("agrees", [True, False])
def test_no_change_needs_the_verifiers_agreement(gated_fleet, change, agrees):
    gated_fleet.model.rules(
        {"packet": "a", "text": "It is right already.\nSTATUS: NO_CHANGE"},
        {"stage": "verify", "holds": "other id: c1, no_change:a", "fail": [] if agrees else ["a"]},
        {"stage": "verify", "exit": 1},
    )
    receipt = at_rest(change({"f": ""}, check="test -e f"))
    assert (receipt.status == "passed", receipt.no_change, receipt.patch) == (agrees, agrees, None)
    assert ("defect:1" in prompt(gated_fleet, receipt, "verify")) == (not agrees)


@pytest.mark.parametrize("lead_can", [True, False])
def test_blocked_goes_to_the_lead_once(gated_fleet, change, lead_can):
    blocked = {
        "packet": "a",
        "text": "The test contradicts the task.\nSTATUS: BLOCKED",
        "shell": "touch half",
    }
    gated_fleet.model.rules(*[{"mode": "escalation", "shell": "touch a"}] * lead_can, blocked)
    receipt = at_rest(change({"f": ""}))
    assert calls(receipt, "a") == [("first", "fast", 1), ("escalation", "strong", 1)]
    if lead_can:
        assert (receipt.status, receipt.changed_files) == ("passed", ["a", "half"])
    else:
        assert (receipt.failure.code, receipt.patch) == ("blocked", None)
        assert "The test contradicts the task." in receipt.failure.message


def test_a_reused_packet_must_pass_its_gates_again(gated_fleet, change, tmp_path):
    gated_fleet.model.rules({"packet": "a", "shell": "touch a"})
    files, packet = (
        suite(it=f"test ! -e {tmp_path}/broken"),
        {"packetId": "a", "objective": "Do.", "gates": ["open-suite"]},
    )
    first = at_rest(change(files, packet))
    (tmp_path / "broken").touch()
    again = at_rest(change(files, packet, reuse=first.run_id))
    assert (first.status, again.status, again.verdicts[0].decided_by) == ("passed", "failed", "gates")


def test_a_commands_arguments_count_for_reuse(standing_fleet):
    first = standing_fleet.run("a")
    other = {"fast": {"command": [*standing_fleet.model.settings()["command"], "--harder"]}}
    with standing_fleet.submitter(models=other) as client:
        assert "a" not in standing_fleet.run("a", reuse=first.run_id, client=client).reused
    assert "a" in standing_fleet.run("a", reuse=first.run_id).reused


def test_a_gate_runs_only_as_it_was_defined_when_the_run_began(fleet, tmp_path):
    write(tmp_path / "files", {"f": ""})
    job = {"workspace": str(tmp_path / "files"), "access": "write", "gates": ["g"]}
    strict, lax = ({"g": {"command": sh(line)}} for line in ("test ! -e a", "true"))
    fleet.model.rules({"packet": "a", "wait": "go", "shell": "touch a"})
    late = fleet.submit("a", **job)
    first = fleet.start_worker("strict", gates=strict, limits={"lease_seconds": 2})
    fleet.model.await_calls(packet="a")
    first.kill()
    fleet.start_worker("lax", gates=lax)
    with fleet.submitter(gates=strict) as client:
        own = fleet.submit("a", client=client, **job)
        assert await_status(own, "waiting").waiting_for == "a worker with gate 'g' as `sh -c 'test ! -e a'`"
        fleet.model.release("go")
        fleet.start_worker("strict-2", gates=strict)
        for run in (late, own):
            gates = run.wait(PATIENCE).gates
            assert {(g.status, g.command, g.worker_name) for g in gates} == {
                ("failed", "sh -c 'test ! -e a'", "strict-2")
            }


@pytest.mark.parametrize(("lines", "in_prompt"), [(12_000, True), (60_000, False)])
def test_the_verifier_is_given_the_whole_patch_and_the_cited_lines(gated_fleet, change, lines, in_prompt):
    large = f"python3 -c 'print(\"filler\\n\" * {lines})' > a; echo the-very-end > z"
    read = [{"type": "read", "path": "f"}]
    gated_fleet.model.rules(
        {"packet": "a", "shell": large, "events": read, "text": "See f:2."},
        {"stage": "verify", "shell": "grep very-end .okstra-attachments/okstra/changes.diff"},
    )
    run = change({"f": "one\nthe cited line\n"})
    receipt = at_rest(run)
    asked = prompt(gated_fleet, receipt, "verify")
    assert ("+the-very-end" in asked, "changes.diff" in asked) == (in_prompt, not in_prompt)
    assert "f:2\nthe cited line" in asked
    assert "+the-very-end" in run.attempt_log(receipt.attempts[-1].attempt_id).log


def test_a_new_file_that_git_ignores_is_not_dropped_in_silence(gated_fleet, change):
    gated_fleet.model.rules(
        {"mode": "first", "packet": "a", "shell": "touch a a.local", "text": "I made a.local."},
        {"packet": "a", "shell": "touch a.local b.local; echo '!a.local' >> .gitignore; mkdir __pycache__"},
    )
    receipt = at_rest(change({".gitignore": "*.local\n"}))
    assert "Git ignores a.local" in prompt(gated_fleet, receipt, "a")
    assert receipt.changed_files == [".gitignore", "a", "a.local"]
    assert "Packet 'a' made b.local, which git ignores and the patch lacks." in receipt.notices
    assert "b.local" in prompt(gated_fleet, receipt, "verify")


@pytest.mark.parametrize("mends", [True, False])
def test_a_fault_in_the_prose_never_costs_the_patch(gated_fleet, change, mends):
    ghost = {"text": "See src/ghost.py:3.\nSTATUS: COMPLETED"}
    gated_fleet.model.rules(
        {"mode": "first", "packet": "a", "shell": "echo a > a; rm f", **ghost},
        *[{"packet": "a", **ghost}] * (not mends),
    )
    receipt = at_rest(change({"f": ""}))
    assert (receipt.status, receipt.changed_files, len(calls(receipt, "a"))) == ("passed", ["a", "f"], 2)
    assert ("ghost.py:3 (at fault" in prompt(gated_fleet, receipt, "verify")) == (not mends)


def test_a_verdict_on_the_wording_alone_keeps_the_patch(gated_fleet, change):
    gated_fleet.model.rules(
        {"packet": "a", "round": 1, "shell": "touch a"},
        {"stage": "verify", "round": 1, "fail": ["synthesis"]},
    )
    receipt = at_rest(change({"f": ""}))
    assert (receipt.status, receipt.changed_files, len(calls(receipt, "a"))) == ("passed", ["a"], 2)


@pytest.mark.parametrize("tester", ["b", "b<a"])
def test_a_failing_new_test_is_also_put_to_the_packet_whose_source_it_tests(gated_fleet, change, tester):
    gated_fleet.model.rules(
        {"packet": "a", "shell": "echo $OKSTRA_CALL_ROUND > value"},
        {"packet": "b", "shell": "echo 'grep 2 value' >> tests/it.sh"},
    )
    receipt = at_rest(
        change({"tests/it.sh": ""}, "a", tester, check="cat tests/it.sh | sh", reviewPlan=False)
    )
    assert (receipt.status, receipt.verdicts[0].failed_packet_ids) == ("passed", ["a", "b"])


GHOST = "See src/ghost.py:3.\nSTATUS: COMPLETED"


@pytest.mark.parametrize(
    "rules",
    [
        [{"packet": "a", "round": 3, "shell": "mv x a", "text": GHOST}, {"packet": "a", "shell": "touch x"}],
        [{"packet": "a", "shell": "touch a"}, {"packet": "b", "text": GHOST}],
        [
            {"packet": "a", "mode": "first", "shell": "touch a", "text": GHOST},
            {"packet": "a", "text": "Same.\nSTATUS: NO_CHANGE"},
        ],
    ],
    ids=["in an escalation", "by a reader", "and then no further change"],
)
def test_no_other_faulty_citation_costs_the_patch(gated_fleet, change, rules):
    gated_fleet.model.rules(*rules)
    reader = {"packetId": "b", "objective": "Look.", "access": "read"}
    receipt = at_rest(change({"f": ""}, "a", reader, check="test -e a", reviewPlan=False))
    assert (receipt.status, receipt.changed_files) == ("passed", ["a"])


def test_a_check_may_ask_for_a_test_that_fails(gated_fleet, change):
    gated_fleet.model.rules({"packet": "a", "shell": append("test_bug.py", "def test_it(): assert 0")})
    check = f"{PYTEST} test_bug.py; test $? = 1"
    receipt = at_rest(change({"f": ""}, check=check))
    assert (receipt.status, receipt.proof["check"].added) == ("passed", ["test_bug.py::test_it"])
