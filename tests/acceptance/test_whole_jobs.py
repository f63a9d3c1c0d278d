"""The real claude and codex binaries run whole jobs, from the command line, against the imitation."""

import json

import jsonschema
import pytest

from tests.acceptance.newcomer import ANSWER, FAULTY_LINE, PLAN, sound_model, stage_of, verdict
from tests.support.fleet import toml
from tests.support.vendor_clis import (
    CLIS,
    READ_TOOLS,
    install_logged_in,
    model_config,
    prompt_in,
    structured_step,
    tools_offered,
)
from tests.support.vendor_mock import CACHE_READ, FRESH, REASONING, VISIBLE, Step

DEFAULTS = {
    "claude": {"vendor": "Anthropic", "worker": "sonnet", "lead": "opus"},
    "codex": {"vendor": "OpenAI", "worker": "gpt-6.2-sol", "lead": "gpt-6.3-astra"},
}


def bodies(mock):
    return [request["body"] for request in mock.model_requests]


def effort_in(body):
    return (body.get("output_config") or body["reasoning"])["effort"]


def objects_in(schema):
    if isinstance(schema, dict):
        yield from [schema] if schema.get("type") == "object" else []
        schema = list(schema.values())
    for inner in schema if isinstance(schema, list) else []:
        yield from objects_in(inner)


def check_strict(body, reply):
    sent = body["text"]["format"]
    assert sent["strict"]
    for each in objects_in(sent["schema"]):
        assert (each["required"], each["additionalProperties"]) == (list(each["properties"]), False)
    jsonschema.validate(reply, sent["schema"])


@pytest.mark.parametrize("cli", CLIS)
def test_the_main_job_needs_only_a_logged_in_cli(cli, newcomer, tmp_path):
    mock, progress, said_before_calls = newcomer.mock, tmp_path / "stderr", []
    absent = dict.fromkeys(["needs", "expectedOutput", "inputs", "access", "writePaths", "agent", "required"])
    strict_plan = {"packets": [PLAN["packets"][0] | absent]}
    strict_plan |= dict.fromkeys(["criteria", "synthesisBrief", "clarifications"])

    def model(body):
        said_before_calls.append(progress.read_text())
        if (cli, stage_of(body)) == ("codex", "plan"):
            return structured_step(body, strict_plan)
        return sound_model(body)

    mock.script = model
    install_logged_in(cli, newcomer.home, mock)
    command = ["okstra-workers", "run", "--task", "Review the error handling", "--workspace", "."]

    with progress.open("w") as stderr:
        done = newcomer.call(*command, "--out", tmp_path / "out", stderr=stderr)

    assert done.stdout.strip() == ANSWER
    assert [path.name for path in newcomer.project.iterdir()] == ["app.py"]
    for announced in [f"get the task and the files of {newcomer.project}", *DEFAULTS[cli].values()]:
        assert announced in said_before_calls[0]

    plan, before_reading, after_reading, _, judging = calls = bodies(mock)
    reading = READ_TOOLS[cli]
    structured = [*reading, "StructuredOutput"] if cli == "claude" else reading
    assert [(stage_of(body), tools_offered(body)) for body in calls] == [
        ("plan", structured),
        ("errors", reading),
        ("errors", reading),
        ("synthesis", []),
        ("verdict", structured),
    ]
    assert FAULTY_LINE not in json.dumps(before_reading)
    assert FAULTY_LINE in json.dumps(after_reading)
    if cli == "codex":
        check_strict(plan, strict_plan)
        check_strict(judging, verdict(judging))
    for body in calls:
        assert DEFAULTS[cli]["worker" if stage_of(body) == "errors" else "lead"] in body["model"]

    receipt = json.loads((tmp_path / "out/receipt.json").read_text())
    assert (receipt["status"], receipt["usage"]["complete"]) == ("passed", True)
    counts = [
        (each["stage"], *(each["usage"][f"{kind}Tokens"] for kind in ("input", "cachedInput", "output")))
        for each in receipt["attempts"]
    ]
    assert counts == [
        (stage, requests * FRESH, requests * CACHE_READ, requests * (VISIBLE + REASONING))
        for stage, requests in [("plan", 1), ("packet", 2), ("synthesis", 1), ("verify", 1)]
    ]
    assert receipt["usage"]["inputTokens"] == len(calls) * FRESH


def test_a_job_climbs_both_ladders_across_two_vendors(newcomer):
    """`broken` is refused twice, and `weak` is named in two verdicts. Each then goes to the lead."""
    mock = newcomer.mock

    def model(body):
        stage, by_lead = stage_of(body), effort_in(body) == "high"
        if stage == "verdict":
            failed = [] if "weak, by the lead" in prompt_in(body) else ["weak"]
            return structured_step(body, verdict(body, failed))
        if stage == "broken" and not by_lead:
            return Step(text="I could not.\nLIMITATIONS: all\nSTATUS: FAILED")
        author = "the lead" if by_lead else "the worker"
        return Step(text=f"{stage}, by {author}\nLIMITATIONS: none\nSTATUS: COMPLETED")

    mock.script = model
    models = {
        "fast": model_config("codex", mock, effort="low"),
        "strong": model_config("claude", mock, model_id="opus", effort="high"),
        "judge": model_config("codex", mock, model_id="gpt-6.3-astra", effort="medium"),
    }
    roles = {"worker": "fast", "lead": "strong", "verifier": "judge"}
    (newcomer.project / "okstra.toml").write_text(f"roles = {toml(roles)}\nmodels = {toml(models)}\n")
    packets = [
        {"packetId": "broken", "objective": "Try."},
        {"packetId": "weak", "objective": "Try.", "needs": ["broken"]},
    ]
    (newcomer.project / "job.json").write_text(json.dumps({"task": "Climb.", "packets": packets}))

    done = newcomer.call("okstra-workers", "run", "job.json", "--config", "okstra.toml", "--json")

    receipt = json.loads(done.stdout)
    attempts = receipt["attempts"]
    assert [(a["packetId"] or a["stage"], a["mode"], a["round"], a["model"]) for a in attempts] == [
        ("broken", "first", 1, "fast"),
        ("broken", "repair", 1, "fast"),
        ("broken", "escalation", 1, "strong"),
        ("weak", "first", 1, "fast"),
        ("synthesis", "first", 1, "strong"),
        ("verify", "first", 1, "judge"),
        ("synthesis", "corrective", 2, "strong"),
        ("verify", "first", 2, "judge"),
        ("weak", "escalation", 3, "strong"),
        ("synthesis", "corrective", 3, "strong"),
        ("verify", "first", 3, "judge"),
    ]
    assert [each["status"] for each in receipt["verdicts"]] == ["failed", "failed", "passed"]
    for attempt, body in zip(attempts, bodies(mock), strict=True):
        configured = models[attempt["model"]]
        assert configured["model_id"] in body["model"]
        assert attempt["modelId"] == body["model"]
        assert attempt["effort"] == effort_in(body) == configured["effort"]
        assert tools_offered(body) == []
    assert "weak cites the wrong line." in prompt_in(bodies(mock)[8])
