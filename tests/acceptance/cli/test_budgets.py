"""Budgets as a user of the command meets them."""

import json
from dataclasses import replace

import pytest

from okstra_workers.config.loading import parse_settings
from okstra_workers.jobs.reading import parse_job
from okstra_workers.model.errors import InvalidInput
from okstra_workers.rules.estimate import Estimate
from okstra_workers.service.estimates import JobEstimate, budget_warnings
from tests.support import own_machine
from tests.support.commands import User, run_id_in
from tests.support.fleet import BARE, SERVER, packets, toml, until
from tests.support.vendor_clis import model_config, read_step
from tests.support.vendor_mock import Step

VARIABLE = "OKSTRA_WORKERS_LIMITS__DEFAULT_BUDGET_USD"
machine = own_machine.machine


@pytest.fixture
def user(tmp_path):
    user = User(tmp_path)
    yield user
    until(lambda: not user.leftovers(), "every process to end")


@pytest.mark.parametrize("cli", ["claude", "codex"])
def test_a_real_cli_that_would_never_end_is_stopped_and_resume_goes_on(machine, cli):
    (machine.home / "bin" / SERVER.name).symlink_to(SERVER)
    notes = machine.home / "project/notes.txt"
    notes.parent.mkdir()
    notes.write_text("Notes.\n")
    machine.configure(f"models.real = {toml(model_config(cli, machine.mock))}")
    job = machine.home / "job.json"
    job.write_text(json.dumps({"task": "Work.", "workspace": "project", "packets": packets("a"), **BARE}))
    machine.mock.script = [replace(read_step(cli, "notes.txt"), fresh=100_000, delay=0.02)]

    stopped = machine.run("run", job, "--budget-usd", 1, "--json")

    receipt = json.loads(stopped.stdout)
    assert (receipt["failure"]["code"], receipt["failure"]["budgetLimit"]) == ("budget_exceeded", "usd")
    assert 1 <= receipt["usage"]["costUsd"] < 3
    assert stopped.stderr.endswith(f"resume {receipt['runId']} --budget-usd N\n")
    machine.mock.script = [Step(text="Done.\nLIMITATIONS: none\nSTATUS: COMPLETED")]
    resumed = json.loads(machine.run("resume", receipt["runId"], "--budget-usd", 9, "--json").stdout)
    assert (resumed["status"], [call["mode"] for call in resumed["attempts"]]) == (
        "unverified",
        ["first"] * 2,
    )


def test_a_batch_says_ahead_that_it_will_not_fit_and_a_plain_resume_finishes_it(user):
    user.config.write_text(
        user.config.read_text() + "price = { input = 0, output = 6_000_000 }\n"
    )  # $30 a call
    assert user.command("run", user.job("a", **BARE)).returncode == 0
    job = user.job(
        "a", task="See {{n}}.", forEach={"items": [{"n": n} for n in "123"]}, maxParallel=1, **BARE
    )
    warning = "estimated at $90.00 or more, above the default budget of $50.00"
    assert warning in user.command("validate", job).stderr

    stopped = user.command("run", job)
    run_id = run_id_in(stopped.stderr)
    assert stopped.stderr.index(warning) < stopped.stderr.index(f"Run {run_id}")
    assert (stopped.returncode, len(user.calls())) == (5, 3)
    assert stopped.stderr.endswith(f"To continue: okstra-workers resume {run_id}\n")
    assert user.json("resume", run_id)["usage"]["costUsd"] == 90

    lifted = user.command("run", job, "--json", **{VARIABLE: "inf"})
    assert (json.loads(lifted.stdout)["status"], "estimated" in lifted.stderr) == ("unverified", False)


@pytest.mark.parametrize(
    ("config", "fields", "usd", "told"),
    [
        ("", {}, 50, None),
        ("", {"budget": {"usd": 5}}, 6, "$6.00 or more, above its budget of $5.00"),
        ("", {"budget": {"usd": 100}}, 60, None),
        ("", {"budget": {"tokens": 100}}, 60, "above the default budget of $50.00"),
        ("limits.max_budget_usd = 9", {}, 10, "above max_budget_usd of $9.00"),
        ("", {"forEach": {"items": [{"n": "1"}], "perItemUsd": 0.01}}, 20, "above forEach.perItemUsd"),
        ("", {}, None, "no history to estimate them from, and the default budget of $50.00 leaves $0.05 for"),
        ("limits.default_budget_usd = inf", {}, None, None),
        ("models.own = {runtime = 'command', command = ['cat']}", {}, None, None),
    ],
)
def test_what_is_said_of_a_batch_of_1000_calls(config, fields, usd, told):
    job = parse_job({"task": "See {{n}}.", "forEach": {"items": [{"n": "1"}]}, **fields})
    expected = JobEstimate(1000, Estimate(1000, 7000, usd, usd and 7 * usd, []), True)
    said = "\n".join(budget_warnings(job, parse_settings(config, None, {}), expected, on_fleet=False))
    assert told in said if told else not said


@pytest.mark.parametrize(
    ("text", "environment"),
    [
        ("limits.default_budget_usd = inf", {}),
        ("limits = {default_budget_usd = 'inf', max_budget_usd = 5}", {}),
        ("limits.default_budget_usd = 5", {VARIABLE: "inf"}),
        ("", {VARIABLE: "Infinity"}),
    ],
)
def test_inf_is_read_and_stays_valid_json(text, environment):
    limits = parse_settings(text, None, environment).limits
    assert limits.default_budget_usd == float("inf")
    assert json.loads(json.dumps(limits.model_dump(), allow_nan=False))["default_budget_usd"] == "inf"


@pytest.mark.parametrize("value", ["0", "-1", "-inf", "nan", "false", "'none'", "'unlimited'"])
def test_other_ways_to_ask_for_no_limit_are_told_the_way(value):
    with pytest.raises(InvalidInput, match=r"default_budget_usd \(line 1\): .*or inf for no limit"):
        parse_settings(f"limits.default_budget_usd = {value}", None, {})


def test_a_submitter_that_names_no_model_is_warned_at_the_fleets_mean(standing_fleet, tmp_path):
    standing_fleet.run("a", **BARE)
    job = {"task": "See {{n}}.", "forEach": {"items": [{"n": "1"}]}, "budget": {"usd": 0.000001}}
    (tmp_path / "job.json").write_text(json.dumps(job))
    bare = standing_fleet.config(roles=None, models=None)
    assert (
        "This batch is estimated at"
        in standing_fleet.cli("submit", tmp_path / "job.json", config=bare).stderr
    )
