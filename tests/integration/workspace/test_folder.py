import os
import random
import shutil
import tracemalloc
from types import SimpleNamespace

import pytest

from okstra_workers.model.base import digest_of
from okstra_workers.model.errors import InvalidInput
from okstra_workers.model.job import Workspace
from okstra_workers.workspace.archive import MAX_FILE_BYTES, MB
from okstra_workers.workspace.folder import snapshot_folder
from tests.support.repositories import LFS_POINTER, commit, git, unprivileged_folder, write

KEY = "-----BEGIN PRIVATE KEY-----\nnot a real one\n"


def test_a_plain_folder_arrives_whole_without_git(fleet, project, monkeypatch):
    files = {"a b/한글.txt": "x", "new\nline": "y", "-rf": "", 'q"\\*': "z\r\n", "run.sh": "#!/bin/sh"}
    write(project, files)
    (project / "run.sh").chmod(0o700)
    monkeypatch.setenv("PATH", "")
    pin = fleet.snapshot(project)
    assert (fleet.files(pin), pin.commit, pin.notices) == (files, None, [])
    with fleet.worker().checkout(pin) as checkout:
        folder = checkout.path
        assert [path.name for path in folder.glob("*") if path.stat().st_mode & 0o100 and path.is_file()] == [
            "run.sh"
        ]


def test_the_working_tree_is_taken_as_it_is_now(fleet, project):
    head = commit(project, {".gitignore": "*.log\nout/", "a": "1", "gone": "", "out/forced": "", "f.log": ""})
    write(project, {"a": "2", "new": "", "x.log": "", "out/built": "", "mine": "", ".idea/x": ""})
    write(project, {".git/info/exclude": "mine", "../home/.config/git/ignore": ".idea/"})
    (project / "gone").unlink()
    pin = fleet.snapshot(project)
    files = fleet.files(pin)
    assert set(files) == {".gitignore", "a", "new", "out/forced", "f.log"}
    assert (files["a"], pin.commit, pin.notices) == ("2", head, [])


@pytest.mark.parametrize("seed", range(3))
def test_ignore_rules_agree_with_git(fleet, project, seed):
    rules = (
        "* ** */ **/ /* a a/ /a a/* a/** a/*/ a/**/ a/**/x **/b b/x *.py x [ab] ?.py /x b/ a/b **/a/* # \\"
    )
    names = [
        f"{one}{two}{name}" for one in ("", "a/", "b/") for two in ("", "a/", "b/") for name in ("x", "y.py")
    ]
    chance = random.Random(seed)

    def some_rules():
        chosen = chance.sample(rules.split(), chance.randint(1, 4))
        return "".join(
            chance.choice(["", "!"]) + rule + chance.choice(["\n", " \n", "\r\n"]) for rule in chosen
        )

    for case in range(100):
        ignores = {".gitignore": some_rules(), "a/.gitignore": some_rules()}
        write(project / str(case), dict.fromkeys(names, "") | ignores)
    pin = fleet.snapshot(project)
    git(project, "init")
    assert set(fleet.files(pin)) == set(git(project, "ls-files", "-o", "--exclude-standard").splitlines())


def test_a_subfolder_a_linked_worktree_and_no_commit(fleet, project, tmp_path):
    head = commit(project, {".gitignore": "*.log\n/tmp", "src/a": ""})
    write(project, {"src/x.log": "", "tmp/sample/b": ""})
    git(project, "worktree", "add", tmp_path / "linked")
    git(write(tmp_path / "fresh", {"c": ""}), "init")
    for folder, names, pinned in [
        (project / "src", {"a"}, head),
        (project / "tmp/sample", {"b"}, None),
        (tmp_path / "linked", {".gitignore", "src/a"}, head),
        (tmp_path / "fresh", {"c"}, None),
    ]:
        pin = fleet.snapshot(folder)
        assert (set(fleet.files(pin)), pin.commit, pin.notices) == (names, pinned, [])


def test_a_repository_that_git_cannot_read_is_a_plain_folder(fleet, project):
    pin = fleet.snapshot(write(project, {".git": "gitdir: moved", "a": ""}))
    assert fleet.files(pin) == {"a": ""}
    assert "plain folder" in pin.notices[0]


def test_submodules_and_nested_repositories(fleet, project, tmp_path):
    commit(tmp_path / "lib", {"lib.py": "1"})
    commit(project, {"a": ""})
    for name in ("present", "absent"):
        git(project, "submodule", "add", tmp_path / "lib", name)
    commit(project, {})
    git(project, "submodule", "deinit", "absent")
    write(project, {"present/lib.py": "2"})
    commit(project / "nested", {"n": ""})
    pin = fleet.snapshot(project)
    files = fleet.files(pin)
    assert set(files) == {".gitmodules", "a", "present/lib.py", "nested/n"}
    assert files["present/lib.py"] == "2"
    assert pin.notices[0].endswith("--init`): absent.")


def test_secrets_stay_behind_even_when_tracked_or_included(fleet, project):
    secrets = dict.fromkeys([".env", "api/.env.local", "prod.env", ".ENV", "id_rsa", ".aws/credentials"], "x")
    secrets |= {"deploy": KEY, "tls.pem": f"cert\n{KEY}", ".npmrc": "//host/:_authToken=abc"}
    secrets |= {"account.json": '{"private_key": "-----BEGIN PRIVATE KEY-----"}'}
    harmless = dict.fromkeys([".env.example", "id_rsa.pub", "ca.pem", "secrets.py", "env.py"], "x")
    harmless |= {"parse.py": f"HEADER = '{KEY}'", "web/.npmrc": "//host/:_authToken=${TOKEN}"}
    commit(project, secrets | harmless)
    pin = fleet.snapshot(project, include=["*", ".env"])
    assert fleet.files(pin) == harmless
    (notice,) = pin.notices
    assert ".env" in notice
    assert notice.endswith("and 5 more.")


