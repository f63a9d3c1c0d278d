"""Each job in examples/ runs on the example model, whose server is the imitation."""

import json
import shutil
from dataclasses import replace

import pytest

from tests.acceptance.newcomer import ANSWER, sound_model
from tests.support.fleet import ROOT, toml
from tests.support.vendor_clis import model_config, tools_offered
from tests.support.vendor_mock import REASONING, VISIBLE, Step


@pytest.fixture
def run_example(newcomer):
    examples = shutil.copytree(ROOT / "examples", newcomer.project / "examples")
    before, after = (examples / "local.toml").read_text().split("http://127.0.0.1:11434")
    (examples / "local.toml").write_text(before + newcomer.mock.url + after)

    def call(name, exit_code=0):
        arguments = ["run", f"examples/{name}", "--config", "examples/local.toml", "--json"]
        return newcomer.call("okstra-workers", *arguments, exit_code=exit_code)

    return call


def add_worker_with_tools(newcomer):
    with (newcomer.project / "examples/local.toml").open("a") as config:
        config.write('[roles]\nworker = "reader"\nlead = "local"\n')
        config.write(f"[models]\nreader = {toml(model_config('claude', newcomer.mock))}\n")


@pytest.mark.parametrize("name", sorted(path.name for path in (ROOT / "examples").glob("*.yaml")))
def test_an_example_job_passes(name, run_example, newcomer):
    def citing_nothing(body):  # the imitation reads no file here
        step = sound_model(body)
        return replace(step, text=step.text.replace(ANSWER, "Errors are swallowed."))

    newcomer.mock.script = citing_nothing
    if "\nworkspace:" in (ROOT / "examples" / name).read_text():
        add_worker_with_tools(newcomer)
    receipt = json.loads(run_example(name).stdout)

    assert (receipt["status"], receipt["output"]) == ("passed", "Errors are swallowed.")
    assert receipt["usage"]["outputTokens"] == len(newcomer.mock.model_requests) * (VISIBLE + REASONING)
    local = [request["body"] for request in newcomer.mock.model_requests if request["api"] == "chat"]
    assert local and all("You have no tools" in str(body) and not tools_offered(body) for body in local)


def test_a_worker_without_tools_is_refused_a_workspace(run_example, newcomer):
    refusal = run_example("review.yaml", exit_code=2)

    assert "cannot see a workspace" in " ".join((refusal.stdout + refusal.stderr).split())
    assert newcomer.mock.model_requests == []


def test_the_example_model_does_not_pass_off_half_a_reply(run_example, newcomer):
    newcomer.mock.script = [Step(text="Half a", stop="max_tokens")]

    receipt = json.loads(run_example("decision.yaml", exit_code=5).stdout)

    assert {attempt["errorClass"] for attempt in receipt["attempts"]} - {"cancelled"} == {"max_tokens"}
