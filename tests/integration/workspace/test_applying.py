import shutil
from pathlib import Path

import pytest

from okstra_workers.model.errors import Conflict, InvalidInput, OkstraError
from okstra_workers.model.receipt import Receipt
from okstra_workers.workspace.applying import apply_to_branch, apply_to_folder, patch_of
from okstra_workers.workspace.archive import Kind
from okstra_workers.workspace.originals import Source
from okstra_workers.workspace.trees import File
from tests.support.repositories import act, commit, exactly, git, lines, write

WORK = {"a": lines(l10="run"), "new/file": "new\n"}


def creating(path, mode="100644", text="x"):
    header = f"diff --git a/{path} b/{path}\nnew file mode {mode}\n--- /dev/null\n+++ b/{path}\n"
    return f"{header}@@ -0,0 +1 @@\n+{text}\n\\ No newline at end of file\n"


def branch(fleet, folder, work=WORK, name="fix"):
    pin = fleet.snapshot(folder)
    return apply_to_branch(fleet.patch(pin, work), folder, Source(pin.commit), name=name, message="Fix\n")


def kept(*texts):
    """A run whose snapshot has these files."""
    return Source(
        snapshot=lambda: {File(Kind.FILE, text.encode()).blob_id(): text.encode() for text in texts}
    )


def everything(folder):
    return exactly(folder), sorted(folder.rglob("*"))


def test_a_plain_folder_that_moved_on_takes_the_patch_once(fleet, project):
    patch = fleet.patch(fleet.snapshot(write(project, {"a": lines()})), WORK)
    (write(project, {"a": lines(l1="one\nmore")}) / "a").chmod(0o600)
    assert apply_to_folder(patch, project, kept(lines())).paths == ["a", "new/file"]
    assert (project / "a").read_text() == lines(l1="one\nmore", l10="run")
    assert (project / "a").stat().st_mode & 0o777 == 0o600
    before = everything(project)
    with pytest.raises(Conflict, match="already applied"):
        apply_to_folder(patch, project, kept(lines()))
    assert everything(project) == before


@pytest.mark.parametrize(
    "work",
    [{"a": "x\n" * 21}, {"a": "x\n" * 19}, "mv a b", "mv a b; echo >> b", "rm a", "chmod +x a", "ln -sf b a"],
)
def test_a_second_apply_is_refused_with_no_snapshot(fleet, project, work):
    patch = fleet.patch(fleet.snapshot(write(project, {"a": "x\n" * 20})), work)
    apply_to_folder(patch, project, Source())
    with pytest.raises(Conflict, match="already applied"):
        apply_to_folder(patch, project, Source())


BLOCK = "  a: 1\n  b: 2\n  c: 3\n  debug: false\n  d: 4\n  e: 5\n  f: 6\n"


def environments(staging):
    return f"staging:\n{staging}production:\n{BLOCK}"


@pytest.mark.parametrize(
    ("source", "refusal"),
    [(kept(environments(BLOCK)), None), (Source(), "no longer kept"), (Source("1" * 40, True), "Fetch")],
)
def test_an_edit_never_goes_to_another_place_that_looks_the_same(fleet, project, source, refusal):
    pin = fleet.snapshot(write(project, {"a": environments(BLOCK)}))
    patch = fleet.patch(pin, {"a": environments(BLOCK.replace("false", "true"))})
    mine = BLOCK.replace("a: 1", "a: 9")
    write(project, {"a": environments(mine)})
    if refusal:
        with pytest.raises(Conflict, match=refusal):
            apply_to_folder(patch, project, source)
    else:
        apply_to_folder(patch, project, source)
    assert (project / "a").read_text() == environments(mine if refusal else mine.replace("false", "true"))


