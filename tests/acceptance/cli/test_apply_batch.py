import pytest

from tests.support.fleet import BARE, PATIENCE, Fleet, packets
from tests.support.repositories import commit, git, write


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    fleet = Fleet(tmp_path_factory.mktemp("apply"))
    try:
        fleet.start_worker()
        yield fleet
    finally:
        fleet.close()
    fleet.check_logs()


def batch_of(fleet, workspace, items):
    fleet.model.rules(
        {"stage": "packet", "holds": "Write bad.", "error": "invalid_request"},
        {"stage": "packet", "holds": "Write nothing."},
        *(
            {"stage": "packet", "holds": f"Write {name}.", "shell": f"echo new > {name}"}
            for name in ("one", "two")
        ),
    )
    job = {"task": "Write {{file}}.", "workspace": workspace, "access": "write", "reviewPlan": False, **BARE}
    return (
        fleet.submitter()
        .submit({**job, "packets": packets("fix"), "forEach": {"items": items}})
        .wait(PATIENCE)
        .run_id
    )


def outcomes(done):
    return [line.split(maxsplit=1)[1].partition(":")[0] for line in done.stdout.splitlines()]


def test_each_item_goes_to_its_own_clone_and_never_twice(fleet, tmp_path):
    clones = write(tmp_path / "clones", {})
    for name in "abc":
        commit(tmp_path / name, {"readme": name})
    for name in "ac":
        git(clones, "clone", tmp_path / name, f"my-{name}")
    work = [("a", "one"), ("b", "one"), ("a", "two"), ("c", "nothing"), ("c", "bad")]
    items = [{"name": name, "file": file} for name, file in work]
    batch = batch_of(fleet, {"repo": f"{tmp_path}/{{{{name}}}}"}, items)

    done = fleet.cli("apply", batch, "--to", clones, "--branch", "fix")

    assert outcomes(done) == ["applied", "failed", "applied", "skipped", "skipped"], done.stderr
    assert (done.returncode, "No clone of" in done.stdout) == (2, True)
    git(clones, "clone", tmp_path / "b")
    again = fleet.cli("apply", batch, "--branch", "fix", cwd=clones)
    assert (again.returncode, outcomes(again)[:3]) == (0, ["already applied", "applied", "already applied"])
    assert git(clones / "my-a", "log", "--format=", "--name-only", "trunk..fix").split() == ["two", "one"]
    assert git(clones / "b", "show", "fix:one") == "new"
    assert git(clones / "my-a", "status", "--short") == ""


def test_the_items_of_a_folder_go_to_that_folder(fleet, tmp_path):
    commit(tmp_path, {"readme": "a"})
    batch = batch_of(fleet, {"path": str(tmp_path)}, [{"file": "one"}, {"file": "two"}])
    write(tmp_path, {"one": "mine\n"})

    assert outcomes(fleet.cli("apply", batch)) == ["failed", "applied"]
    assert outcomes(fleet.cli("apply", batch)) == ["failed", "already applied"]
    assert outcomes(fleet.cli("apply", batch, "--branch", "trunk")) == ["failed", "failed"]
    assert [(tmp_path / name).read_text() for name in ("one", "two")] == ["mine\n", "new\n"]
