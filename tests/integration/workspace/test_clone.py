"""Delivery's git work, against real remotes on this machine."""

import os
import subprocess
from dataclasses import replace

import pytest

from okstra_workers.model.delivery import Target
from okstra_workers.model.errors import DeliveryRefused
from okstra_workers.workspace.clone import Clone, PushRaced
from okstra_workers.workspace.committing import PatchClashes, SnapshotGone, Work, commit_work
from okstra_workers.workspace.excerpts import Excerpts
from okstra_workers.workspace.originals import Source
from okstra_workers.workspace.targets import target_of
from okstra_workers.workspace.trees import File
from tests.support.repositories import Fleet, commit, contents, git, lines, write

CI = ".github/workflows/ci.yml"


class Project:
    """A remote, a user's clone of it, and a fleet that works on that clone."""

    def __init__(self, folder):
        self.folder, self.remote, self.own = folder, folder / "remote.git", folder / "own"
        self.fleet = Fleet(folder / "fleet")
        git(folder, "init", "--bare", "-b", "trunk", self.remote)
        git(self.remote, "config", "uploadpack.allowFilter", "true")
        self.first = commit(self.own, {"a.txt": lines(), "b.txt": "b\n", CI: lines()})
        git(self.own, "remote", "add", "origin", self.remote)
        git(self.own, "push", "-u", "origin", "trunk")

    def clone(self):
        return Clone(self.folder / "scratch", str(self.remote), {})

    def push(self, files, branch="trunk", on=None):
        if on:
            git(self.own, "fetch", "origin")
            git(self.own, "checkout", "--detach", on)
        made = commit(self.own, files)
        git(self.own, "push", "origin", f"HEAD:refs/heads/{branch}")
        return made

    def work(self, change, folder=None, **more):
        pin = self.fleet.snapshot(folder or self.own)
        seen = Excerpts(pin.chunks, self.fleet.get).entries()
        originals = {File(entry.kind, entry.content).blob_id(): entry.content for entry in seen}
        target = target_of(folder or self.own) or Target(url="")
        source = Source(pin.commit, False, lambda: originals)
        more.setdefault("read_chunk", self.fleet.get)
        return Work(self.fleet.patch(pin, change), source, target, chunks=pin.chunks, **more)

    def deliver(self, work, parent=None, branch="fix"):
        clone = self.clone()
        made = commit_work(clone, work, parent or work.source.commit, "Fix it\n\nOkstra-Run: r1\n")
        if made:
            clone.push(made.commit, branch)
            self.workflows = clone.workflows_changed(made.commit)
        return made

    def read(self, path, branch="fix"):
        command = ["git", "-C", self.remote, "cat-file", "blob", f"{branch}:{path}"]
        return subprocess.run(command, check=True, capture_output=True).stdout.decode()

    def changed(self, branch="fix"):
        return git(self.remote, "diff", "--name-only", "--no-renames", f"{branch}^", branch).split()


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def test_a_patch_becomes_one_commit_that_is_found_again(project):
    git(project.own, "config", "user.name", "Ada Ö")
    git(project.own, "config", "user.email", "ada@example.invalid")
    work = project.work("echo new > new.txt; git mv b.txt c.txt; chmod +x a.txt")
    project.push({"later.txt": "later\n"})
    clone = project.clone()
    clone.check_push()
    assert list(clone.branches()) == [clone.default_branch()] == ["trunk"]

    made = project.deliver(work)

    assert made.paths == project.changed() == ["a.txt", "b.txt", "c.txt", "new.txt"]
    said = git(project.remote, "log", "-1", "--format=%P %an %ce", "fix")
    assert said == f"{project.first} Ada Ö ada@example.invalid"
    assert project.workflows == []
    tip = project.push({"b2.txt": "by hand\n"}, "fix", on=made.commit)
    assert (clone.find(tip, "r1"), clone.find(tip, "r")) == (made.commit, None)
    assert clone.subjects(tip) == ["Change", "Change"]
    assert project.deliver(work, tip) is None


def test_only_a_commit_that_a_branch_or_tag_reaches_is_there(project):
    project.push({"b.txt": "2\n"})
    side = project.push({"b.txt": "3\n"}, "side")
    project.push({"b.txt": "4\n"}, "side")
    tagged = project.push({"b.txt": "5\n"}, "gone")
    git(project.remote, "tag", "-a", "-m", "v1", "v1", project.push({"b.txt": "6\n"}, "gone"))
    of_a_fork = project.push({"b.txt": "7\n"}, "gone")
    git(project.remote, "update-ref", "refs/pull/1/head", of_a_fork)
    git(project.remote, "branch", "-D", "gone")
    unpushed = commit(project.own, {"b.txt": "8\n"})
    clone = project.clone()

    found = [clone.has(each) for each in (project.first, side, tagged, of_a_fork, unpushed)]

    assert found == [True, True, True, False, False]


