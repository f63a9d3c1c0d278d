"""Templates, chains, batches, reuse and estimates, on one fleet."""

import csv
import json

import pytest

from okstra_workers.cli.commands.start import JobOptions
from okstra_workers.cli.options import DeliveryOptions
from okstra_workers.config.settings import Settings
from okstra_workers.jobs.reading import load_job, parse_job
from okstra_workers.jobs.templates import NAMES, template_path
from okstra_workers.model.errors import InvalidInput
from okstra_workers.model.pins import Caller
from okstra_workers.service.direct import DirectOperations
from okstra_workers.service.importing import Importer
from okstra_workers.views.ending import ending
from okstra_workers.views.run import RunView
from tests.support import records
from tests.support.fleet import BARE, PATIENCE, Fleet, packets
from tests.support.ports import free_port


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    fleet = Fleet(tmp_path_factory.mktemp("fleet"))
    try:
        fleet.start_worker()
        (fleet.folder / "project").mkdir()
        (fleet.folder / "project/app.py").write_text("x = 1\n")
        yield fleet
        fleet.check_logs()
    finally:
        fleet.close()


@pytest.fixture(scope="module")
def earlier(fleet):
    fleet.model.rules({"packet": "a", "text": '{"port": 8123}'})
    packet = {"packetId": "a", "objective": "Look."}
    return fleet.run(packet, task="Find the port.", outputSchema={"type": "object"}, **BARE).run_id


def example_of(schema):
    if "enum" in schema:
        return schema["enum"][0]
    if schema["type"] == "object":
        return {name: example_of(schema["properties"][name]) for name in schema["required"]}
    return [example_of(schema["items"])] * 2 if schema["type"] == "array" else "Text."


def script_for(fleet, name):
    schema = load_job(template_path(name)).output_schema
    typed = [{"stage": "synthesis", "text": json.dumps(example_of(schema))}] if schema else []
    fleet.model.rules(*typed, {"packet": "change", "shell": "echo 'x = 2' > app.py"})


def prompts_of(fleet, receipt):
    run = fleet.client.run(receipt.run_id)
    return [run.attempt_log(attempt.attempt_id).prompt for attempt in receipt.attempts]


@pytest.mark.parametrize("name", NAMES)
def test_each_template_runs_with_its_instructions_the_task_and_the_earlier_run(fleet, earlier, name):
    script_for(fleet, name)
    options = JobOptions(
        task="Mind the gap.", template=name, inputs_from=[earlier], workspace=fleet.folder / "project"
    )
    job = options.job(Importer(Settings), DeliveryOptions())
    receipt = fleet.client.submit(job).wait(PATIENCE)
    assert receipt.status == "passed", receipt.failure
    prompts = prompts_of(fleet, receipt)
    assert job.packets[0].objective[:30] in prompts[0] or job.packets[1].objective[:30] in prompts[0]
    for prompt in prompts:
        assert all(text in prompt for text in ["Mind the gap.", "Find the port.", "8123", "unverified"])
    if name == "implementation":
        assert "+x = 2" in receipt.patch
    elif name != "recap":
        assert {"facts", "inferences", "unknowns"} <= receipt.data.keys()


def test_cross_check_asks_each_model_and_says_when_there_is_one(fleet):
    script_for(fleet, "cross-check")
    command = ["run", "--template", "cross-check", "--task", "Is it so?", "--json"]
    calls = json.loads(fleet.cli(*command).stdout)["attempts"]
    asked = {call["packetId"]: call["model"] for call in calls if call["stage"] == "packet"}
    assert asked == {"fast": "fast", "strong": "strong"}
    alone = fleet.cli(*command, "--model", "fast")
    assert (alone.returncode, "only one model, fast" in alone.stderr) == (0, True)


def test_a_template_is_listed_and_printed_as_it_is(fleet):
    assert [line.split()[0] for line in fleet.cli("templates").stdout.splitlines()] == list(NAMES)
    assert fleet.cli("templates", "review").stdout == template_path("review").read_text()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (JobOptions(template="reveiw"), "did you mean 'review'"),
        (JobOptions(template="review"), "nothing to work on"),
        (JobOptions(template="recap"), "needs the runs"),
        (JobOptions(template="review", models=["fast"]), "--model goes with"),
    ],
)
def test_wrong_template_flags_are_refused(options, cause):
    with pytest.raises(InvalidInput, match=cause):
        options.job(Importer(Settings), DeliveryOptions())


def test_an_earlier_run_must_be_ones_own_and_have_an_output(fleet, earlier):
    fleet.model.rules({"wait": "never"})
    going = fleet.submit("a", **BARE)
    with pytest.raises(InvalidInput, match=r"(?s)inputsFrom\[0\].*has not ended.*inputsFrom\[1\].*gone"):
        fleet.submit(inputsFrom=[going.run_id, "gone"])
    going.cancel()
    going.wait(PATIENCE)
    with pytest.raises(InvalidInput, match="cancelled with no output"):
        fleet.submit(inputsFrom=[going.run_id])
    operations = DirectOperations(fleet.url)
    with pytest.raises(InvalidInput, match=r"inputsFrom\[0\]: There is no run"):
        operations.as_caller(Caller(tenant="other")).submit(parse_job({"task": "t", "inputsFrom": earlier}))
    operations.close()


