from pathlib import Path

import pytest

from okstra_workers.model.errors import InvalidInput
from okstra_workers.model.receipt import WorkspaceRecord
from okstra_workers.workspace.destination import choose_folder
from tests.support.repositories import commit, git

URL = "https://me:hunter2@git.example.invalid/Team/service.git"


@pytest.fixture
def head(project):
    return commit(project, {"a": "top", "one/a": "1", "one/same": "", "two/a": "2", "two/same": ""})


@pytest.fixture
def unrelated(tmp_path):
    commit(tmp_path / "unrelated", {"a": "other"})
    return tmp_path / "unrelated"


@pytest.fixture
def chosen(monkeypatch):
    def choose(cwd, to=None, blob_ids=(), **workspace):
        monkeypatch.chdir(cwd)
        try:
            return choose_folder(WorkspaceRecord(digest="", **workspace), to, lambda: dict(blob_ids))[0]
        except InvalidInput as error:
            refusal = str(error)
        assert "--to" in refusal
        assert "hunter2" not in refusal
        return None

    return choose


def test_a_run_on_a_url_goes_to_the_top_of_a_clone_and_nowhere_else(
    chosen, project, head, unrelated, tmp_path
):
    run = {"repo": URL, "commit": head}
    commit(project / "nested", {"f": ""})
    for place in (project, project / "one", project / "nested"):
        assert chosen(place, **run) == project
    git(unrelated, "remote", "add", "origin", "https://git.example.invalid/team/other")
    git(unrelated, "remote", "add", "library", URL)
    git(unrelated, "fetch", project)
    git(unrelated, "merge", "-s", "ours", "--allow-unrelated-histories", "FETCH_HEAD")
    assert [chosen(place, **run) for place in (unrelated, tmp_path)] == [None, None]
    assert chosen(tmp_path, to=unrelated, **run) == unrelated


@pytest.mark.parametrize(
    "origin", ["git@git.example.invalid:team/service", "ssh://git@git.example.invalid:22/team/service.git/"]
)
def test_a_clone_that_lacks_the_commit_is_known_by_its_origin(chosen, project, head, origin):
    git(project, "remote", "add", "origin", origin)
    assert chosen(project / "one", repo=URL, commit="1" * 40) == project
    assert chosen(project, repo=URL.replace("service", "service2"), commit="1" * 40) is None


def test_a_run_on_a_path_goes_there_unless_one_stands_in_its_clone(
    chosen, project, head, unrelated, tmp_path
):
    run = {"repo": str(project), "commit": head}
    git(tmp_path, "clone", project, "clone")
    git(project, "worktree", "add", tmp_path / "linked")
    for name in ("clone", "linked"):
        assert chosen(tmp_path / name / "one", **run) == tmp_path / name
    git(tmp_path / "clone", "remote", "set-url", "origin", URL)
    assert [chosen(place, **run) for place in (unrelated, tmp_path / "clone")] == [project, project]


@pytest.mark.parametrize("path", [None, "gone", "unrelated"])
def test_a_folder_that_is_not_at_its_path_is_found_by_its_files(chosen, project, head, unrelated, path):
    run = {"commit": head, "path": path and str(project.parent / path)}

    def ids(folder, *names):
        return {name: git(project, "rev-parse", f"HEAD:{folder}{name}") for name in names}

    assert chosen(project / "one", blob_ids=ids("two/", "a", "same"), **run) == project / "two"
    assert chosen(project / "one", blob_ids=ids("", "a", "two/a"), **run) == project
    assert chosen(unrelated, blob_ids=ids("", "a"), **run) is None
    for unclear in ({}, ids("two/", "same"), ids("", "a") | {"b": "1", "c": "2"}):
        assert chosen(project, blob_ids=unclear, **run) is None


def test_an_upload_with_no_commit_needs_to_and_that_must_name_a_top(chosen, project, head):
    assert chosen(project) is None
    for wrong in ("missing", "a", ".git", "one"):
        assert chosen(project, to=Path(wrong), repo=URL, commit=head) is None
    assert chosen(project, to=Path("one"), commit=head) == project / "one"
