"""Merging without the files, held against git's own merge and `git apply`."""

import random

import pytest

from okstra_workers.model.errors import PatchConflict
from okstra_workers.workspace.archive import Kind
from okstra_workers.workspace.merging import merge_patches
from okstra_workers.workspace.patches import BadPatch, split_patch
from okstra_workers.workspace.plumbing import Plumbing
from okstra_workers.workspace.trees import File
from okstra_workers.workspace.weaving import Clash, Weaver

LINES = [f"line {number}\n" for number in range(40)]
NOISE = random.Random(0).randbytes(200_000)


def file(text, kind=Kind.FILE):
    return File(kind, text if isinstance(text, bytes) else "".join(text).encode())


def edited(*changes, lines=LINES):
    """Each change is a start, a stop and new lines."""
    lines = list(lines)
    for start, stop, new in sorted(changes, reverse=True):
        lines[start:stop] = new
    return file(lines)


def spliced(*places):
    """Git gives such a change as a delta."""
    content = NOISE
    for place in places:
        content = content[:place] + b"new" * 99 + content[place + 5 :]
    return file(content)


BASE = {"f": file(LINES), "b": file(b"\0one"), "open end": file("1\n2"), "large": file(NOISE)}
TOP, MIDDLE, END = (0, 0, ["top\n"]), (20, 21, ["middle\r\n"]), (40, 40, ["end"])


@pytest.fixture
def git(tmp_path):
    return Plumbing(tmp_path)


def after(files, edits):
    return {path: each for path, each in (files | edits).items() if each}


def woven(git, *versions, in_sequence):
    weaver, before = Weaver(), BASE
    for number, edits in enumerate(versions):
        upstream = map(str, range(number * in_sequence))
        weaver.add(str(number), git.diff(before, after(before, edits)), list(upstream))
        before = after(before, edits) if in_sequence else BASE
    if not (patch := weaver.patch().encode()):
        return BASE
    assert split_patch(patch, may_reuse_names=True)  # as `apply` reads it
    made = git.apply(BASE, patch)
    if b"GIT binary patch" in patch:
        assert git.apply(made, patch, "--reverse") == BASE
    return made


@pytest.mark.parametrize(
    "versions",
    [
        [{"f": edited(TOP)}, {"f": edited(TOP, MIDDLE)}, {"f": edited(MIDDLE, END)}],
        [{"f": edited(MIDDLE)}, {"f": BASE["f"]}],
        [{"f": edited(TOP)}, {"f": None}],
        [{"f": None}, {"f": file("anew\n")}],
        [{"é new": file("1\n")}, {"é new": file("1\n2\n", Kind.EXECUTABLE)}],
        [{"new": file("")}, {"new": file("1\n")}, {"new": None}],
        [
            {"f": edited(TOP)},
            {"f": None, "d/g": edited(TOP)},
            {"d/g": edited(TOP, END), "f": file("other\n")},
        ],
        [{"open end": file("1\n2\n3")}, {"open end": file("0\n1\n2\n3\n")}],
        [{"b": file(b"\0two")}, {"b": file(b"\0three")}],
        [{"b": file(b"\0two")}, {"b": BASE["b"]}],
        [{"b": file(b"\0two")}, {"b": None}],
        [{"b": None}, {"b": file("text\n")}, {"b": file("more\ntext")}],
        [{"n": file(b"\0new")}, {"n": None}],
        [{"n": file("text\n")}, {"n": file(b"\0new", Kind.EXECUTABLE)}],
        [{"large": spliced(9)}, {"large": spliced(9, 70_000)}, {"large": spliced(70_000, 140_000)}],
        [{"large": None, "moved": BASE["large"]}, {"moved": spliced(9)}, {"moved": spliced(99)}],
        [{"large": spliced(9)}, {"large": None, "moved": spliced(9)}],
        [{"f": edited(TOP, MIDDLE)}, {"f": file(b"\0two")}],
        [{"f": edited(TOP)}, {"f": file("b", Kind.LINK)}],
        [{"f": file("b", Kind.LINK)}, {"f": file("large", Kind.LINK)}],
        [{"f": file("b", Kind.LINK)}, {"f": edited(TOP)}],
        [{"f": edited(TOP)}, {"f": None}, {"f": file("b", Kind.LINK)}],
        [{"f": None}, {"f/inner": file("1\n")}],
    ],
)
def test_patches_in_sequence_give_the_last_version(git, versions):
    expected = BASE
    for edits in versions:
        expected = after(expected, edits)
    assert woven(git, *versions, in_sequence=True) == expected