def test_a_long_history_is_not_fetched(project):
    stream = "".join(
        f"commit refs/heads/trunk\ncommitter A <a@b> {n} +0000\ndata 1\nx\n"
        + f"from {project.first}\n" * (n == 0)
        + f"M 100644 inline n.txt\ndata 4\n{n:03}\n\n"
        for n in range(260)
    )
    subprocess.run(["git", "-C", project.remote, "fast-import", "--quiet"], input=stream.encode(), check=True)
    git(project.remote, "tag", "v1", project.first)
    git(project.own, "pull")
    work, clone = project.work({"b.txt": "new\n"}), project.clone()

    commit_work(clone, work, work.source.commit, "Fix")

    assert git(clone.top, "rev-list", "--count", "--all") == "1"
    assert clone.has(git(project.remote, "rev-parse", "trunk~250"))
    assert git(clone.checkout(work.source.commit)[0], "describe", "--tags").startswith("v1-260-")
    side = project.push({"b.txt": "side\n"}, "side", on=project.first)
    assert project.clone().merge_base(side, work.source.commit) == project.first


def test_a_push_that_lost_a_race_is_told_apart_and_overwrites_nothing(project):
    work = project.work({"a.txt": lines(l3="ours")})
    theirs = project.push({"a.txt": lines(l30="theirs")}, "fix")

    with pytest.raises(PushRaced):
        project.deliver(work)

    assert project.clone().branches()["fix"] == theirs
    project.deliver(work, theirs)
    assert project.read("a.txt") == lines(l3="ours", l30="theirs")


def test_a_hook_that_declines_is_quoted(project):
    hook = write(project.remote, {"hooks/pre-receive": "#!/bin/sh\necho Sign it; exit 1\n"})
    (hook / "hooks/pre-receive").chmod(0o755)
    with pytest.raises(DeliveryRefused, match=r"hook that declined.*Sign it"):
        project.deliver(project.work({"b.txt": "new\n"}))


def test_the_users_own_rewriting_and_ssh_are_used_and_only_what_is_new_is_sent(project, tmp_path):
    project.push({"large.bin": os.urandom(500_000)})
    work = project.work({"b.txt": "new\n"})
    project.push({"later.txt": "later\n"})
    ssh = f'#!/bin/sh\nfor last; do :; done\ntee -a {tmp_path}/sent < /dev/stdin | sh -c "$last"\n'
    settings = f'[url "me@box:{tmp_path}/"]\ninsteadOf = https://box.invalid/\n[ssh]\nvariant = ssh\n'
    write(tmp_path / "home", {"ssh": ssh, ".gitconfig": f"{settings}[core]\nsshCommand = sh ~/ssh\n"})
    clone = Clone(tmp_path / "scratch", "https://box.invalid/remote.git", {})

    clone.push(commit_work(clone, work, work.source.commit, "Fix").commit, "fix")

    assert project.changed() == ["b.txt"]
    assert (tmp_path / "sent").stat().st_size < 50_000


def test_a_helper_program_is_never_run(tmp_path):
    with pytest.raises(DeliveryRefused, match="helper program"):
        Clone(tmp_path, f"ext::touch {tmp_path}/ran", {}).branches()
    assert not (tmp_path / "ran").exists()


def test_the_template_is_found_in_any_case(project):
    clone = project.clone()
    assert clone.pull_request_template(project.first) is None
    tip = project.push(
        {".github/PULL_REQUEST_TEMPLATE.md": "## Why\r\n", "docs/pull_request_template.md": "x"}
    )
    assert clone.pull_request_template(tip) == "## Why\n"


@pytest.mark.parametrize("staged", [False, True])
def test_uncommitted_changes_stay_at_home(project, staged):
    write(project.own, {"a.txt": lines(l30="private"), "notes.txt": "private\n", CI: lines(l1="private")})
    if staged:
        git(project.own, "add", "--all")

    made = project.deliver(project.work(f"sed -i 's/line 3$/ours/' a.txt; mv {CI} ci.txt; rm notes.txt"))

    assert (project.read("a.txt"), project.read("ci.txt")) == (lines(l3="ours"), lines())
    assert "private" not in git(project.remote, "log", "--all", "--patch")
    assert project.workflows == [CI]
    assert "the run's own changes only" in made.notices[0]


