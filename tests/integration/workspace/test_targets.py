import os

import pytest

from okstra_workers.workspace.targets import target_of
from tests.support.repositories import commit, git, write

ORIGIN, OTHER = "https://h.example/me/a.git", "https://h.example/acme/a.git"
TRACKS = {"branch.trunk.remote": "up", "branch.trunk.merge": "refs/heads/main"}
BOTH = {"remote.origin.url": ORIGIN, "remote.up.url": OTHER}


@pytest.mark.parametrize(
    ("settings", "wanted"),
    [
        ({}, None),
        ({"remote.up.url": OTHER}, (OTHER, None, None)),
        ({"remote.up.url": OTHER, "remote.two.url": ORIGIN}, None),
        (BOTH, (ORIGIN, None, None)),
        (BOTH | TRACKS, (OTHER, "main", None)),
        (BOTH | TRACKS | {"branch.trunk.remote": "."}, (ORIGIN, None, None)),
        (BOTH | TRACKS | {"branch.trunk.pushRemote": "origin"}, (ORIGIN, None, OTHER)),
        (BOTH | TRACKS | {"remote.pushDefault": "origin"}, (ORIGIN, None, OTHER)),
        (BOTH | TRACKS | {"branch.trunk.remote": OTHER}, (OTHER, "main", None)),
        ({"remote.origin.url": OTHER, "remote.origin.pushurl": ORIGIN}, (ORIGIN, None, OTHER)),
        (
            {"remote.origin.url": "h:me/a.git", "url.https://t@h.example/.insteadOf": "h:"},
            (ORIGIN, None, None),
        ),
    ],
)
def test_the_remote_is_the_one_that_git_would_push_to(project, settings, wanted):
    commit(project, {"a": "a\n"})
    for key, value in settings.items():
        git(project, "config", key, value)
    target = target_of(project)
    assert (target and (target.url, target.branch, target.upstream)) == wanted


def test_a_folder_of_a_detached_worktree(project, tmp_path):
    commit(project, {"app/a": "a\n", "b": "b\n"})
    git(project, "remote", "add", "origin", "../remote.git")
    git(project, "worktree", "add", "--detach", tree := tmp_path / "tree")
    write(tree, {"b": "outside the workspace\n"})

    target = target_of(tree / "app")

    assert (target.url, target.folder, target.branch) == (str(tmp_path / "remote.git"), "app/", None)
    assert (target.author, target.has_uncommitted) == (None, False)
    assert target_of(write(tree / "app", {"new": ""})).has_uncommitted


def test_no_filter_is_run_and_no_folder_is_an_error(project, tmp_path):
    commit(project, {"a": "a\n", ".gitattributes": "a filter=x\n"})
    git(project, "remote", "add", "origin", ORIGIN)
    git(project, "config", "filter.x.clean", f"touch {tmp_path}/ran; cat")
    git(project, "config", "filter.x.required", "true")
    os.utime(project / "a", (1, 1))
    assert not target_of(project).has_uncommitted
    assert not (tmp_path / "ran").exists()

    write(project, {".git/config": "[broken"})
    assert [target_of(folder) for folder in (project, tmp_path / "missing", "\0")] == [None] * 3


@pytest.mark.parametrize(
    ("checkout", "base"),
    [
        ("--detach origin/main", None),
        ("--detach origin/release", "release"),
        ("--detach origin/release~", None),
        ("--no-track -b mine origin/release", "release"),
        ("--detach origin/topic~", "topic"),
        ("--track -b topic origin/main", "main"),
        ("topic", "topic"),
    ],
)
def test_the_base_is_a_branch_that_has_the_commit(project, checkout, base):
    for number, branch in enumerate(["main", "release", "release", "topic", "topic"]):
        commit(project, {"a": f"{number}\n"})
        git(project, "update-ref", f"refs/remotes/origin/{branch}", "HEAD")
    git(project, "remote", "add", "origin", ORIGIN)
    if checkout == "topic":  # It was made from main, and pushed without -u.
        git(project, "branch", "topic")
        git(project, "branch", "--set-upstream-to", "origin/main", "topic")
    git(project, "checkout", *checkout.split())
    assert target_of(project).branch == base
