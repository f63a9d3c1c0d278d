"""Each job in examples/ runs on the example model, whose server is the imitation."""

import json
import shutil
from dataclasses import replace

import pytest

from tests.acceptance.newcomer import ANSWER, sound_model
from tests.support.fleet import ROOT
from tests.support.vendor_mock import REASONING, VISIBLE, Step


@pytest.fixture
def run_example(newcomer):
    examples = shutil.copytree(ROOT / "examples", newcomer.project / "examples")
    before, after = (examples / "local.toml").read_text().split("http://127.0.0.1:11434")
    (examples / "local.toml").write_text(before + newcomer.mock.url + after)

    def run(name, exit_code=0):
        arguments = ["run", f"examples/{name}", "--config", "examples/local.toml", "--json"]
        return json.loads(newcomer.call("okstra-workers", *arguments, exit_code=exit_code).stdout)

    return run


@pytest.mark.parametrize("name", sorted(path.name for path in (ROOT / "examples").glob("*.yaml")))
def test_an_example_job_passes(name, run_example, newcomer):
    def citing_nothing(body):  # this model has no tools, so it has read no file
        step = sound_model(body)
        return replace(step, text=step.text.replace(ANSWER, "Errors are swallowed."))

    newcomer.mock.script = citing_nothing
    receipt = run_example(name)

    assert (receipt["status"], receipt["output"]) == ("passed", "Errors are swallowed.")
    assert receipt["usage"]["outputTokens"] == len(newcomer.mock.model_requests) * (VISIBLE + REASONING)


def test_the_example_model_does_not_pass_off_half_a_reply(run_example, newcomer):
    newcomer.mock.script = [Step(text="Half a", stop="max_tokens")]

    receipt = run_example("review.yaml", exit_code=5)

    assert [attempt["errorClass"] for attempt in receipt["attempts"]] == ["max_tokens"]
