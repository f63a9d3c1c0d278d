"""The look at a running call's checkout, between its checkpoints."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

from okstra_workers.model.checks import Changes
from okstra_workers.worker.checkpoints import Checkpoints


def test_a_look_does_not_wait_for_a_checkpoint_and_none_follows_the_call():
    """A look that waited would keep the worker's other calls from looking."""
    task = SimpleNamespace(settings=SimpleNamespace(limits=SimpleNamespace(checkpoint_seconds=0.01)))
    checkout = SimpleNamespace(changes_so_far=lambda: Changes(paths=["a.py"]))
    checkpoints = Checkpoints(task, None, checkout, SimpleNamespace(conversation=None))
    storing, answered = threading.Event(), threading.Event()
    checkpoints._store_one = lambda: (storing.set(), answered.wait())

    assert checkpoints.changed_paths() == ["a.py"]
    with ThreadPoolExecutor() as pool, checkpoints.periodically():
        try:
            assert storing.wait(10) and pool.submit(checkpoints.changed_paths).result(10) is None
        finally:
            answered.set()
    checkpoints.await_idle()
    assert checkpoints.changed_paths() is None
