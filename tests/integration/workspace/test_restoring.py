import pytest

from okstra_workers.workspace import capture
from okstra_workers.workspace.restoring import CannotRestore, restore, without
from tests.support.repositories import act, exactly, lines, write


@pytest.fixture
def pin(fleet, project):
    return fleet.snapshot(write(project, {"a": lines(), "b": lines(), "d/c": "c\n", "secret/kept": lines()}))


@pytest.fixture
def worker(fleet):
    return fleet.worker()


def patch_of(worker, pin, command, files=None, on=()):
    with worker.writable_checkout(pin, on) as checkout:
        act(checkout.path, command)
        write(checkout.path, files or {})
        return checkout.changes().patch


def test_restored_work_is_the_next_captures_own(worker, pin):
    with worker.writable_checkout(pin) as first:
        act(first.path, "mv a moved; rm -r d; echo file > d; chmod +x b; ln -s b link")
        write(first.path, {"binary": b"\0\1", "é": "new\n"})
        made, files = first.changes(), exactly(first.path)
    with worker.writable_checkout(pin) as second:
        restored = restore(second, made.patch)
        assert (exactly(second.path), second.changes()) == (files, made)
    assert (restored.patch, restored.paths, restored.taken_out) == (made.patch, made.paths, [])


def test_what_is_forbidden_or_leads_outside_is_taken_out_and_a_rename_stays_whole(worker, pin):
    patch = patch_of(worker, pin, "mv a secret/a; echo 1 > secret/kept; ln -s /etc out; echo 2 > b")
    with worker.writable_checkout(pin) as checkout:
        restored = restore(checkout, patch, None, lambda paths: [p for p in paths if p.startswith("secret/")])
        assert checkout.changes().paths == ["b"]
    assert restored.taken_out == ["a", "out", "secret/a", "secret/kept"]
    assert without(patch, ["secret/a", "secret/kept", "out"]) == (restored.patch, ["b"])


def test_on_other_upstream_work_it_is_merged_file_by_file(worker, pin):
    old = patch_of(worker, pin, "true", {"a": lines(l1="old")})
    own = patch_of(worker, pin, "true", {"a": lines(l1="old", l9="own"), "b": lines(l5="own")}, [old])
    new = patch_of(worker, pin, "true", {"a": lines(l1="new"), "b": lines(l5="theirs")})
    with worker.writable_checkout(pin, [new]) as checkout:
        restored = restore(checkout, own, [old])
        assert (checkout.path / "a").read_text() == lines(l1="new", l9="own")
        assert (checkout.path / "b").read_text() == lines(l5="theirs")
    assert (restored.paths, restored.taken_out) == (["a"], [])
    assert restored.unmerged == without(own, ["a"])[0]


@pytest.mark.parametrize(
    "damage",
    [
        lambda patch: "noise\n" + patch,
        lambda patch: patch.replace("-c\n", "-other\n"),
        lambda patch: patch.replace("d/c", "d/gone"),
        lambda patch: patch.replace("d/c", "../c"),
    ],
)
def test_a_damaged_patch_changes_nothing(worker, pin, damage):
    patch = patch_of(worker, pin, "echo 1 > a; echo 2 > d/c")
    with worker.writable_checkout(pin) as checkout:
        with pytest.raises(CannotRestore):
            restore(checkout, damage(patch))
        assert checkout.changes().paths == []


def test_changes_that_are_too_large_still_give_a_patch_of_the_rest(worker, pin, monkeypatch):
    monkeypatch.setattr(capture, "MAX_PATCH_BYTES", 5000)
    with worker.writable_checkout(pin) as checkout:
        write(checkout.path, {"d/c": "mended\n", "bundle.js": "generated\n" * 1000, "new": "small\n"})
        changes = checkout.changes()
    assert "too large" in changes.problems[0]
    assert without(changes.patch, [])[1] == ["d/c", "new"]


def test_a_file_that_is_written_during_a_look_is_looked_at_again(worker, pin, monkeypatch):
    read_file = capture.read_file

    def finishing(root, path):
        found = read_file(root, path)
        if found.content == b"half":
            (root / path).write_text("half and whole\n")
        return found

    monkeypatch.setattr(capture, "read_file", finishing)
    with worker.writable_checkout(pin) as checkout:
        write(checkout.path, {"new": "half"})
        assert "+half and whole" in checkout.changes_so_far().patch
        (checkout.path / "a").unlink()
        assert checkout.changes_so_far().paths == ["a", "new"]


def test_a_folder_that_becomes_a_link_during_a_look_is_not_followed(worker, pin, tmp_path, monkeypatch):
    outside, survey = write(tmp_path / "outside", {"c": "private\n"}), capture.survey

    def swapping(root, tracked):
        found = survey(root, tracked)
        act(root, f"mv d e; ln -s {outside} d")
        return found

    with worker.writable_checkout(pin) as checkout:
        write(checkout.path, {"d/c": "changed\n"})
        monkeypatch.setattr(capture, "survey", swapping)
        changes = checkout.changes()
    assert (changes.patch, changes.paths) == ("", ["d/c"])