def test_an_output_too_large_for_a_prompt_is_refused_or_given_as_a_file(fleet):
    fleet.model.rules({"text": "word " * 30_000 + "THE-END"})
    large = fleet.run("a", **BARE).run_id
    with pytest.raises(InvalidInput, match="give every packet read access"):
        fleet.submit("b", inputsFrom=[large], **BARE)
    seen = fleet.folder / "seen"
    fleet.model.rules({"shell": f"cat .okstra-attachments/run-{large}.md > {seen}"})
    assert fleet.run("b", inputsFrom=[large], access="read", **BARE).status == "unverified"
    assert seen.read_text().endswith("THE-END\n")


def test_a_batch_with_a_bad_item_is_shown_saved_and_reused(fleet):
    fleet.model.rules({"holds": "Visit Bergen", "error": "refusal", "message": "Too wet."})
    (fleet.folder / "towns.csv").write_text("Towns;\n\ntown;zip\nOslo;0150\nBergen;5003\n")
    job = {"task": "Visit {{town}}", "packets": packets("go"), "forEach": {"file": "towns.csv"}, **BARE}
    (fleet.folder / "batch.json").write_text(json.dumps(job))
    done = fleet.cli("run", "batch.json", "--out", "out")
    run_id = json.loads((fleet.folder / "out/receipt.json").read_text())["runId"]
    assert "2 items: 1 completed, 1 failed." in done.stderr
    assert f"logs {run_id}.2" in done.stderr
    good, bad = csv.DictReader((fleet.folder / "out/items.csv").read_text().splitlines())
    assert (good["zip"], bad["_status"], "Too wet." in bad["_error"]) == ("0150", "failed", True)
    assert "Work on go" in (fleet.folder / "out" / good["_result"]).read_text()
    assert "Failed items:\n  - Bergen: " in fleet.cli("status", run_id).stdout
    assert f"=== item Oslo (run {run_id}.1): go" in fleet.cli("logs", run_id).stdout
    assert "2 skipped" in fleet.cli("apply", run_id).stderr

    fleet.model.rules()
    again = fleet.cli("run", "batch.json", "--reuse", run_id)
    assert (again.returncode, "at no cost: 1 item." in again.stderr) == (0, True)


def test_the_client_reads_the_item_file_of_a_job_made_in_python(fleet):
    fleet.model.rules()
    (fleet.folder / "one.jsonl").write_text('{"n": 1.10}\n')
    receipt = fleet.run("a", task="Do {{n}}", forEach={"file": fleet.folder / "one.jsonl"}, **BARE)
    assert [packet.item for packet in receipt.packets] == [{"n": "1.10"}]


def test_the_ending_names_the_packets_that_were_taken_over(fleet):
    fleet.model.rules()
    first = fleet.run("a", **BARE).run_id
    assert f"Taken over from {first}, at no cost: a." in ending(
        RunView(fleet.run("a", "b<a", reuse=first, **BARE))
    )


def test_the_ending_of_a_large_batch_is_short_and_shows_what_went_wrong():
    items = [
        records.packet(
            f"f{n}", item={"path": f"f{n}"}, run_id=f"r1.{n}", status="failed" if n == 1500 else "completed"
        )
        for n in range(2000)
    ]
    calls = [records.attempt(run_id=f"r1.{n}", mode="escalation" if n == 7 else "first") for n in range(2000)]
    text = ending(RunView(records.receipt(packets=items, attempts=calls)))
    assert "2,000 items: 1,999 completed, 1 failed; 1 escalated." in text
    assert [line.split()[0] for line in text.splitlines()[2:4]] == ["f1500", "f7"]
    assert len(text.splitlines()) < 25


def test_validate_estimates_a_batch_with_a_team_with_and_without_the_server(fleet, earlier):
    (fleet.folder / "agents").mkdir()
    for name, more in [("one", ""), ("two", "model: strong"), ("crew", "members: one, two")]:
        (fleet.folder / f"agents/{name}.md").write_text(f"---\nname: {name}\n{more}\n---\nWork.")
    team = {"packetId": "p", "objective": "Read {{path}}", "agent": "crew"}
    job = json.dumps({"task": "t", "workspace": "agents", "forEach": {"glob": "*.md"}, "packets": [team]})
    fleet.model.rules()
    fleet.run("a")
    done = fleet.cli("validate", "-", "--json", input=job, config=fleet.config(agent_dirs=["agents"]))
    found = json.loads(done.stdout)["estimate"]
    assert (found["items"], found["calls"]) == (3, {"least": 18, "most": 48})
    assert 0.1 < found["usd"]["least"] <= 0.18 < found["usd"]["most"]

    away = fleet.config(agent_dirs=["agents"], redis_url=f"redis://127.0.0.1:{free_port()}/0")
    text = fleet.cli("validate", "-", input=job, config=away).stdout
    assert all(part in text for part in ["3 items", "team crew: one -> two", "18 to 48", "could not be read"])