@pytest.mark.parametrize(
    "change",
    [
        "sed -i 's/line 31/ours/' a.txt",
        "echo more >> notes.txt",
        "mv notes.txt moved.txt",
        "cp notes.txt copy.txt",
        "cp notes.txt b.txt",
        "cp a.txt copy.txt; echo more >> copy.txt",
    ],
)
def test_a_patch_that_holds_uncommitted_work_is_refused(project, change):
    write(project.own, {"a.txt": lines(l30="private plan"), "notes.txt": "private notes\n"})
    with pytest.raises(DeliveryRefused, match=r"uncommitted.*never pushed"):
        project.deliver(project.work(change))
    assert list(project.clone().branches()) == ["trunk"]


def test_without_the_snapshot_a_new_file_is_pushed_only_from_a_clean_folder(project):
    def gone(_):
        raise SnapshotGone

    assert project.deliver(project.work({"new.txt": "new\n"}, read_chunk=gone))
    write(project.own, {"notes.txt": "private\n"})
    with pytest.raises(DeliveryRefused, match="no longer kept"):
        project.deliver(project.work({"new.txt": "new\n"}, read_chunk=gone))


def test_a_revision_changes_only_what_differs_from_the_pushed_patch(project):
    first = project.work({"a.txt": lines(l3="one"), "extra.txt": "x\n"})
    second = project.work({"a.txt": lines(l3="one"), "b.txt": "two\n"}, pushed=first.patch)
    third = project.work({"a.txt": lines(l3="three")}, pushed=second.patch)
    tip = project.push({"a.txt": lines(l3="by hand")}, "fix", on=project.deliver(first).commit)

    made = project.deliver(second, tip)

    assert project.changed() == ["b.txt", "extra.txt"]
    assert project.read("a.txt") == lines(l3="by hand")
    with pytest.raises(PatchClashes, match=r"a\.txt"):
        project.deliver(third, made.commit)


def test_a_revision_that_takes_a_change_back_puts_no_uncommitted_work_in_its_place(project):
    write(project.own, {"a.txt": lines(l30="private"), "notes.txt": "private\n"})
    first = project.work("git checkout HEAD a.txt; rm notes.txt; echo one > b.txt")
    second = project.work({"b.txt": "two\n"}, pushed=first.patch)

    project.deliver(second, project.deliver(first).commit)

    assert (project.changed(), project.read("b.txt")) == (["b.txt"], "two\n")


def test_items_of_several_folders_follow_each_other_in_one_clone(project):
    parent = project.push({"x/f.txt": "x\n", "y/f.txt": "y\n"})
    clone = project.clone()
    for name in "xy":
        parent = commit_work(clone, project.work({"f.txt": "new\n"}, project.own / name), parent, name).commit
    clone.push(parent, "fix")
    assert (project.changed("fix^"), project.changed()) == (["x/f.txt"], ["y/f.txt"])


@pytest.mark.parametrize("by", ["attributes", "autocrlf"])
def test_line_endings_are_stored_as_the_users_git_would(project, by):
    if by == "attributes":
        project.push({".gitattributes": "*.txt text eol=crlf\n"})
    else:
        git(project.own, "config", "core.autocrlf", "true")
    write(project.own, {"a.txt": lines(l30="private").replace("\n", "\r\n"), "b.txt": "b\r\n"})

    project.deliver(project.work(r"sed -i 's/line 3\r/ours\r/' a.txt; printf 'n\r\n' | tee new.txt >> b.txt"))

    assert [project.read(name) for name in ("a.txt", "b.txt", "new.txt")] == [
        lines(l3="ours"),
        "b\nn\n",
        "n\n",
    ]


