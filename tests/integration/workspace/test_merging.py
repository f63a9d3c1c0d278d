import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from okstra_workers.model.errors import PatchConflict, WorkspaceUnavailable
from okstra_workers.workspace import merging
from tests.support.repositories import act, lines, write


@pytest.fixture
def pin(fleet, project):
    return fleet.snapshot(write(project, {"a": lines(), "image": b"\0"}))


def text(fleet, pin, patches, path="a"):
    return fleet.merged(pin, [fleet.worker().combine(pin, patches).patch])[path][0].decode()


def test_thirteen_writers_at_once_lose_no_change(fleet, pin):
    worker, everyone = fleet.worker(), threading.Barrier(13, timeout=60)

    def attempt(number):
        with worker.writable_checkout(pin) as checkout:
            everyone.wait()
            write(checkout.path, {"a": lines(**{f"l{2 * number + 1}": "mine"}), f"own/{number}": str(number)})
            act(checkout.path, "git add -A; git commit -m work")
            return checkout.changes().patch

    with ThreadPoolExecutor(13) as pool:
        combined = worker.combine(pin, list(pool.map(attempt, range(13))))
    assert len(combined.paths) == 14
    assert text(fleet, pin, [combined.patch]) == lines(**{f"l{2 * n + 1}": "mine" for n in range(13)})


def test_a_patch_may_rest_on_any_choice_of_earlier_ones(fleet, pin, monkeypatch):
    first, other, third = (fleet.patch(pin, {"a": lines(**{line: "x"})}) for line in ("l1", "l3", "l30"))
    last = fleet.patch(pin, {"a": lines(l1="y", l30="y")}, [first, third])
    assert text(fleet, pin, [first, other, "", third, last]) == lines(l1="y", l3="x", l30="y")
    monkeypatch.setattr(merging, "MAX_TRIAL_MERGES", 0)
    far = fleet.patch(pin, {"a": lines(l1="x", l15="z", l30="x")}, [first, third])
    with pytest.raises(PatchConflict) as caught:  # with its original not found, it is redone on top of all
        text(fleet, pin, [first, other, third, far])
    assert (caught.value.later, caught.value.earlier) == (3, [0, 1, 2])


def test_edits_follow_a_rename_and_keep_a_mode(fleet, pin):
    move, edit, mode = (fleet.patch(pin, work) for work in ("mv a b", {"a": lines(l5="x")}, "chmod +x a"))
    for patches in ([move, edit, mode], [mode, edit, move], [edit, move, move, mode, edit]):
        assert fleet.merged(pin, patches) == {"b": (lines(l5="x").encode(), 0o100), "image": (b"\0", 0)}


def test_a_change_that_is_taken_back_leaves_nothing(fleet, pin):
    first = fleet.patch(pin, "mv a b; echo x > new")
    combined = fleet.worker().combine(pin, [first, fleet.patch(pin, "mv b a; rm new", [first])])
    assert (combined.patch, combined.paths) == ("", [])


@pytest.mark.parametrize(
    ("first", "second", "paths"),
    [
        ({"a": lines(l5="x")}, {"a": lines(l5="y")}, ["a"]),
        ("rm a", {"a": lines(l5="y")}, ["a"]),
        ({"a": lines(l5="y")}, "rm a", ["a"]),
        ({"new": "x"}, {"new": "y"}, ["new"]),
        ({"image": b"\0x"}, {"image": b"\0y"}, ["image"]),
        ({"new": "x"}, {"new/f": "y"}, ["new", "new/f"]),
        ("mv a b", "mv a c", ["a", "b", "c"]),
        ("rm a", "mv a c", ["a", "c"]),
        ({"c": "x"}, "mv a c", ["a", "c"]),
    ],
)
def test_a_conflict_names_both_patches(fleet, pin, first, second, paths):
    patches = ["", fleet.patch(pin, first), fleet.patch(pin, second)]
    with pytest.raises(PatchConflict) as caught, fleet.worker().writable_checkout(pin, patches):
        pass
    assert (caught.value.later, caught.value.earlier, caught.value.paths) == (2, [1], paths)
    assert not list(fleet.folder.rglob("scratch/*"))


def test_links_that_leave_only_together_are_named(fleet, pin):
    patches = [fleet.patch(pin, "ln -s . here"), fleet.patch(pin, "ln -s here/.. up")]
    assert fleet.worker().combine(pin, patches).escaping_links == ["up"]


def test_a_damaged_patch_is_explained(fleet, pin):
    for patch in ("words", fleet.patch(pin, {"a": lines(l5="x")})[:-20]):
        with pytest.raises(WorkspaceUnavailable, match="A patch cannot be used"):
            fleet.worker().combine(pin, [patch])
