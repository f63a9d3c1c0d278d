import json

import pytest

from okstra_workers.config.loading import load_settings
from okstra_workers.jobs.reading import load_job
from okstra_workers.model.errors import InvalidInput
from okstra_workers.model.job import Packet
from okstra_workers.model.pins import Request
from okstra_workers.rules.demands import forbids_shell
from okstra_workers.rules.kinds.member import Member
from okstra_workers.rules.kinds.packet import PacketStep
from okstra_workers.rules.staffing import pin_run
from okstra_workers.service.importing import Importer
from okstra_workers.service.staffing import staff_of
from tests.support.fleet import toml

REFS = [
    "provider",
    "assignmentRef",
    "participantRef",
    "roleExecutionRef",
    "executionLabel",
    "dutyId",
    "invocationRef",
]
GITHUB = {"github": {"command": ["true"], "tools": ["search"]}}
CLAUDE = {"runtime": "claude", "model_id": "m-1"}


def save(path, data):
    path.write_text(data if isinstance(data, str) else json.dumps(data))
    return path


def work_order(**asked):
    slots = [
        {"slotId": "draft", "title": "Writer", "task": "Write.", "colour": "red", **asked},
        {"slotId": "check", "title": "Checker", "task": "Check.", "criticality": "optional"},
    ]
    return {
        "schemaVersion": "agentlas.workforce-work-order.v1",
        "workOrderId": "wo-1",
        "taskBrief": "Make a page.",
        "roleSlots": slots,
        "edges": [{"from": "check", "to": "draft", "relation": "reviews", "weight": 1}],
        "redacted": True,
    }


def plan(*slots):
    common = {"agentReleaseId": "r-9", "objective": "Go.", "inputs": ["A", {"b": "c"}], "doneWhen": "Gone"}
    return {
        "schemaVersion": "agentlas.workforce-delegation-plan.v2",
        "packets": [{"packetId": f"p{n}", "slotId": name, **common} for n, name in enumerate(slots)],
        "synthesis": {"brief": "Join.", "slotId": "draft"},
        "verifier": {"brief": "Judge.", "criteria": ["Sound"]},
    }


def row(folder, name, prompt="Do it.", **more):
    save(folder / f"{name}.md", prompt)
    paths = {"promptPath": f"{name}.md", "workerResultPath": f"out/{name}.md"}
    return {**paths, "modelExecutionValue": "m-1", "role": "analyst", "workerId": name, **more}


@pytest.fixture
def agents(tmp_path):
    (tmp_path / "agents").mkdir()
    save(tmp_path / "agents/writer.md", "---\nname: writer\ndescription: Writes.\n---\nWrite.")
    return [str(tmp_path / "agents")]


@pytest.fixture
def imported(tmp_path, agents):
    def load(data, delegation=None, **models):
        models = {"fast": CLAUDE, "strong": CLAUDE | {"model_id": "m-2"}} | models
        config = {"agent_dirs": agents, "roles": {"worker": "fast", "lead": "strong"}, "models": models}
        path = save(tmp_path / "okstra.toml", "".join(f"{k} = {toml(v)}\n" for k, v in config.items()))
        importer = Importer(
            lambda: load_settings(path), delegation and save(tmp_path / "plan.json", delegation)
        )
        job = load_job(save(tmp_path / "job.json", data), convert=importer.convert)
        importer.check(job, print)
        return job

    return load


def refusal(load, *arguments, **models):
    with pytest.raises(InvalidInput) as refused:
        load(*arguments, **models)
    return refused.value


def test_a_delegation_plan_becomes_packets_in_the_order_of_the_edges(imported):
    job = imported(work_order(), plan("check", "draft", "draft"))
    assert [(p.packet_id, p.needs, p.agent, p.required) for p in job.packets] == [
        ("p0", ["p1", "p2"], None, False),
        ("p1", [], "writer", True),
        ("p2", [], "writer", True),
    ]
    assert (job.packets[0].inputs, job.packets[0].done_when) == (["A", '{"b": "c"}'], ["Gone"])
    assert (job.synthesis_brief, job.verifier_brief, job.criteria) == ("Join.", "Judge.", ["Sound"])
    assert "synthesis.slotId" in job.imported.notices[1]
    assert "No agent is named 'r-9'" in job.imported.notices[2]
    places = [problem.place for problem in refusal(imported, work_order(), plan("check", "drat")).problems]
    assert places == ["packets[1].slotId (line 1)", "packets (line 1)"]
    assert "with --plan" in str(refusal(imported, plan("draft")))
    assert "Drop --plan" in str(refusal(imported, {"task": "x"}, plan("draft")))


