import os
import random
import subprocess

import pytest

from okstra_workers.model.checks import Changes
from okstra_workers.model.errors import InvalidInput
from okstra_workers.workspace import capture
from okstra_workers.workspace.applying import apply_to_folder
from okstra_workers.workspace.checkouts import Workspaces
from okstra_workers.workspace.originals import Source
from okstra_workers.workspace.worktree import MAX_RULES
from tests.support.repositories import act, commit, exactly, git, lines, unprivileged_folder, write

ODD_NAMES = ["with space ", 'q"uote\\', "new\nline", "tab\t", "é한", "-rf", ":(glob)*", "x b/y", "a/a"]


@pytest.fixture
def pin(fleet, project):
    return fleet.snapshot(write(project, {"a": lines(), "d/b": "b\n", ".gitignore": "*.log\n"}))


def test_every_kind_of_change_comes_back_exactly(fleet, project, tmp_path):
    base = dict.fromkeys(["gone", "mode", "to-link", "to-folder", "folder/only", "emptied"], "x\n")
    base |= {"moved": lines(), "crlf": "1\r\n2\r\n", "latin": b"caf\xe9\n" * 30, "image": b"\0\1" * 99}
    base |= {".gitattributes": "* text eol=lf ident diff\n", "late-nul": "x\n" * 5000}
    base |= {f"odd/{name}": name for name in ODD_NAMES}
    (write(project, base) / "to-file").symlink_to("mode")
    pin = fleet.snapshot(project)
    with fleet.worker().writable_checkout(pin) as checkout:
        act(
            checkout.path,
            "rm -r gone to-* folder; mv moved there; mv latin latin2; mv odd odder; chmod +x mode",
        )
        act(checkout.path, "ln -s mode to-link; ln -s ../crlf odder/link")
        new = {"there": lines(l2="$Id: x $ "), "crlf": "1\r\n2\n3\r", "latin2": b"caf\xe9\n" * 31}
        new |= {
            "image": b"\0\2",
            "to-file": "f",
            "to-folder/f": "f",
            "folder": "f",
            "emptied": "",
            "empty": "",
        }
        new |= {"late-nul": "x\n" * 5000 + "\0", "nested.patch": "diff --git a/x b/x\nrename from y\n"}
        write(checkout.path, new | {f"new/{name}": f"{name}!" for name in ODD_NAMES})
        changes, left = checkout.changes(), exactly(checkout.path)
        assert set(checkout.files()) == set(left)
    assert Changes.model_validate_json(changes.model_dump_json()) == changes
    assert not changes.problems + changes.escaping_links
    assert "rename from moved" in changes.patch
    assert {"gone", "moved", "folder/only"} <= set(changes.deleted) < set(changes.paths)
    assert fleet.merged(pin, [changes.patch]) == left
    assert fleet.worker().combine(pin, [changes.patch] * 2) == changes
    with fleet.worker().checkout(pin) as copy:
        subprocess.run(["git", "apply"], cwd=copy.path, input=changes.patch.encode(), check=True)
        assert exactly(copy.path) == left
    apply_to_folder(changes.patch, project, Source())
    assert exactly(project) == left


def test_a_name_that_is_not_utf8_can_be_stored(fleet, pin):
    name = os.fsdecode(b"caf\xe9")
    try:
        changes = fleet.changes(pin, {name: "x"})
    except OSError:  # APFS has no such names.
        name, changes = "caf\\xe9", fleet.changes(pin, {"caf\\xe9": "x"})
    assert Changes.model_validate_json(changes.model_dump_json()).paths == ["caf\\xe9"]
    assert name in fleet.merged(pin, [changes.patch])


def test_an_agent_gets_a_repository_with_earlier_patches_on_top_and_its_commits_count(fleet, pin):
    upstream = fleet.patch(pin, {"up": "1\r\n", ".gitattributes": "* text=auto\n"})
    with fleet.worker().writable_checkout(pin, [upstream]) as checkout:
        assert git(checkout.path, "rev-list", "--all", "--count") == "1"
        assert git(checkout.path, "diff", "--name-only").split() == [".gitattributes", "up"]
        assert git(checkout.path, "remote") == ""
        act(checkout.path, "touch a; cp d/b c; mv c d/b")
        assert checkout.changes() == Changes()
        act(checkout.path, "git checkout -b other; git rm a; git commit -m x; echo more >> up")
        assert checkout.changes().paths == ["a", "up"]
        act(checkout.path, "rm -rf .git")
        assert checkout.changes().paths == ["a", "up"]


def test_nothing_of_git_is_run_or_believed(fleet, pin, tmp_path):
    program = write(tmp_path, {"program": f"#!/bin/sh\ntouch {tmp_path}/ran\n"}) / "program"
    program.chmod(0o755)
    settings = ["core.fsmonitor", "filter.x.clean", "diff.x.textconv", "diff.external"]
    script = f"""
        git update-index --assume-unchanged a; echo changed > a; echo new > new; echo new >> .git/info/exclude
        git init -q sub; echo code > sub/f; echo '* filter=x diff=x' > .gitattributes
        mkdir -p d/.GIT 'd/.git ' d/GIT~1; touch d/.GIT/config 'd/.git /config' d/GIT~1/config d/.g\u200cit
        mkdir .git/hooks; cp {program} .git/hooks/post-index-change; rm .git/info/attributes
        for key in {" ".join(settings)}; do git config $key {program}; git -C sub config $key {program}; done
    """
    write(tmp_path / "home", {".gitconfig": f"[diff]\nnoprefix = true\nexternal = {program}\n"})
    changes = fleet.changes(pin, script)
    assert changes.paths == [".gitattributes", "a", "new", "sub/f"]
    assert fleet.merged(pin, [changes.patch])["a"][0] == b"changed\n"
    assert not (tmp_path / "ran").exists()