def test_a_move_takes_along_later_edits_and_a_deletion_does_not_lose_them(fleet, project):
    pin = fleet.snapshot(write(project, {"a": lines()}))
    move, delete = fleet.patch(pin, "mv a b; chmod +x b"), fleet.patch(pin, "rm a")
    write(project, {"a": "mine"})
    with pytest.raises(Conflict, match="conflicts with a"):
        apply_to_folder(delete, project, Source())
    apply_to_folder(move, project, Source())
    assert exactly(project) == {"b": (b"mine", 0o100)}


def test_a_submodule_gives_the_originals_of_its_own_files(fleet, project):
    commit(project / "lib", {"a": lines()})
    commit(project, {"top": ""})
    patch = fleet.patch(fleet.snapshot(project), {"lib/a": lines(l10="run")})
    write(project, {"lib/a": lines(l8="mine")})
    apply_to_folder(patch, project, Source())
    assert (project / "lib/a").read_text() == lines(l8="mine", l10="run")


def test_a_subfolder_merges_three_way_and_keeps_the_index(fleet, project):
    commit(project, {"sub/a": lines(), "sub/dirty": "old\n"})
    folder = write(project / "sub", {"dirty": "uncommitted\n"})
    patch = fleet.patch(fleet.snapshot(folder), WORK | {"dirty": "uncommitted\nrun\n"})
    write(folder, {"a": lines(l8="near")})
    apply_to_folder(patch, folder, Source())
    assert (folder / "a").read_text() == lines(l8="near", l10="run")
    assert (folder / "dirty").read_text() == "uncommitted\nrun\n"
    assert git(project, "diff", "--cached") == ""


@pytest.mark.parametrize(
    "since",
    [{"a": lines(l10="user")}, {"new/file": "user"}, {"new": "a file"}, {"new/file/f": ""}, "ln -s .. new"],
)
def test_a_conflict_changes_nothing(fleet, project, since):
    patch = fleet.patch(fleet.snapshot(write(project, {"a": lines()})), WORK)
    act(project, since)
    before = everything(project)
    with pytest.raises(Conflict, match=r"conflicts with|is in the way"):
        apply_to_folder(patch, project, kept(lines()))
    assert everything(project) == before
    assert not (project.parent / "file").exists()


@pytest.mark.parametrize(
    ("fault", "seen"), [(OSError("full"), OkstraError), (KeyboardInterrupt(), KeyboardInterrupt)]
)
def test_a_failure_at_any_step_is_undone(fleet, project, monkeypatch, fault, seen):
    patch = fleet.patch(fleet.snapshot(write(project, {"a": lines()})), WORK)
    before, rename = everything(project), Path.rename
    for failing in range(3):
        steps = iter(range(99))

        def faulty(source, target, steps=steps, failing=failing):
            if next(steps) == failing:
                raise fault
            return rename(source, target)

        monkeypatch.setattr(Path, "rename", faulty)
        with pytest.raises(seen):
            apply_to_folder(patch, project, Source())
        assert everything(project) == before


def test_a_patch_cannot_leave_the_folder_or_enter_git(project, tmp_path):
    commit(project, {"a": ""})
    before = everything(tmp_path)
    paths = ["../out", f"{tmp_path}/out", ".git/hooks/x", "d/.GIT/x", "git~1/x"]
    links = [creating("l", "120000", target) for target in ("..", ".git")]
    disguised = creating("fine").replace("+++ b/fine", "+++ b/../out")
    for patch in [*map(creating, paths), *links, disguised]:
        with pytest.raises(InvalidInput, match="refused"):
            apply_to_folder(creating("first") + patch, project, Source())
    assert everything(tmp_path) == before


