"""actionlint, with shellcheck, on the example workflows and on the action's own steps."""

import os
import shutil
import subprocess

import pytest
import yaml

from tests.support.fleet import ROOT

TOOLS = ROOT / ".tools/actionlint/bin"
EXAMPLES = {path.name: path.read_text() for path in (ROOT / "examples/workflows").iterdir()}
ACTION = (ROOT / "action.yml").read_text()


def as_workflow(action):
    """actionlint does not look into a composite action's steps."""
    action = yaml.safe_load(action)
    outputs = {name: output["value"] for name, output in action["outputs"].items()}
    job = {"runs-on": "ubuntu-24.04", "outputs": outputs, "steps": action["runs"]["steps"]}
    inputs = {name: {"type": "string"} for name in action["inputs"]}
    return yaml.safe_dump({"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"action": job}})


@pytest.fixture
def lint(tmp_path):
    def faults(workflow):
        (tmp_path / ".git").mkdir(exist_ok=True)
        (folder := tmp_path / ".github/workflows").mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / "action.yml", tmp_path)
        # Only of a local action does it know the inputs and outputs.
        (folder / "one.yml").write_text(workflow.replace("OWNER/okstra-workers@COMMIT", "./"))
        done = subprocess.run(
            [TOOLS / "actionlint", "-oneline", "-pyflakes=", f"-shellcheck={TOOLS / 'shellcheck'}"],
            cwd=tmp_path,
            env={"PATH": os.defpath},
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == bool(done.stdout), done.stderr
        return done.stdout

    return faults


@pytest.mark.parametrize("name", ["issue.yml", "review.yml", "action.yml"])
def test_it_has_no_fault(lint, name):
    assert lint(EXAMPLES.get(name) or as_workflow(ACTION)) == ""


@pytest.mark.parametrize(
    ("name", "right", "wrong", "fault"),
    [
        ("issue.yml", "budget-usd:", "budget:", 'input "budget" is not defined'),
        ("issue.yml", "npm install", "echo ${{ github.event.issue.title }}; npm i", "potentially untrusted"),
        ("review.yml", "outputs.sarif", "outputs.serif", 'property "serif" is not defined'),
        ("action.yml", "inputs.fail-if", "inputs.fail_if", 'property "fail_if" is not defined'),
        ("action.yml", '"$RUNNER_TEMP/okstra-workers"', "$RUNNER_TEMP/okstra-workers", "SC2086"),
    ],
)
def test_a_fault_would_be_found(lint, name, right, wrong, fault):
    text = EXAMPLES.get(name, ACTION).replace(right, wrong)
    assert fault in lint(text if name in EXAMPLES else as_workflow(text))


def test_no_shell_line_holds_an_expression_and_no_checkout_keeps_the_token():
    steps = yaml.safe_load(ACTION)["runs"]["steps"]
    for text in EXAMPLES.values():
        steps += [step for job in yaml.safe_load(text)["jobs"].values() for step in job["steps"]]
    assert not [step for step in steps if "${{" in step.get("run", "")]
    checkouts = [step for step in steps if step.get("uses", "").startswith("actions/checkout")]
    assert [step["with"]["persist-credentials"] for step in checkouts] == [False, False]
