import os

import pytest

from okstra_workers.model.checks import Changes
from okstra_workers.workspace.pool import MAX_IDLE_CHECKOUTS
from tests.support.repositories import act, contents, write


@pytest.fixture
def pin(fleet, project):
    return fleet.snapshot(write(project, {"d/a": "original", ".gitignore": "*.log"}))


def used(worker, pin, patches=()):
    with worker.checkout(pin, patches) as checkout:
        assert checkout.changes() == Changes()
        assert set(checkout.files()) == set(contents(checkout.path))
        return checkout.path


def test_an_untouched_checkout_is_reused_by_one_reader_at_a_time(fleet, pin):
    worker = fleet.worker()
    first = used(worker, pin)
    assert used(worker, pin, [fleet.patch(pin, {"new": ""})]) != first
    with worker.checkout(pin) as again:
        assert again.path == first != used(worker, pin)
    del worker
    assert not list(fleet.folder.rglob("scratch/*"))


@pytest.mark.parametrize(
    ("work", "paths"),
    [
        ("rm d/a", ["d/a"]),
        ("chmod +x d/a", ["d/a"]),
        ("chmod 700 d", ["d"]),
        ("mkdir empty", ["empty"]),
        ("touch x.log", ["x.log"]),
        ("git config core.fsmonitor x", []),
    ],
)
def test_any_change_is_reported_and_never_handed_on(fleet, pin, work, paths):
    worker = fleet.worker()
    with worker.checkout(pin) as checkout:
        act(checkout.path, work)
        assert (checkout.changes().paths, checkout.changes().patch) == (paths, "")
        assert "x.log" not in checkout.files()
    assert not checkout.path.exists()


def test_an_edit_that_restores_size_and_mtime_shows(fleet, pin):
    with fleet.worker().checkout(pin) as checkout:
        before = (checkout.path / "d/a").stat()
        write(checkout.path, {"d/a": "tampered"})
        os.utime(checkout.path / "d/a", ns=(before.st_atime_ns, before.st_mtime_ns))
        assert checkout.changes().paths == ["d/a"]


def test_a_write_after_the_attempt_is_not_handed_on(fleet, pin):
    worker = fleet.worker()
    write(used(worker, pin), {"d/a": "tampered"})
    assert contents(used(worker, pin))["d/a"] == "original"


@pytest.mark.parametrize(("size", "kept"), [(1, MAX_IDLE_CHECKOUTS), (48_000, 4)])
def test_the_pool_is_bounded(fleet, project, size, kept):
    worker = fleet.worker(max_mb=0.1)
    folders = [used(worker, fleet.snapshot(write(project, {"a": bytes([n]) * size}))) for n in range(20)]
    assert [folder for folder in folders if folder.exists()] == folders[-kept:]
    worker.close()
    assert not any(folder.exists() for folder in folders)
