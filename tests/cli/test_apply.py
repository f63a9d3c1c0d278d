import shutil

import pytest

from tests.support.fleet import Fleet
from tests.workspace.helpers import commit, git, write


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
