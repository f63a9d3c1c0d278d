"""A worker downloads a repository once, and still asks it each time."""

import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from okstra_workers.model.errors import WorkspaceUnavailable
from okstra_workers.model.job import Workspace
from okstra_workers.workspace import repository
from tests.support.repositories import commit, contents, git, write


@pytest.fixture
def url(project):
    commit(project, {"large": random.Random(1).randbytes(100_000), "a": "1"})
    return project.as_uri()


def downloaded(fleet):
    files = (path for path in fleet.folder.rglob("mirrors/*/objects/*/*") if path.is_file())
    return {(path.name, path.stat().st_ino, path.stat().st_size) for path in files}


@pytest.mark.parametrize("ref", ["", "trunk", "latest", "{:.8}", "{}"])
def test_only_what_is_new_is_downloaded(fleet, project, url, ref):
    def pin():
        git(project, "tag", "--force", "latest")
        return fleet.pin(url, ref.format(git(project, "rev-parse", "HEAD")) or None)

    first, before = pin(), downloaded(fleet)
    assert (pin(), downloaded(fleet)) == (first, before)
    head = commit(project, {"a": "2"})
    second = pin()
    assert second.commit == head and before < downloaded(fleet)
    assert sum(size for _, _, size in downloaded(fleet) - before) < 5000
    with fleet.worker("pinning").checkout(second) as checkout:
        assert contents(checkout.path) == contents(project)
        assert git(checkout.path, "log") == git(project, "log")


@pytest.mark.parametrize("ref", [None, "topic"])
def test_a_base_is_found_each_time_in_a_history_that_must_be_deepened(fleet, project, url, ref, monkeypatch):
    monkeypatch.setattr(repository, "RECENT_COMMITS", 2)
    base = commit(project, {"a": "2"})
    git(project, "switch", "--create", "topic")
    for text in "345":
        head = commit(project, {"a": text})
        pin = fleet.pin(url, ref, base="trunk")
        assert (pin.commit, pin.base) == (head, base)


def test_runs_that_start_at_once_share_a_mirror(fleet, url):
    with ThreadPoolExecutor(3) as threads:
        assert len({pin.digest for pin in threads.map(fleet.pin, [url] * 3)}) == 1
    assert len(list(fleet.folder.rglob("mirrors/*"))) == 1


def test_a_repository_that_no_longer_answers_or_is_not_allowed_is_not_served(fleet, project, url, tmp_path):
    head, before = fleet.pin(url).commit, downloaded(fleet)
    with pytest.raises(WorkspaceUnavailable, match="allowed_repos"):
        fleet.worker("pinning").pin_ref(Workspace(repo=url), ["https://git.example.invalid/"])
    project.rename(tmp_path / "away")
    for ref in (None, head, head[:8]):
        with pytest.raises(WorkspaceUnavailable, match="could not be fetched"):
            fleet.pin(url, ref)
    assert downloaded(fleet) == before


def test_what_the_repository_has_dropped_is_gone(fleet, project, url):
    git(project, "tag", "kept")
    git(project, "tag", "deleted")
    dropped = commit(project, {"a": "CANARY"})
    fleet.pin(url, dropped[:8])
    git(project, "tag", "--delete", "deleted")
    git(project, "reset", "--hard", "HEAD^")
    git(project, "reflog", "expire", "--expire=all", "--all")
    git(project, "gc", "--prune=now")
    for ref in (dropped, dropped[:8], "deleted"):
        with pytest.raises(WorkspaceUnavailable):
            fleet.pin(url, ref)
    with fleet.worker("pinning").checkout(fleet.pin(url)) as checkout:
        assert git(checkout.path, "tag") == "kept"
        assert dropped not in git(checkout.path, "cat-file", "--batch-all-objects", "--batch-check")


@pytest.mark.parametrize("part", ["mirrors/*/objects/*/*", "mirrors/*/HEAD", "chunks/*"])
def test_what_is_damaged_here_is_fetched_again(fleet, project, url, part):
    fleet.pin(url)
    for path in fleet.folder.rglob(part):
        path.unlink()
        path.write_text("damaged")
    with fleet.worker("pinning").checkout(fleet.pin(url)) as checkout:
        assert contents(checkout.path) == contents(project)


def test_a_pinned_commit_outlasts_a_cleared_cache(fleet, project, url):
    pin, worker = fleet.pin(url), fleet.worker("pinning")
    with worker.writable_checkout(pin) as checkout:
        shutil.rmtree(fleet.folder / "pinning/v1/chunks")
        (checkout.path / "large").unlink()
        assert "deleted file" in checkout.changes().patch


def test_the_worker_s_own_git_settings_spoil_no_mirror(fleet, project, url, tmp_path):
    settings = "[fetch]\nprune = true\n[init]\ndefaultRefFormat = reftable\n"
    git(project, "tag", "deleted")
    write(tmp_path / "home", {".gitconfig": settings})
    fleet.pin(url, "trunk")
    before = downloaded(fleet)
    git(project, "tag", "--delete", "deleted")
    with fleet.worker("pinning").checkout(fleet.pin(url, "trunk")) as checkout:
        assert (downloaded(fleet), git(checkout.path, "tag")) == (before, "")
