import json
import shutil
import subprocess

import pytest

from tests.support.api import Api
from tests.support.fleet import BARE, COMMAND, PATIENCE, Fleet, packets
from tests.support.repositories import commit, git, lines, write


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    fleet = Fleet(tmp_path_factory.mktemp("apply"))
    try:
        fleet.start_worker()
        yield fleet
    finally:
        fleet.close()
    fleet.check_logs()


def finished_run(fleet, project, *rules):
    fleet.model.rules({"stage": "packet", "shell": "echo $OKSTRA_CALL_MODE > new; echo fixed > a"}, *rules)
    return fleet.run("fix", workspace={"path": str(project)}, access="write", reviewPlan=False)


def test_a_passed_run_gives_a_branch_and_changes_its_workspace_once(fleet, tmp_path):
    commit(tmp_path, {"a": "broken\n"})
    receipt = finished_run(fleet, tmp_path)
    assert receipt.status == "passed", receipt.failure

    done = fleet.cli("apply", receipt.run_id, "--branch", "fix")
    assert done.returncode == 0, done.stderr
    assert f"{tmp_path} (the run's workspace)" in done.stderr
    assert (git(tmp_path, "show", "fix:a"), (tmp_path / "a").read_text()) == ("fixed", "broken\n")
    assert receipt.run_id in git(tmp_path, "log", "-1", "fix")

    assert fleet.cli("apply", receipt.run_id).returncode == 0
    assert (tmp_path / "a").read_text() == "fixed\n"
    again = fleet.cli("apply", receipt.run_id)
    assert (again.returncode, "already applied" in again.stderr) == (2, True)


def test_a_failed_run_needs_force_and_may_go_elsewhere(fleet, tmp_path):
    project = write(tmp_path / "project", {"a": "broken\n"})
    receipt = finished_run(fleet, project, {"stage": "verify", "fail": ["synthesis"]})
    copy = shutil.copytree(project, tmp_path / "copy")

    refused = fleet.cli("apply", receipt.run_id, "--to", copy)
    assert (refused.returncode, "--force" in refused.stderr) == (2, True)
    assert fleet.cli("apply", receipt.run_id, "--to", copy, "--force").returncode == 0
    assert [(folder / "a").read_text() for folder in (project, copy)] == ["broken\n", "fixed\n"]


def test_an_item_of_an_uploaded_folder_is_merged_into_that_folder_through_the_api(fleet, tmp_path):
    project = write(tmp_path / "project", {"a": lines()})
    commit(tmp_path / "unrelated", {"a": lines()})
    job = {"task": "Fix {{n}}.", "workspace": str(project), "access": "write", "reviewPlan": False, **BARE}
    job |= {"packets": packets("fix"), "forEach": {"items": [{"n": "1"}]}}
    write(tmp_path, {"job.json": json.dumps(job)})
    fleet.model.rules({"stage": "packet", "shell": "sed 's/line 10/run/' a > b; mv b a"})

    with Api(fleet) as api:

        def cli(*words):
            env = fleet.environment(OKSTRA_WORKERS_URL=api.url, OKSTRA_WORKERS_TOKEN=api.token("acme"))
            options = {"env": env, "cwd": tmp_path / "unrelated", "timeout": PATIENCE}
            done = subprocess.run([*COMMAND, *words], capture_output=True, check=False, **options)
            assert done.returncode == 0, done.stderr
            return done.stdout

        item = json.loads(cli("run", tmp_path / "job.json", "--json"))["packets"][0]["runId"]
        write(project, {"a": lines(l8="mine")})
        cli("apply", item)
        assert list(api.http("acme").get(f"/v1/runs/{item}/snapshot").json()["blobIds"]) == ["a"]
    assert (project / "a").read_text() == lines(l8="mine", l10="run")
    assert git(tmp_path / "unrelated", "status", "--short") == ""