def test_a_branch_starts_at_the_pinned_commit_and_disturbs_nothing(fleet, project):
    pinned = commit(project, {"sub/a": lines(), "sub/gone": "x", "top": ""})
    patch = fleet.patch(fleet.snapshot(project / "sub"), "rm gone; echo run >> a; chmod +x a")
    head = commit(project, {"sub/a": "rewritten"})
    act(project, "echo staged > top; git add top; echo dirty > top")
    before = exactly(project), (project / ".git/index").read_bytes()
    applied = apply_to_branch(patch, project / "sub", Source(pinned), name="fix/it", message="Fix\n")
    assert (exactly(project), (project / ".git/index").read_bytes()) == before
    assert git(project, "rev-parse", "HEAD", "fix/it^").split() == [head, pinned]
    assert git(project, "for-each-ref", "--format=%(refname)").split() == [
        "refs/heads/fix/it",
        "refs/heads/trunk",
    ]
    assert git(project, "diff", "--name-status", pinned, "fix/it") == "M\tsub/a\nD\tsub/gone"
    assert git(project, "show", "fix/it:sub/a") == lines() + "run"
    assert git(project, "log", "-1", "--format=%an", "fix/it") == "okstra-workers"
    assert not applied.notices
    for name in ("fix/it", "fix", "trunk/x"):
        with pytest.raises(Conflict, match="already exists"):
            apply_to_branch(patch, project / "sub", Source(pinned), name=name, message="")
    for name in ("", "-f", "a b", "HEAD", "@{-1}"):
        with pytest.raises(InvalidInput, match="cannot be a branch"):
            apply_to_branch(patch, project / "sub", Source(pinned), name=name, message="")


def test_a_branch_says_when_uncommitted_changes_matter(fleet, project):
    commit(project, {"a": lines()})
    write(project, {"a": lines(l30="dirty"), "untracked": "1"})
    for work in ({"a": lines(l30="run")}, {"untracked": "2"}):
        with pytest.raises(Conflict, match=f"needs uncommitted changes to {next(iter(work))}:"):
            branch(fleet, project, work)
    assert "uncommitted" in branch(fleet, project, {"a": lines(l1="run", l30="dirty")}).notices[0]
    assert git(project, "show", "fix:a") == lines(l1="run").strip()


def test_a_branch_never_swallows_a_folder_or_a_submodule(fleet, project):
    commit(project / "lib", {"f": "1"})
    commit(project, {"d/kept": "x"})
    shutil.rmtree(project / "d")
    with pytest.raises(Conflict, match="needs uncommitted changes"):
        branch(fleet, project, {"d": "a file"})
    with pytest.raises(Conflict, match="submodule lib"):
        branch(fleet, project, {"lib/new": "2"})


def test_a_branch_keeps_the_repositorys_line_endings_and_identity(fleet, project):
    commit(project, {".gitattributes": "* text eol=crlf\n", "a": "1\r\n2\r\n"})
    act(project, "git config user.name Me; git config user.email me@example.invalid")
    branch(fleet, project, {"a": "1\r\nrun\r\n2\r\n"})
    assert git(project, "show", "fix:a") == "1\nrun\n2"
    assert git(project, "log", "-1", "--format=%an", "fix") == "Me"


def test_without_the_pinned_commit_a_branch_starts_at_head(project):
    def attempt():
        return apply_to_branch(
            creating("new"), write(project, {}), Source("1" * 40), name="fix", message="Fix"
        )

    with pytest.raises(InvalidInput, match="needs a git repository"):
        attempt()
    git(project, "init")
    with pytest.raises(Conflict, match="no commit yet"):
        attempt()
    head = commit(project, {"a": ""})
    applied = attempt()
    assert applied.base == head
    assert "HEAD was used" in applied.notices[0]


def receipt(**fields):
    known = {"run_id": "r", "status": "unverified", "finished_at": "then", "patch": None, "workspace": None}
    return Receipt.model_construct(**known | fields)


def test_a_run_without_a_patch_is_explained_even_with_force():
    assert patch_of(receipt(patch="text"), force=False) == "text"
    for fields, reason in [({}, "changed no file"), ({"status": "running", "finished_at": None}, "still")]:
        with pytest.raises(Conflict, match=reason):
            patch_of(receipt(**fields), force=True)