@pytest.mark.parametrize(
    ("globs", "wanted"),
    [
        ({"include": ["*.py"]}, "src/a.py src/gen/b.py"),
        ({"include": ["./src", "!gen/"]}, "src/a.py src/c.md"),
        ({"include": ["src/**"], "exclude": ["*.md"]}, "src/a.py src/gen/b.py"),
        ({"exclude": ["gen/", "*.md", "!/d.md"]}, "src/a.py d.md"),
    ],
)
def test_globs(fleet, project, globs, wanted):
    write(project, dict.fromkeys(["src/a.py", "src/gen/b.py", "src/c.md", "d.md"], ""))
    pin = fleet.snapshot(project, **globs)
    assert (set(fleet.files(pin)), pin.notices) == (set(wanted.split()), [])


def test_only_links_that_stay_inside_are_kept(fleet, project):
    write(project, {"a": "", "d/b": ""})
    kept = {"near": "a", "d/up": "..", "dangling": "nothing"}
    leaving = {"out": "../home", "root": "/", "chain": "d/up/..", "via": "out/x", "loop": "loop"}
    for name, target in (kept | leaving | {"d/absolute": project / "a"}).items():
        (project / name).symlink_to(target)
    pin = fleet.snapshot(project)
    links = {name: text[3:] for name, text in fleet.files(pin).items() if text}
    assert links == kept | {"d/absolute": "../a"}
    assert pin.notices[0].endswith("chain, loop, out, root, via.")


def test_what_cannot_travel_is_named(fleet, project):
    write(
        project,
        {"pointer": LFS_POINTER, "art/a.psd": "", "big\x1b": "", ".gitattributes": "*.psd filter=lfs"},
    )
    os.truncate(project / "big\x1b", MAX_FILE_BYTES + 1)
    os.mkfifo(project / "art/.gitignore")
    pin = fleet.snapshot(project)
    assert set(fleet.files(pin)) == {".gitattributes"}
    names = [notice.rpartition(": ")[2] for notice in pin.notices]
    assert names == ["art/a.psd, pointer.", "big\\x1b.", "art/.gitignore."]


def test_unreadable_files_are_named(fleet, project):
    expected = fleet.snapshot(write(project, {"a": ""}))
    with unprivileged_folder() as folder:
        write(folder, {"a": "", "closed/b": "", "private": ""})
        for name in ("closed", "private"):
            (folder / name).chmod(0)
        pin = fleet.snapshot(folder)
    assert pin.digest == expected.digest
    assert pin.notices == ["Left out of the workspace, unreadable files and folders: closed/, private."]


@pytest.mark.parametrize("index", ["--no-split-index", "--split-index"])
def test_the_folder_is_not_written_and_its_settings_run_nothing(fleet, project, tmp_path, index):
    commit(project, {"a": "1", ".gitignore": "a", ".gitattributes": "* filter=mine"})
    git(project, "update-index", index)
    for setting in ("core.fsmonitor", "filter.mine.clean", "filter.mine.smudge", "core.pager"):
        git(project, "config", setting, f"touch {tmp_path}/ran; cat")
    write(project, {"a": "2"})
    for path in project.rglob("*"):
        os.utime(path, (1, 1))
    assert fleet.files(fleet.snapshot(project))["a"] == "2"  # Ignored, so the index was read.
    assert fleet.files(fleet.pin(project))["a"] == "1"
    assert [path for path in project.rglob("*") if path.stat().st_mtime != 1] == []
    assert not (tmp_path / "ran").exists()


def test_a_hooks_variables_do_not_redirect_git(fleet, project, tmp_path, monkeypatch):
    head = commit(project, {"a": ""})
    commit(tmp_path / "other", {"b": ""})
    monkeypatch.setenv("GIT_DIR", str(tmp_path / "other/.git"))
    assert fleet.snapshot(project).commit == head


def test_chunks_follow_content_alone(fleet, project, tmp_path):
    write(project, {f"{n:02}": random.Random(n).randbytes(150_000) for n in range(60)} | {"z": bytes(3 * MB)})
    first = fleet.snapshot(project)
    assert fleet.snapshot(shutil.copytree(project, tmp_path / "copy", copy_function=shutil.copy)) == first
    assert max(map(len, fleet.chunks.values())) <= MB
    edited = fleet.snapshot(write(project, {"00": "shorter"}))
    assert edited.digest != first.digest
    assert len(set(edited.chunks) - set(first.chunks)) <= 2


def test_memory_does_not_grow_with_the_folder(project):
    for path in write(project, dict.fromkeys(map(str, range(60)), "")).iterdir():
        os.truncate(path, MB)
    tracemalloc.start()
    try:
        snapshot_folder(Workspace(path=str(project)), 256, SimpleNamespace(put=digest_of, missing=list))
        assert tracemalloc.get_traced_memory()[1] < 10 * MB
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("path", "options", "message"),
    [
        ("missing", {}, "does not exist"),
        ("a", {}, "is not a folder"),
        (".", {"max_mb": 1}, r"largest parts are data/ \(2.0 MB\).*workspace.exclude"),
        (".", {"include": ["*.rs"]}, "matches no file"),
        (".", {"exclude": ["ok", "broken\\"]}, r"workspace.exclude\[1\]"),
    ],
)
def test_bad_input_stores_nothing(fleet, project, path, options, message):
    write(project, {"a": "", "data/rows": bytes(2 * MB)})
    with pytest.raises(InvalidInput, match=message):
        fleet.snapshot(project / path, **options)
    assert not fleet.chunks
