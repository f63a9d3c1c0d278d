"""Capturing a paid patch, also when the worker's disk is full."""

import logging
import os
import time
from pathlib import Path

from okstra_workers.model.checks import Changes
from okstra_workers.model.errors import MachineFault, StoreUnavailable
from okstra_workers.process.disks import fault_at_a_glance, is_machine_fault
from okstra_workers.process.removal import temporary_folder
from okstra_workers.worker.custody import Custody
from okstra_workers.worker.disk_watch import DiskWatch
from okstra_workers.workspace.capture import WritableCheckout

# The checkout itself may be what fills the disk, and then no room will come.
_PATIENCE_SECONDS = 600
_PAUSE_SECONDS = 2

log = logging.getLogger(__name__)


def changes_in(checkout: WritableCheckout, custody: Custody, disks: DiskWatch) -> Changes:
    """Works on another disk or in memory if it must, and else waits for room. Raises MachineFault."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    try:
        while True:
            for spare in _places(is_full=bool(disks.glance())):
                try:
                    return _changes_by_way_of(spare, checkout)
                except StoreUnavailable as error:
                    cause = str(error)
                    break
                except Exception as error:
                    if not (disks.glance() or is_machine_fault(error)):
                        raise
                    cause = disks.cause or str(error)
            custody.waits_for = f"the means to make a finished call's patch. {cause}"
            if time.monotonic() > deadline or custody.monitor.stopping.wait(_PAUSE_SECONDS):
                raise MachineFault(f"The call's patch could not be made. {cause}")
    finally:
        custody.waits_for = None


def changes_at_once(checkout: WritableCheckout, disks: DiskWatch) -> Changes | None:
    """For a call that was cut off. Its step should move on, and has an earlier checkpoint for that."""
    for spare in _places(is_full=bool(disks.glance())):
        try:
            return _changes_by_way_of(spare, checkout)
        except Exception as error:
            log.warning("Could not capture the files of a call that was cut off: %r", error)
            if not is_machine_fault(error):
                break
    return None


def _changes_by_way_of(spare: Path | None, checkout: WritableCheckout) -> Changes:
    if spare is None:
        return checkout.changes()
    with temporary_folder(spare) as scratch:
        return checkout.changes(scratch)


def _places(*, is_full: bool) -> list[Path | None]:
    """None is the usual one."""
    named = map(Path, dict.fromkeys([os.environ.get("TMPDIR") or "/tmp", "/dev/shm", "/tmp"]))
    spares = [folder for folder in named if os.access(folder, os.W_OK) and not fault_at_a_glance(folder)]
    return [*spares, None] if is_full else [None, *spares]