def test_ignore_rules_hide_new_files_only(fleet, pin):
    upstream = fleet.patch(pin, {"up": "1"})
    work = {".gitignore": "*.log\nd/\na\nup\n", "a": "x", "d/b": "x", "up": "2", "d/new": "", "x.log": ""}
    with fleet.worker().writable_checkout(pin, [upstream]) as checkout:
        write(checkout.path, work | {"__pycache__/a.pyc": "", "s/.pytest_cache/v": ""})
        assert checkout.changes().paths == sorted(checkout.files()) == [".gitignore", "a", "d/b", "up"]


def test_links_that_leave_are_named(fleet, project, tmp_path):
    (write(project, {"d/e/f": ""}) / "old").symlink_to("d/e/../..")
    script = f"""
        ln -s {tmp_path} absolute; ln -s ../.. d/up; ln -s . here; ln -s here/.. chain; ln -s .git/hooks hooks
        ln -s d/e fine; ln -s missing dangling; rm -r d/e; ln -s .. d/e
        mkdir .venv; ln -s {tmp_path} .venv/python; ln -s .venv/python hidden
    """
    changes = fleet.changes(fleet.snapshot(project), script)
    assert changes.escaping_links == ["absolute", "chain", "d/up", "hidden", "hooks", "old"]
    assert "project" not in "".join(changes.paths)


def test_what_a_patch_cannot_hold_is_a_problem(fleet, pin, monkeypatch):
    with fleet.worker().writable_checkout(pin) as checkout:
        act(checkout.path, "mkfifo pipe; ln -s a .gitmodules; touch huge")
        os.truncate(checkout.path / "huge", 17 << 20)
        assert [text.split()[0] for text in checkout.changes().problems] == [".gitmodules", "huge", "pipe"]
    monkeypatch.setattr(capture, "MAX_PATCH_BYTES", 1000)
    changes = fleet.changes(pin, {"noise": random.Random(1).randbytes(1000)})
    assert (changes.patch, changes.paths) == ("", ["noise"])
    assert "too large" in changes.problems[0]


def test_a_checkout_replaced_by_a_link_is_not_followed(fleet, pin, project):
    changes = fleet.changes(pin, f'here=$(pwd); cd ..; rm -rf "$here"; ln -s {project} "$here"')
    assert (changes.patch, len(changes.problems)) == ("", 1)
    assert (project / "a").exists()


def test_a_closed_folder_is_not_taken_for_deleted(fleet, pin):
    with unprivileged_folder() as cache, Workspaces(cache, fleet.get, 1).checkout(pin) as checkout:
        (checkout.path / "d").chmod(0)
        assert checkout.changes().problems == ["d cannot be read. Restore it and its permissions."]


def nest(folder, depth):
    """With a file at the bottom."""
    here = os.open(folder, os.O_RDONLY)
    for _ in range(depth):
        os.mkdir("d", dir_fd=here)
        here, outer = os.open("d", os.O_RDONLY, dir_fd=here), here
        os.close(outer)
    os.close(os.open("file", os.O_CREAT, dir_fd=here))
    os.close(here)


@pytest.mark.parametrize("depth", [1100, 2500])
def test_deep_folders_cost_no_result(fleet, project, depth):
    pin, worker = fleet.snapshot(write(project, {"a": "1"})), fleet.worker()
    with worker.writable_checkout(pin) as checkout:
        nest(write(checkout.path, {"a": "2"}), depth)
        changes = checkout.changes()
        assert "a" in checkout.files()
    assert not checkout.path.parent.exists() and not changes.problems
    assert (len(changes.paths), len(changes.ignored)) == ((2, 0) if depth == 1100 else (1, 1))
    with worker.checkout(pin, [changes.patch]) as reader:
        assert set(reader.files()) == set(changes.paths)
        nest(write(reader.path / "own", {}), depth)
        assert reader.changes().paths
    assert not reader.path.parent.exists()


def test_a_capture_can_do_without_the_caches_disk(fleet, project, tmp_path):
    commit(project, {".gitattributes": "*.bat text eol=crlf\n", "run.bat": "a\r\n"})
    with fleet.worker().writable_checkout(fleet.pin(project)) as checkout:
        write(checkout.path, {"run.bat": "b\r\n"})
        before = {path: path.stat().st_ctime_ns for path in fleet.folder.rglob("*")}
        assert "-a\n+b\n" in checkout.changes(write(tmp_path / "elsewhere", {})).patch
        assert {path: path.stat().st_ctime_ns for path in fleet.folder.rglob("*")} == before


def test_too_many_ignore_rules_are_refused(fleet, project):
    rules = {"a": "2", "d/.gitignore": "x\n" * (MAX_RULES + 1)}
    changes = fleet.changes(fleet.snapshot(write(project, {"a": "1", "d/b": ""})), rules)
    assert "'d/' have over 20,000 lines" in changes.problems[0] and changes.paths == ["a"]
    with pytest.raises(InvalidInput, match="20,000 lines"):
        fleet.snapshot(write(project, rules))