@pytest.mark.parametrize(
    ("place", "change"),
    [
        ("committed", "echo more >> old.key.txt"),
        ("committed", "echo plain > new.key.txt"),
        (".gitattributes", "echo plain > new.key.txt"),
        (".git/info/attributes", "echo plain > new.key.txt"),
        (None, "echo '*.key.txt filter=rot' > .gitattributes; echo plain > new.key.txt"),
    ],
)
def test_a_file_under_a_filter_is_never_pushed_unfiltered(project, place, change):
    for way in ("clean", "smudge"):
        git(project.own, "config", f"filter.rot.{way}", "tr a-z n-za-m")
    if place == "committed":
        project.push({".gitattributes": "*.key.txt filter=rot\n", "old.key.txt": "plain\n"})
    elif place:
        write(project.own, {place: "*.key.txt filter=rot\n"})
    with pytest.raises(DeliveryRefused, match=r"key\.txt through a filter"):
        project.deliver(project.work(change))
    assert project.deliver(project.work({"b.txt": "new\n"})).paths == ["b.txt"]


def test_a_submodule_is_kept_and_never_written_into(project, tmp_path):
    inner = commit(tmp_path / "lib", {"lib.txt": "lib\n"})
    git(project.own, "submodule", "add", tmp_path / "lib", "lib")
    project.push({})
    with pytest.raises(DeliveryRefused, match="submodule lib"):
        project.deliver(project.work({"lib/lib.txt": "new\n"}))
    project.deliver(project.work({"b.txt": "new\n"}))
    assert git(project.remote, "rev-parse", "fix:lib") == inner


class TestAConflictWithTheBase:
    @pytest.fixture
    def sides(self, project):
        base = project.push({"a.txt": lines(l3="base"), CI: lines(l1="base")})
        return project.push(
            {"a.txt": lines(l3="branch"), CI: lines(l40="branch")}, "fix", project.first
        ), base

    def resolved(self, project, sides, change):
        folder, conflicted = project.clone().checkout(*sides)
        assert conflicted == ["a.txt"]
        assert f">>>>>>> {sides[1]}" in contents(folder)["a.txt"]
        return project.work(change, folder, merges=sides[1])

    def test_it_is_resolved_in_a_merge_commit(self, project, sides):
        project.deliver(self.resolved(project, sides, {"a.txt": lines(l3="both")}))

        assert git(project.remote, "log", "-1", "--format=%P", "fix").split() == list(sides)
        assert (project.read("a.txt"), project.read(CI)) == (lines(l3="both"), lines(l1="base", l40="branch"))
        assert project.workflows == []

    def test_a_commit_that_a_person_pushed_meanwhile_is_kept(self, project, sides):
        work = self.resolved(project, sides, {"a.txt": lines(l3="both"), CI: lines(l40="branch")})
        tip = project.push({"b.txt": "by hand\n"}, "fix")

        made = project.deliver(work, tip)

        assert git(project.remote, "log", "-1", "--format=%P", "fix").split() == [tip, sides[1]]
        assert (project.read("a.txt"), project.read("b.txt")) == (lines(l3="both"), "by hand\n")
        assert project.workflows == [CI]  # It takes the base's change back.
        assert project.deliver(work, made.commit) is None

    def test_it_brings_back_nothing_that_a_forced_push_took_out(self, project, sides):
        tip = project.push({"secret.txt": "oops\n"}, "fix")
        work = self.resolved(project, (tip, sides[1]), {"a.txt": lines(l3="both")})
        git(project.own, "push", "--force", "origin", f"{sides[0]}:refs/heads/fix")
        git(project.remote, "update-ref", "refs/pull/1/old", tip)

        with pytest.raises(PatchClashes, match="rewritten"):
            project.deliver(work, sides[0])

    def test_a_revision_of_the_resolution_is_a_plain_commit(self, project, sides):
        first = self.resolved(project, sides, {"a.txt": lines(l3="both")})
        second = replace(self.resolved(project, sides, {"a.txt": lines(l3="better")}), pushed=first.patch)
        tip = project.deliver(first).commit

        project.deliver(second, tip)

        assert git(project.remote, "log", "-1", "--format=%P", "fix") == tip
        assert project.read("a.txt") == lines(l3="better")

    @pytest.mark.parametrize("change", ["echo x > b.txt", "sed -i '/^[<>]/d' a.txt"])
    def test_markers_that_are_left_are_refused(self, project, sides, change):
        with pytest.raises(DeliveryRefused, match=r"not resolved in a\.txt"):
            project.deliver(self.resolved(project, sides, change))

    def test_a_binary_file_does_not_lose_the_bases_change(self, project):
        base = project.push({"b.txt": b"\0base"})
        tip = project.push({"b.txt": b"\0branch"}, "fix", project.first)
        folder, _ = project.clone().checkout(tip, base)
        with pytest.raises(DeliveryRefused, match=r"not resolved in b\.txt"):
            project.deliver(project.work({}, folder, merges=base))
