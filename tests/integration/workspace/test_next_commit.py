"""The second snapshot of a folder costs about its diff, and is what a first would have been."""

import os
import random
import shutil
import subprocess
import time

import pytest

from okstra_workers.config.masking import learn_variables
from okstra_workers.model.base import digest_of
from okstra_workers.model.errors import WorkspaceUnavailable
from okstra_workers.model.job import Workspace
from okstra_workers.workspace import folder, selection
from okstra_workers.workspace.archive import MB
from okstra_workers.workspace.cache import clear_unused
from okstra_workers.workspace.excerpts import Excerpts
from okstra_workers.workspace.folder import snapshot_folder
from tests.support.fleet import until
from tests.support.repositories import commit, contents, git, several_chunks, write

KEY = "sk-a-configured-key-0123456789"


@pytest.fixture
def settled(monkeypatch):
    """Waits until what was written counts as no longer being edited."""
    monkeypatch.setattr(folder, "COARSEST_CLOCK_SECONDS", 0.02)

    def wait():
        start = time.time()
        until(lambda: time.time() > start + 0.02)

    return wait


@pytest.fixture
def reads(monkeypatch):
    paths, read = [], selection.Selection.read
    monkeypatch.setattr(
        selection.Selection, "read", lambda own, each: paths.append(each.path) or read(own, each)
    )
    return paths


@pytest.fixture
def first(fleet, project, settled):
    write(project, several_chunks())
    settled()
    return fleet.snapshot(project)


def afresh(fleet, project):
    return snapshot_folder(Workspace(path=str(project)), 256, fleet)


def test_only_a_changed_segment_is_read_and_fetched(fleet, project, first, reads):
    fleet.files(first)
    assert (fleet.snapshot(project), reads) == (first, [])
    fleet.fetched.clear()
    second = fleet.snapshot(write(project, {"d2/f12": "edited"}))
    assert "d2/f12" in reads and len(reads) < 20
    assert fleet.files(second) == contents(project)
    assert 1 <= len(fleet.fetched) <= 2


def test_an_edit_that_restores_size_and_mtime_is_seen(fleet, project, first, settled):
    before = (file := project / "d2/f12").stat()
    file.write_text("x" * before.st_size)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    settled()
    assert fleet.snapshot(project) == afresh(fleet, project) != first


def test_a_file_that_was_just_written_is_read_each_time(fleet, project, reads, monkeypatch):
    monkeypatch.setattr(folder, "COARSEST_CLOCK_SECONDS", 3600)
    fleet.snapshot(write(project, files := several_chunks()))
    fleet.snapshot(project)
    assert len(reads) == 2 * len(files)


def test_any_series_of_edits_gives_what_reading_everything_gives(fleet, project, first, settled):
    draw = random.Random(1)
    for _ in range(12):
        path = project / draw.choice([*several_chunks(), "a", "d1/.env", "d3/f", "z"])
        path.unlink(missing_ok=True)
        if text := draw.choice(["", "small", "x" * 2 * MB, "-----BEGIN PRIVATE KEY-----" + "\n" * 600_000]):
            path.write_text(text)
        settled()
        assert fleet.snapshot(project) == afresh(fleet, project)


def test_a_secret_that_is_learnt_later_is_looked_for_everywhere(fleet, project, settled):
    write(project, several_chunks() | {"d2/key": KEY})
    settled()
    before = fleet.snapshot(project)
    assert "d2/key" in fleet.files(before)
    learn_variables({"MY_KEY": KEY})
    fleet.chunks.clear()
    assert "d2/key" not in fleet.files(before) and "d2/key" in fleet.snapshot(project).notices[0]
    assert KEY.encode() not in b"".join(fleet.chunks.values())


def test_what_the_store_has_lost_is_stored_again(fleet, project, first):
    del fleet.chunks[first.chunks[2]]
    assert fleet.files(fleet.snapshot(project)) == contents(project)


def test_notes_that_are_damaged_or_cannot_be_written_cost_only_time(fleet, project, first):
    fleet.files(first)
    for note in fleet.folder.rglob("notes/*"):
        note.write_bytes(note.read_bytes().replace(b"1", b"2"))
    assert fleet.snapshot(project) == first and fleet.files(first) == contents(project)
    shutil.rmtree(fleet.folder)
    fleet.folder.touch()
    assert fleet.snapshot(project) == first


def test_the_next_commit_shares_most_of_the_history(fleet, project):
    draw, stream = random.Random(1), b""
    for number in range(230):
        text = draw.randbytes(5000)
        stream += b"commit refs/heads/trunk\ncommitter A <a@b> %d +0000\ndata 0\n" % number
        stream += b"M 100644 inline d%d/a\ndata 5000\n%s\n" % (number % 7, text)
    git(write(project, {}), "init", "-b", "trunk")
    subprocess.run(["git", "-C", project, "fast-import", "--quiet"], input=stream, check=True)
    git(project, "reset", "--hard", "HEAD^")
    earlier = fleet.snapshot(project).all_chunks
    git(project, "reset", "--hard", "ORIG_HEAD")
    pin = fleet.snapshot(project)
    assert sum(len(fleet.chunks[chunk]) for chunk in pin.all_chunks if chunk not in earlier) < 200_000
    with fleet.worker().checkout(pin) as checkout:
        assert git(checkout.path, "log", "-199", "--stat") == git(project, "log", "-199", "--stat")
        git(checkout.path, "fsck")


def test_a_pin_of_format_1_has_the_digest_of_its_whole_archive(fleet, project):
    commit(project, several_chunks())
    pin, of_repo = fleet.snapshot(project), fleet.pin(project)
    whole = digest_of(b"".join(map(fleet.get, pin.chunks)))
    assert of_repo.archive_digest == whole
    for old in (pin, of_repo):
        fields = {"digest": whole, "extras": None, "extra_chunks": [], "archive_digest": None}
        assert fleet.files(old.model_copy(update=fields)) == contents(project)


def test_a_claimed_digest_gives_nobody_else_s_files(fleet, project, first, tmp_path):
    fleet.files(first)
    with pytest.raises(WorkspaceUnavailable, match="does not match"):
        fleet.files(
            fleet.snapshot(write(tmp_path / "own", {"a": ""})).model_copy(update={"digest": first.digest})
        )


def test_an_excerpt_reads_few_chunks(fleet, project):
    files = {f"{n:03}": str(n) * (2 * MB if n % 50 == 7 else 40_000) for n in range(120)}
    chunks = fleet.snapshot(write(project, files)).chunks
    assert [entry.path for entry in Excerpts(chunks, fleet.get).find(["090", "09"])] == ["090"]
    assert len(fleet.fetched) < len(chunks) / 2
    found = Excerpts(chunks, fleet.get).find(["", *files, "z"])
    assert {entry.path: entry.content.decode() for entry in found} == files


def test_clearing_the_cache_spares_what_is_recent_or_in_use(fleet, project, first):
    def kept():
        return {path.parent.name for path in (fleet.folder / "first/v1").glob("*/*")}

    fleet.files(first)
    clear_unused(fleet.folder / "first", 3600)
    assert {"chunks", "notes", "spares"} <= kept()
    worker = fleet.worker()
    with worker.writable_checkout(first) as checkout:
        fleet.chunks.clear()
        worker.make_room()
        write(checkout.path, {"d2/f12": "edited"})
        assert checkout.changes().paths == ["d2/f12"]
    clear_unused(fleet.folder / "first", 0)
    assert kept() <= {"locks", "chunks-turns"}