@pytest.mark.parametrize(
    ("versions", "merged"),
    [
        ([{"f": edited(MIDDLE)}, {"f": edited((22, 23, []))}], {"f": edited(MIDDLE, (22, 23, []))}),
        ([{"f": edited(MIDDLE, TOP)}, {"f": edited(MIDDLE, END)}], {"f": edited(TOP, MIDDLE, END)}),
        ([{"f": None, "g": BASE["f"]}, {"f": edited(END)}], {"f": None, "g": edited(END)}),
        ([{"f": file(LINES, Kind.EXECUTABLE)}, {"f": edited()}], {"f": file(LINES, Kind.EXECUTABLE)}),
        ([{"n": file("1\n"), "b": file(b"\0two"), "f": None}] * 2, None),
    ],
)
def test_patches_side_by_side_are_merged(git, versions, merged):
    assert woven(git, *versions, in_sequence=False) == after(BASE, merged or versions[0])


@pytest.mark.parametrize(
    "versions",
    [
        [{"f": edited(MIDDLE)}, {"f": edited((20, 21, ["other\n"]))}],
        [{"f": edited(MIDDLE)}, {"f": edited((21, 22, []))}],
        [{"f": edited(END)}, {"f": edited((40, 40, ["other"]))}],
        [{"f": edited(END)}, {"f": None}],
        [{"f": None, "g": BASE["f"]}, {"f": None, "h": BASE["f"]}],
        [{"f": None, "g": BASE["f"]}, {"g": file("other\n")}],
        [{"n": file("1\n")}, {"n": file("2\n")}],
        [{"n": file("1\n")}, {"n/inner": file("2\n")}],
        [{"n/inner": file("1\n")}, {"n": file("2\n")}],
        [{"b": file(b"\0two")}, {"b": file(b"\0three")}],
    ],
)
def test_conflicts(git, versions):
    with pytest.raises(Clash):
        woven(git, *versions, in_sequence=False)


def test_lines_and_a_delta_in_one_file_are_refused(git):
    text = [f"{number * 7919}\n" for number in range(999)]
    first, second = edited(TOP, lines=text), edited(TOP, (500, 500, ["\0"]), lines=text)
    weaver = Weaver()
    weaver.add("a", git.diff({"f": file(text)}, {"f": first}), [])
    with pytest.raises(BadPatch, match="by lines"):
        weaver.add("b", git.diff({"f": first}, {"f": second}), ["a"])
    assert git.apply({"f": file(text)}, weaver.patch().encode()) == {"f": first}


@pytest.mark.parametrize("seeds", [range(3), pytest.param(range(3, 40), marks=pytest.mark.soak)])
def test_random_graphs_of_patches_merge_as_git_merges_them(git, seeds):
    for seed in seeds:
        draw, weaver, patches, upstreams = random.Random(seed), Weaver(), {}, {}

        def by_git(names, patches=patches):
            return after(BASE, merge_patches(BASE.get, [patches[name] for name in sorted(names)], git))

        for name in "abcde":
            needs = [need for need in upstreams if draw.random() < 0.4]
            upstream = {*needs, *(further for need in needs for further in upstreams[need])}
            before = by_git(upstream)
            lines = before["f"].content.decode().splitlines(keepends=True)
            starts = {draw.randrange(len(lines) + 1) for _ in range(2)}
            changes = [
                (
                    start,
                    start + draw.randrange(3),
                    [f"{name} {start} {n}\n" for n in range(draw.randrange(3))],
                )
                for start in starts
            ]
            patches[name] = git.diff(before, before | {"f": edited(*changes, lines=lines)})
            try:
                expected = by_git([*upstreams, name])
            except PatchConflict:
                expected = None
            try:
                weaver.add(name, patches[name], upstream)
            except Clash:
                assert expected is None, seed
                continue
            assert (git.apply(BASE, weaver.patch().encode()) if weaver.patch() else BASE) == expected, seed
            upstreams[name] = upstream
