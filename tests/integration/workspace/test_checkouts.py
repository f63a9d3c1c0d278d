import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from okstra_workers.model.chunks import digest_of_list
from okstra_workers.model.errors import Unreachable, WorkspaceUnavailable
from okstra_workers.model.pins import WorkspacePin
from okstra_workers.workspace.archive import MB, Entry, Kind
from okstra_workers.workspace.checkouts import Workspaces
from tests.support.repositories import chunks_of, contents, unprivileged_folder, write

HOLDER = """
import pathlib, sys
from okstra_workers.model.pins import WorkspacePin
from okstra_workers.workspace.checkouts import Workspaces
pin = WorkspacePin.model_validate_json(sys.argv[2])
with Workspaces(pathlib.Path(sys.argv[1]), None, 1).checkout(pin) as checkout:
    print(checkout.path, flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def pin(fleet, project):
    return fleet.snapshot(write(project, {"d/a": "original"}))


def test_writers_at_once_share_one_fetch_and_no_file(fleet, pin):
    everyone = threading.Barrier(13, timeout=30)

    def attempt(number):
        with fleet.worker().checkout(pin) as checkout:
            folder = checkout.path
            write(folder, {"d/a": str(number)})
            everyone.wait()
            seen = contents(folder)
        assert not folder.exists()
        return seen

    with ThreadPoolExecutor(13) as pool:
        assert list(pool.map(attempt, range(13))) == [{"d/a": str(number)} for number in range(13)]
    assert fleet.files(pin) == {"d/a": "original"}
    assert fleet.fetched == pin.chunks


def test_a_damaged_or_cleared_cache_is_filled_again(fleet, pin):
    worker = fleet.worker()
    fleet.files(pin)
    (archive,) = fleet.folder.rglob("chunks/*")
    archive.write_bytes(archive.read_bytes().replace(b"original", b"tampered"))
    assert fleet.files(pin) == {"d/a": "original"}
    shutil.rmtree(fleet.folder)
    with worker.checkout(pin) as checkout:
        folder = checkout.path
        assert contents(folder) == {"d/a": "original"}


def test_wrong_and_missing_chunks_are_refused(fleet, pin):
    fleet.chunks[pin.chunks[0]] += b"!"
    with pytest.raises(WorkspaceUnavailable, match="does not match"):
        fleet.files(pin)
    fleet.chunks.clear()
    with pytest.raises(WorkspaceUnavailable, match="no longer stored"):
        fleet.files(pin)


def test_a_newer_format_asks_for_an_upgrade(fleet):
    digest = fleet.put(b"okstra.snapshot.v2\n")
    with pytest.raises(WorkspaceUnavailable, match="upgrade"):
        fleet.files(WorkspacePin(digest=digest, chunks=[digest]))


def test_errors_of_the_store_and_of_the_attempt_pass_through(fleet, pin):
    def outage(digest):
        raise Unreachable("down")

    with pytest.raises(Unreachable), Workspaces(fleet.folder, outage, 1).checkout(pin):
        pass
    with pytest.raises(FileNotFoundError), fleet.worker().checkout(pin) as checkout:
        folder = checkout.path
        (folder / "missing").read_text()
    assert not list(fleet.folder.rglob("scratch/*"))


@pytest.mark.parametrize(
    "entries",
    [
        [("../../escaped", Kind.FILE, "")],
        [("{outside}/escaped", Kind.FILE, "")],
        [(".Git/config", Kind.FILE, "")],
        [("link", Kind.LINK, "{outside}"), ("link/escaped", Kind.FILE, "")],
        [("link", Kind.LINK, "{outside}"), ("link/escaped", Kind.LINK, "x")],
        [("link", Kind.LINK, "{outside}/escaped"), ("link", Kind.FILE, "")],
        [("here", Kind.LINK, "."), ("up", Kind.LINK, "here/..")],
        [(".okstra-attachments/escaped", Kind.FILE, "")],
    ],
)
def test_a_snapshot_cannot_reach_outside(fleet, tmp_path, entries):
    stored = chunks_of(
        Entry(path.format(outside=tmp_path), kind, text.format(outside=tmp_path).encode())
        for path, kind, text in entries
    )
    digest = digest_of_list(chunks := list(map(fleet.put, stored)))
    with pytest.raises(WorkspaceUnavailable):
        fleet.files(WorkspacePin(digest=digest, chunks=chunks))
    assert not [path for path in tmp_path.rglob("*") if path.name == "escaped"]


def test_only_a_dead_workers_checkouts_are_cleared(fleet, pin):
    fleet.files(pin)
    command = [sys.executable, "-c", HOLDER, fleet.folder / "first", pin.model_dump_json()]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as other:
        folder = Path(other.stdout.readline().strip())
        fleet.worker()
        assert (folder / "d").is_dir()
        other.kill()
    fleet.worker()
    assert not (folder / "d").is_dir()


def test_folders_that_an_attempt_closed_are_removed(fleet, pin):
    with unprivileged_folder() as cache:
        with Workspaces(cache, fleet.get, 1).checkout(pin) as checkout:
            folder = checkout.path
            (folder / "d").chmod(0)
        assert not folder.exists()


def test_state_kept_inside_the_workspace_is_not_part_of_it(fleet, project, pin):
    with Workspaces(project / "cache", fleet.get, 1).checkout(pin):
        assert fleet.snapshot(project) == pin


def test_the_cache_is_bounded(fleet, project):
    worker = fleet.worker(max_mb=0.1)
    for number in range(20):
        with worker.checkout(fleet.snapshot(write(project, {"a": bytes([number]) * 100_000}))):
            pass
    assert 0.25 * MB < sum(path.stat().st_size for path in fleet.folder.rglob("chunks/*")) <= 0.4 * MB


def test_a_cache_that_cannot_be_written_is_explained(fleet, pin):
    shutil.rmtree(fleet.folder, ignore_errors=True)
    fleet.folder.touch()
    with pytest.raises(WorkspaceUnavailable, match="can write to"):
        fleet.files(pin)
