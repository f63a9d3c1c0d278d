"""Imported at the start of each of our processes during `make coverage`."""

import os
import signal
from pathlib import Path

import coverage

ROOT = Path(__file__).parents[2]

measuring = coverage.Coverage(
    data_file=ROOT / "build/coverage/data",
    data_suffix=True,
    auto_data=True,
    config_file=ROOT / "pyproject.toml",
)
measuring.start()


def _save_and_die(*_):
    measuring.save()
    os.kill(os.getpid(), signal.SIGKILL)


signal.signal(signal.SIGVTALRM, _save_and_die)  # `launching.end` sends it.
