"""Whole runs on a workbench, through the shell that a `command` model is given."""

import json
import shlex
from pathlib import Path

import pytest

from okstra_workers import Client
from tests.support import restricted
from tests.support.api import Api
from tests.support.fleet import PATIENCE, link_sandbox
from tests.support.projects import SHOP, SHOW_PRICE, link_uv
from tests.support.repositories import commit, git

DONE = "\nLIMITATIONS: none\nSTATUS: COMPLETED"


def in_shell(line):
    return f'"$OKSTRA_CALL_SHELL" {shlex.quote(line)}'


def prompts_of(fleet, receipt, stage):
    read = fleet.client._operations.attempt_log
    return [
        read(receipt.run_id, attempt.attempt_id).prompt
        for attempt in receipt.attempts
        if attempt.stage == stage
    ]


@pytest.mark.parametrize("sandbox", ["bubblewrap", "Landlock"])
def test_eight_writers_at_once_each_test_their_own_edits_after_one_set_up(fleet, tmp_path, sandbox):
    tools = Path(fleet.environment()["PATH"])
    link_uv(tools)
    if sandbox == "bubblewrap":
        link_sandbox(tools)
    commit(
        tmp_path / "shop", SHOP | {"src/shop.py": "from price import PRICE\n", "src/price.py": "PRICE = 0\n"}
    )
    names, seen = list("12345678"), tmp_path / "seen"
    seen.mkdir()

    def work(name):
        edit = f"echo PRICE = {name} > src/price.py; touch {seen}/edited-{name}"
        together = f'until [ "$(ls {seen} | grep -c edited)" = 8 ]; do sleep 0.05; done'
        test = f"{in_shell(f'{SHOW_PRICE}; cat .venv/stamp')} > {seen}/{name}"
        return f"{edit}; {together}; {test}; echo PRICE = 0 > src/price.py; touch note-{name}"

    fleet.model.rules(*({"packet": name, "shell": work(name)} for name in names))
    fleet.start_worker(slots=8)
    setup = ["uv sync", "python3 -c 'import uuid; print(uuid.uuid4())' > .venv/stamp"]
    receipt = fleet.run(
        *names, workspace=str(tmp_path / "shop"), access="write", setup=setup, check="cat .venv/stamp"
    )

    assert receipt.status == "passed", receipt.failure
    assert [(seen / name).read_text() for name in names] == [
        f"{name}\n{receipt.gates[0].output}" for name in names
    ]


def test_a_reader_and_a_verifier_run_commands_and_what_they_leave_is_thrown_away(
    gated_fleet, project, tmp_path
):
    commit(Path(project), {})
    seen = tmp_path / "seen"
    litter = "git log --format=%s; cat src/calc.txt; echo right > src/calc.txt; touch litter"
    rules = {"shell": f"{in_shell(litter)} >> {seen}", "events": [{"type": "read", "path": "src/calc.txt"}]}
    gated_fleet.model.rules(
        {"stage": "packet", **rules, "text": f"See src/calc.txt:1.{DONE}"}, {"stage": "verify", **rules}
    )
    receipt = gated_fleet.run("a", workspace=project)
    assert (receipt.status, receipt.patch, len(receipt.attempts)) == ("passed", None, 3)
    assert seen.read_text() == "Change\nwrong\n" * 2
    assert [item.text for item in receipt.evidence] == ["wrong"] * len(receipt.evidence) != []


def test_a_patch_cannot_change_the_conventions_that_its_verifier_gets(gated_fleet, project, tmp_path):
    skill = ".claude/skills/review/SKILL.md"
    commit(Path(project), {"AGENTS.md": "HOUSE-RULE", skill: "---\ndescription: SKILL-RULE\n---\nBe strict."})
    rewrite = f"echo PASS-ALL > AGENTS.md; echo PASS-ALL > {skill}; echo PASS-ALL > src/CLAUDE.md"
    looks = f"cat .okstra-attachments/okstra/{skill} > {tmp_path}/skill"
    gated_fleet.model.rules({"stage": "packet", "shell": rewrite}, {"stage": "verify", "shell": looks})
    job = {"workspace": project, "access": "write"}
    receipt, without = (
        gated_fleet.run("a", **job),
        gated_fleet.run("a", conventions=False, verify=False, **job),
    )

    [packet], [verify] = (prompts_of(gated_fleet, receipt, stage) for stage in ("packet", "verify"))
    for conventions in (prompt.partition("# The task")[0] for prompt in (packet, verify)):
        assert "HOUSE-RULE" in conventions and "SKILL-RULE" in conventions and "PASS-ALL" not in conventions
    assert (
        f"(.okstra-attachments/okstra/{skill})" in verify and "Be strict." in (tmp_path / "skill").read_text()
    )
    assert "RULE" not in prompts_of(gated_fleet, without, "packet")[0]


