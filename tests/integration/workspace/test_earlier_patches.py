"""Applying a revision to files that may have the patch of a run which it continues."""

import pytest

from okstra_workers.model.errors import Conflict
from okstra_workers.workspace.applying import apply_to_branch, apply_to_folder, as_first_seen
from okstra_workers.workspace.originals import Source
from okstra_workers.workspace.weaving import Weaver
from tests.support.repositories import act, commit, contents, exactly, git, lines, write

FILES = {"a": lines(), "b": lines(), "old": "old\n" * 9, "run.sh": "true\n"}
FIRST = "sed -i 's/^line 5$/five/; s/^line 20$/twenty/' a; sed -i 's/^line 9$/nine/' b; seq 9 > new; rm old"
# It changes a line again, and takes back a line, a whole file's change, a new file and a deletion.
SECOND = "sed -i 's/^line 5$/FIVE/' a; echo other > other"


@pytest.fixture
def chain(fleet, project):
    """Gives the patches of these scripts, each against the original files, and what the last one makes."""
    source = Source(commit(project, FILES))

    def of(*works):
        pin = fleet.snapshot(project)
        patches = [fleet.patch(pin, work) or "" for work in works]
        return patches, source, fleet.merged(pin, list(filter(None, patches[-1:])))

    return of


@pytest.mark.parametrize(
    ("works", "had"),
    [
        ([FIRST, SECOND], None),
        ([FIRST, SECOND], 0),
        ([FIRST, "true"], 0),
        ([FIRST, SECOND, f"{FIRST}; echo more >> new"], 0),
        ([FIRST, SECOND, f"{FIRST}; echo more >> new"], 1),
        (["mv a moved; chmod +x run.sh", "mkdir moved; mv a moved/a; ln -sf b old"], 0),
        (["mv a moved", "echo more >> a"], 0),
        (["printf '\\0a' > bin", "printf '\\0b' > bin"], 0),
    ],
)
def test_the_files_become_the_revised_ones(chain, project, works, had):
    (*earlier, patch), source, revised = chain(*works)
    if had is not None:
        apply_to_folder(earlier[had], project, source)
    assert apply_to_folder(patch, project, source, earlier).notices == []
    assert exactly(project) == revised
    with pytest.raises(Conflict, match=r"already applied|does not have it"):
        apply_to_folder(patch, project, source, earlier)


@pytest.mark.parametrize(
    "works",
    [
        ["mv old moved", "echo alias > old"],
        ["rm run.sh", "mv old run.sh"],
        ["echo more >> a; mv old moved", "mv a old"],
        ["printf '\\0a' > a", "printf '\\0b' > a"],
        ["printf '\\0a' > a", "rm a; ln -sf b old", "echo back > a"],
    ],
)
def test_unfinished_work_of_successive_packets_is_applied_and_revised(fleet, project, works):
    source, pin, weaver, patches = Source(commit(project, FILES)), fleet.snapshot(project), Weaver(), []
    for work in works:
        patch = fleet.patch(pin, work, patches)
        weaver.add(patch, patch, patches)
        patches.append(patch)
    apply_to_folder(weaver.patch(), project, source)
    assert exactly(project) == fleet.merged(pin, patches)
    revised = fleet.patch(pin, works[0])
    apply_to_folder(revised, project, source, [weaver.patch()])
    assert exactly(project) == fleet.merged(pin, [revised])


def test_further_edits_are_kept_or_conflict(chain, project):
    (first, second), source, _ = chain(FIRST, SECOND)
    apply_to_folder(first, project, source)
    commit(project, {"a": lines(l5="mine", l20="twenty", l30="mine")})
    before = exactly(project)
    with pytest.raises(Conflict, match="conflicts with a in"):
        apply_to_folder(second, project, source, [first])
    assert exactly(project) == before
    write(project, {"a": lines(l5="five", l20="twenty", l30="mine"), "b": lines(l1="mine", l9="nine")})
    apply_to_folder(second, project, source, [first])
    wanted = {"a": lines(l5="FIVE", l30="mine"), "b": lines(l1="mine"), "other": "other\n"}
    assert contents(project) == FILES | wanted


def test_an_edited_file_is_not_taken_back(chain, project):
    (first, second), source, _ = chain(FIRST, SECOND)
    apply_to_folder(first, project, source)
    act(project, "echo mine >> new")
    with pytest.raises(Conflict, match="conflicts with new in"):
        apply_to_folder(second, project, source, [first])


def test_new_files_that_git_left_behind_do_not_pass_for_the_whole_patch(chain, project):
    (first, second), source, revised = chain(FIRST, f"{FIRST}; echo more >> new")
    apply_to_folder(first, project, source)
    git(project, "checkout", ".")
    apply_to_folder(second, project, source, [first])
    assert exactly(project) == revised


def test_what_was_undone_stays_so_unless_that_is_most_of_the_patch(chain, project):
    (first, second), source, _ = chain(FIRST, f"{FIRST}; echo other > other")
    write(project, {"b": lines(l9="nine")})
    with pytest.raises(Conflict, match="a small part of an earlier patch"):
        apply_to_folder(second, project, source, [first])
    apply_to_folder(first, project, source)
    git(project, "checkout", "b")
    applied = apply_to_folder(second, project, source, [first])
    assert (applied.paths, contents(project)["b"]) == (["other"], lines())
    assert "undone changes of the earlier patch in b" in applied.notices[0]


@pytest.mark.parametrize("is_pinned", [True, False])
def test_a_branch_has_the_revised_files(chain, project, is_pinned):
    (first, second), source, revised = chain(FIRST, SECOND)
    apply_to_folder(first, project, source)
    head = commit(project, {})
    given = source if is_pinned else Source("1" * 40)
    applied = apply_to_branch(second, project, given, [first], name="fix", message="Fix\n")
    git(project, "checkout", "fix")
    assert (applied.base, exactly(project)) == (source.commit if is_pinned else head, revised)


def test_a_checkout_with_other_line_endings_is_revised_in_its_own_form(fleet, project, tmp_path):
    commit(project, FILES)
    pin, clone = fleet.pin(project), tmp_path / "clone"
    git(tmp_path, "clone", "-c", "core.autocrlf=true", project, clone)
    first, second = fleet.patch(pin, FIRST), fleet.patch(pin, f"{SECOND}; seq 10 > new")
    apply_to_folder(first, clone, Source(pin.commit, True))
    apply_to_folder(second, clone, Source(pin.commit, True), [first])
    revised = fleet.merged(pin, [second])
    assert exactly(clone) == {path: (text.replace(b"\n", b"\r\n"), 0) for path, (text, _) in revised.items()}


def test_the_originals_are_found_under_an_applied_patch_with_no_repository(fleet, project):
    pin = fleet.snapshot(write(project, FILES))
    patches = [fleet.patch(pin, FIRST), fleet.patch(pin, SECOND)]
    apply_to_folder(patches[1], project, Source())
    found = {
        path: file and file.content.decode() for path, file in as_first_seen(patches, project, None).items()
    }
    assert found == {"a": FILES["a"], "b": FILES["b"], "old": FILES["old"], "new": None, "other": None}
