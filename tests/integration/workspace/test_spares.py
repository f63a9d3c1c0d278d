"""A checkout takes files from a used one, and cannot be told from one that was written afresh."""

import os

import pytest

from okstra_workers.workspace import spares
from tests.integration.workspace.test_history import everything_in
from tests.support.repositories import act, commit, exactly, git, several_chunks, write

TAMPERING = """
    cp -p d0/f0 ../was; printf X | dd of=d0/f0 conv=notrunc; touch -r ../was d0/f0
    chmod +x d0/f1; ln d0/f2 ../linked; rm d0/f3; ln -s f4 d0/f3
    echo CANARY > d1/new; mkdir d1/empty; chmod 700 d2
    mv d3 ../moved; ln -s ../moved d3
    echo CANARY > secret; git add secret; git commit -m CANARY; git config core.pager evil
    for pack in .git/objects/pack/*.pack; do chmod u+w $pack; echo CANARY >> $pack; done
"""


@pytest.fixture
def pin(fleet, project):
    commit(project, several_chunks() | {"d1/private.txt": "CANARY"})
    (project / "d1/link").symlink_to("f6")
    commit(project, {"top": "1"})
    return fleet.snapshot(project)


def identity(checkout, path="d4/f20"):
    found = (checkout.path / path).stat()
    return found.st_ino, found.st_mtime_ns


def described(checkout):
    names = {
        (os.path.relpath(path, checkout.path), path.lstat().st_mode | 0o200)
        for path in checkout.path.rglob("*")
    }
    git(checkout.path, "fsck", "--no-dangling")
    return names, exactly(checkout.path), git(checkout.path, "status", "--short"), git(checkout.path, "log")


def test_nothing_that_a_call_did_reaches_the_next(fleet, pin):
    with fleet.worker().writable_checkout(pin) as used:
        untouched = identity(used)
        act(used.path, TAMPERING)
    assert not used.path.parent.exists()
    with fleet.worker().writable_checkout(pin) as second, fleet.worker("new").writable_checkout(pin) as new:
        assert identity(second) == untouched
        assert described(second) == described(new)
        assert "evil" not in (second.path / ".git/config").read_text()
        assert all(path.stat().st_nlink == 1 for path in second.path.rglob("*") if path.is_file())
        assert second.changes().paths == []


def test_a_spare_that_was_changed_while_it_waited_gives_only_the_rest(fleet, project, pin):
    fleet.patch(pin, {})
    (spare,) = fleet.folder.rglob("spares/*/files")
    write(spare, {"d0/f0": "tampered", "d1/new": ""})
    assert fleet.merged(pin, []) == exactly(project)
    (record,) = fleet.folder.rglob("spares/*/record")
    record.write_bytes(record.read_bytes()[:100])
    assert fleet.merged(pin, []) == exactly(project)


def test_the_next_commit_has_its_own_files_and_none_that_it_leaves_out(fleet, project, pin):
    patch = fleet.patch(pin, {"d0/f1": "patched", "added": ""})
    with fleet.worker().writable_checkout(pin, [patch]) as used:
        untouched = identity(used)
    act(project, "rm -r d2 top; echo file > d2; mkdir top; echo 2 > top/a; chmod +x d3/f15")
    commit(project, {"d1/f5": "edited"})
    with fleet.worker().writable_checkout(fleet.snapshot(project, exclude=["private.txt"])) as second:
        (project / "d1/private.txt").unlink()
        assert identity(second) == untouched
        assert exactly(second.path) == exactly(project) and git(second.path, "status", "--short") == ""
        assert "CANARY" not in everything_in(second.path)
        write(second.path, {"d4/f20": "x" * (second.path / "d4/f20").stat().st_size})
        assert git(second.path, "diff", "--name-only") == "d4/f20" == second.changes().paths[0]


def test_packs_are_named_as_other_readers_of_git_expect_and_serve_again(fleet, pin):
    seen = []
    for _ in range(2):
        with fleet.worker().writable_checkout(pin) as checkout:
            packs = list(checkout.path.glob(".git/objects/pack/*.pack"))
            assert [pack.stem for pack in packs] == [f"pack-{p.read_bytes()[-20:].hex()}" for p in packs]
            seen.append({identity(checkout, pack) for pack in packs})
    assert len(seen[0]) > 2 and len(seen[1] - seen[0]) == 1  # That of the trees is always written.


def test_an_idle_reader_of_the_last_commit_is_used_too(fleet, project, pin):
    worker = fleet.worker()
    with worker.checkout(pin) as used:
        untouched = identity(used)
    with worker.checkout(fleet.snapshot(write(project, {"top": "2"}))) as second:
        assert (identity(second), exactly(second.path)) == (untouched, exactly(project))


@pytest.mark.parametrize("kind", ["checkout", "writable_checkout"])
def test_no_tenant_gets_another_s(fleet, pin, kind):
    checkout, seen = getattr(fleet.worker(), kind), []
    for owner in ("acme", "globex", "acme"):
        with checkout(pin, owner=owner) as used:
            seen.append(identity(used))
    assert seen[0] == seen[2] != seen[1]


def test_none_is_trusted_after_the_machine_has_restarted(fleet, pin, monkeypatch):
    with fleet.worker().writable_checkout(pin) as used:
        before = identity(used)
    monkeypatch.setattr(spares.psutil, "boot_time", lambda: 0.0)
    with fleet.worker().writable_checkout(pin) as second:
        assert identity(second) != before


def test_spares_are_bounded(fleet, pin):
    worker = fleet.worker(max_mb=1)
    for owner in "abc":
        with worker.writable_checkout(pin, owner=owner):
            pass
    assert len(list(fleet.folder.rglob("spares/*"))) == 1
