"""A worker's cache of baselines: how a gate did on a workspace before any patch."""

import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from okstra_workers.model.checks import Trial
from okstra_workers.workspace.cache import Cache
from okstra_workers.workspace.shelf import Shelf

CACHED_BASELINES = 64
# Tests also depend on the machine and the date, which no key holds.
_FRESH_SECONDS = 24 * 3600
_FILE = "baseline.json"


def cached_baseline(state_dir: Path, key: str, run: Callable[[], Trial], stop: threading.Event) -> Trial:
    shelf = Shelf(Cache(state_dir / "workspaces"), "baselines", CACHED_BASELINES)

    def found() -> Trial | None:
        with closing(shelf.entries(key, stop)) as entries:
            for file in (entry / _FILE for entry in entries):
                with suppress(FileNotFoundError, ValueError):
                    if time.time() - file.stat().st_mtime < _FRESH_SECONDS:
                        return Trial.model_validate_json(file.read_bytes())
        return None

    if trial := found():
        return trial
    with shelf.turn(key, stop):
        if trial := found():
            return trial
        trial = run()
        if trial.exit_code is not None:  # A busy machine may be why it timed out.
            with shelf.scratch() as scratch:
                (entry := scratch / "entry").mkdir()
                (entry / _FILE).write_text(trial.model_dump_json(), "utf-8")
                shelf.keep(key, entry)
    return trial