@pytest.mark.parametrize("delegation", [None, plan("draft")])
@pytest.mark.parametrize(
    ("asked", "models", "cause"),
    [
        ({"requiredToolCapabilities": "github.search"}, {"fast": CLAUDE | {"mcp_servers": GITHUB}}, None),
        ({"requiredToolCapabilities": "github"}, {"fast": CLAUDE | {"mcp_servers": GITHUB}}, "no grant"),
        (
            {"requiredAuthorities": ["git"]},
            {"fast": CLAUDE | {"shell_commands": ["git"]}},
            "with none access",
        ),
        ({"forbiddenAuthorities": ["github"]}, {}, None),
        ({"forbiddenAuthorities": ["github"]}, {"fast": CLAUDE | {"mcp_servers": GITHUB}}, "would have"),
        (
            {"forbiddenAuthorities": ["pay"]},
            {"strong": {"runtime": "command", "command": ["true"]}},
            "take over",
        ),
    ],
)
def test_grants_must_be_shown(imported, asked, models, cause, delegation):
    if cause:
        assert cause in str(refusal(imported, work_order(**asked), delegation, **models))
    else:
        assert imported(work_order(**asked), delegation, **models).imported.demands[0].slot_id == "draft"


@pytest.mark.parametrize(("delegation", "own"), [(None, "draft"), (None, "draft:2"), (plan("draft"), "p0")])
def test_only_a_slot_that_forbids_something_loses_its_shell(imported, tmp_path, delegation, own):
    job = imported(work_order(forbiddenAuthorities=["git"]), delegation)
    staff = staff_of(load_settings(tmp_path / "okstra.toml"))
    setup, _ = pin_run(Request(job=job, staff=staff), staff, {})
    slots, other = (Packet(packet_id=name, objective="Go.") for name in (own, "check"))
    steps = [PacketStep.of(setup, slots), Member.of(setup, other, team=own), PacketStep.of(setup, other)]
    assert [forbids_shell(setup, step) for step in steps] == [True, True, False]


def test_every_fault_of_a_jobs_file_is_reported_at_once(imported, tmp_path):
    rows = [
        {"promptPath": "absent.md", "schemaVersion": "2.0"},
        row(tmp_path, "a", "**Result Path:** out/a.md\n**Worker Result Path:** `b.md`\n"),
        row(tmp_path, "b", "**Result Path:** ./out/b.md\n**Result Path:** other.md\n"),
        row(tmp_path, "c", workerResultPath="out/../out/b.md", modelExecutionValue="m-3"),
        row(tmp_path, "d", workerResultPath="a.md"),
    ]
    found = {problem.place.split()[0] for problem in refusal(imported, rows).problems}
    missing = ["promptPath", "workerResultPath", "modelExecutionValue", "role", *REFS]
    others = ["[1].promptPath", "[3].workerResultPath", "[3].modelExecutionValue", "[4].workerResultPath"]
    assert found == {*(f"[0].{name}" for name in missing), *others}
    assert "several lists" in str(refusal(imported, {"jobs": rows, "more": []}))


def test_a_work_order_runs_and_its_ignored_fields_reach_the_receipt(standing_fleet, tmp_path, agents):
    empty = {"slots": [{"slotId": "check", "reason": "Nobody checks."}]}
    standing_fleet.model.rules({"stage": "plan", "text": json.dumps(empty)})
    config, path = standing_fleet.config(agent_dirs=agents), save(tmp_path / "order.json", work_order())
    shown = standing_fleet.cli("validate", path, config=config).stdout.splitlines()
    assert [line.split()[:2] for line in shown[-2:]] == [["1", "draft"], ["2", "check"]]
    receipt = json.loads(standing_fleet.cli("run", path, "--json", config=config).stdout)
    assert (receipt["status"], receipt["labels"]) == ("passed", {"workOrderId": "wo-1"})
    assert any("redacted, roleSlots[].colour, edges[].weight" in notice for notice in receipt["notices"])


def test_no_row_is_completed_without_its_file(fleet, tmp_path):
    models = {"fast": {"model_id": "m-1"}}
    fleet.start_worker(models=models)
    config = fleet.config(models=models)
    second = row(tmp_path, "b", schemaVersion="2.0", **dict.fromkeys(REFS, "ref b"))
    rows = [row(tmp_path, "a", f"**Worker Result Path:** {tmp_path}/out/a.md"), second]
    path = save(tmp_path / "jobs.json", {"jobs": rows})
    assert "cannot write the results" in fleet.cli("submit", path, config=config).stderr

    fleet.model.rules({"packet": "ref-b", "nth": [1], "error": "refusal"})
    failed = json.loads(fleet.cli("run", path, "--json", config=config).stdout)
    assert (failed["status"], failed["labels"]["ref-b.dutyId"]) == ("failed", "ref b")
    assert (tmp_path / "out/a.md").read_text() == failed["packets"][0]["handoff"]

    (tmp_path / "out/b.md").mkdir()
    blocked = fleet.cli("resume", failed["runId"], "--json", config=config)
    statuses = [packet["status"] for packet in json.loads(blocked.stdout)["packets"]]
    assert (blocked.returncode, statuses) == (5, ["completed", "failed"])

    (tmp_path / "out/b.md").rmdir()
    assert fleet.cli("wait", failed["runId"], config=config).returncode == 0
    assert "Work on ref-b" in (tmp_path / "out/b.md").read_text()
