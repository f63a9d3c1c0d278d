"""What the action's script makes of its inputs and its event, short of a run."""

import json
import os

import pytest

from scripts import action

FORK = {"pull_request": {"head": {"repo": {"full_name": "stranger/repo"}}}}


@pytest.fixture
def start(tmp_path, monkeypatch, capsys):
    def exit_and_log(event_name, event, **inputs):
        (tmp_path / "event").write_text(json.dumps(event))
        variables = {f"INPUT_{name.upper()}": value for name, value in inputs.items()}
        variables |= dict.fromkeys(["HOME", "RUNNER_TEMP", "GITHUB_WORKSPACE"], str(tmp_path))
        variables |= {"GITHUB_EVENT_NAME": event_name, "GITHUB_EVENT_PATH": str(tmp_path / "event")}
        variables |= {"GITHUB_SERVER_URL": "http://127.0.0.1:1", "GITHUB_REPOSITORY": "acme/repo"}
        monkeypatch.setattr(os, "environ", variables | {"GITHUB_OUTPUT": str(tmp_path / "output")})
        monkeypatch.setattr("sys.argv", ["action.py", "run"])
        return action.main(), capsys.readouterr().out

    return exit_and_log


@pytest.mark.parametrize(
    ("inputs", "fault"),
    [
        ({"mode": "fix"}, "mode must be review or pull-request"),
        ({"mode": "review"}, "There is no pull request to review"),
        ({"api_key": ""}, "There is no model"),
        ({"config": "okstra.toml"}, "Both api-key and config"),
        ({"runtime": "other"}, "runtime must be one of"),
        ({"token": ""}, "token is empty"),
        ({"task": ""}, "There is nothing to do"),
        ({"job": "job.yaml", "template": "review"}, "Both job and template"),
        ({"job": "absent.yaml"}, "absent.yaml"),
        ({"job": "outside.yaml"}, "must be a folder of this repository"),
        ({"job": "batch.yaml"}, "runs one new job"),
        ({"template": "reveiw"}, "did you mean 'review'"),
        ({"budget_usd": "$5"}, "budget.usd: must be a plain number"),
    ],
)
def test_a_wrong_input_is_named(start, tmp_path, inputs, fault):
    (tmp_path / ".git").mkdir()
    for name, text in {"job": "", "outside": "workspace: ..", "batch": "forEach: {glob: '*'}"}.items():
        (tmp_path / f"{name}.yaml").write_text(text)
    sound = {"task": "Count", "api_key": "dummy-key", "runtime": "claude", "token": "dummy-token"}
    code, log = start("push", {}, **sound | inputs)
    assert code == 2 and fault in log and log.startswith("::error::") and log.count("\n") == 1
    assert (tmp_path / "output").read_text() == "status=refused\n"


@pytest.mark.parametrize("event_name", ["pull_request", "pull_request_target"])
@pytest.mark.parametrize("event", [FORK, {"pull_request": {"head": {"repo": None}}}])
@pytest.mark.parametrize("mode", ["", "pull-request"])
def test_a_fork_is_skipped(start, event_name, event, mode):
    code, log = start(event_name, event, mode=mode)
    assert code == 0 and log.startswith("::notice::The pull request is from a fork")


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("a <!-- b --> c", "a  c"),
        ("a\r\n\r\n<!-- b\r\n\r\nc -->d", "a\n\nd"),
        ("> <!-- b\n> c -->\n\nd", "> \n\nd"),
        ("a\n\n<!-- never closed", "a"),
        ("<div>a<!-- b <!-- c --></div>", "<div>a</div>"),
        ("a <!-\u200b- b --> c\U000e0041\0\ud800", "a  c"),
        ("`<!--` a <!-- b --> `-->`", "`<!--` a  `-->`"),
        ("```\n<!-- a -->\n```", "```\n<!-- a -->\n```"),
    ],
)
def test_an_issue_is_taken_as_its_labeller_saw_it(written, shown):
    assert action.as_shown(written) == shown