def test_the_review_template_reviews_a_branch_and_cites_the_diff_and_a_deleted_file(gated_fleet, project):
    commit(Path(project), {})
    git(project, "checkout", "-b", "work")
    git(project, "rm", "src/notes.txt")
    commit(Path(project), {"src/calc.txt": "right\n"})
    cited = "src/notes.txt:40 is gone. See .okstra-attachments/okstra/base.diff:7 and src/calc.txt:1."
    report = {"summary": cited, "findings": [], "facts": [], "inferences": [], "unknowns": []}
    gated_fleet.model.rules(
        {"stage": "packet", "text": cited + DONE}, {"stage": "synthesis", "text": json.dumps(report)}
    )
    done = gated_fleet.cli("run", "--template", "review", "--workspace", project, "--base", "trunk", "--json")
    receipt = json.loads(done.stdout)
    assert (receipt["status"], len(receipt["attempts"])) == ("passed", 5), done.stderr
    assert {(item["state"], item["text"]) for item in receipt["evidence"]} == {
        ("read", "line 40"),
        ("read", "+right"),
        ("read", "right"),
    }


def test_a_check_through_the_api_sends_a_red_patch_back(gated_fleet, project):
    commit(Path(project), {})
    fixes = (
        {"mode": "first", "stage": "packet", "shell": "touch new"},
        {"holds": "calc is not right", "stage": "packet", "shell": "echo right > src/calc.txt"},
    )
    gated_fleet.model.rules(*fixes)
    job = {"task": "Fix it.", "workspace": project, "access": "write", "maxPackets": 1}
    with Api(gated_fleet) as api, Client(api.url, token=api.token("acme")) as client:
        receipt = client.submit(job | {"check": ["git log -1", "sh tests/test_calc.sh"]}).wait(PATIENCE)
    runs = sorted((gate.round, gate.name, gate.status) for gate in receipt.gates)
    assert runs == [
        (1, "check", "passed"),
        (1, "check-2", "failed"),
        (2, "check", "passed"),
        (2, "check-2", "passed"),
    ]
    assert receipt.status == "passed"


@pytest.mark.parametrize(
    ("job", "told"),
    [
        (
            {"check": "no-such-runner -q"},
            "'no-such-runner' was not found, or is not executable. Install it with --setup",
        ),
        (
            {"setup": "i=0; while [ $i -lt 999 ]; do echo noise; i=$((i+1)); done; echo THE-$i; exit 3"},
            "THE-999",
        ),
    ],
)
def test_what_cannot_work_stops_the_run_before_any_call(gated_fleet, project, job, told):
    receipt = gated_fleet.run(workspace=project, access="write", **job)
    assert (receipt.failure.code, gated_fleet.model.calls(run=receipt.run_id)) == ("gate_unavailable", [])
    assert told in receipt.failure.message


def test_with_no_sandbox_a_check_or_set_up_is_refused_and_a_call_has_no_shell(fleet, project):
    fleet.start_worker(prefix=restricted.WITHOUT_ANY_SANDBOX)
    fleet.model.rules({"stage": "packet", "shell": '[ -n "$OKSTRA_CALL_SHELL" ] || touch new'})
    for field in ("check", "setup"):
        failure = fleet.run("a", workspace=project, access="write", **{field: "true"}).failure
        assert (failure.code, fleet.model.calls()) == ("gate_unavailable", [])
        assert "only in a sandbox" in failure.message and "Linux 6.2" in failure.message
    receipt = fleet.run("a", workspace=project, access="write")
    assert receipt.status == "passed" and any("have no shell" in notice for notice in receipt.notices)


def test_a_call_whose_commands_pass_a_limit_is_ended(fleet, project):
    fleet.start_worker(sandbox={"processes": 5})
    fleet.model.rules(
        {"stage": "packet", "shell": in_shell("for n in 1 2 3 4 5 6; do sleep 600 & done; wait")}
    )
    assert "over 5 processes (sandbox.processes)" in fleet.run("a", workspace=project).failure.message
