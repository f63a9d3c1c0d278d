"""An embedded run on a disk that fills: its server exits, and is started again once there is room."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from okstra_workers.cli import terminal
from okstra_workers.embedded.shared import shared_server
from okstra_workers.model.errors import OkstraError, Unreachable
from okstra_workers.process.disks import fault_at_a_glance, is_tight

_LOOK_SECONDS = 0.5
_MOST_GUESSES = 3

Value = TypeVar("Value")


def outlasting_a_full_disk(state_dir: Path, follow: Callable[[], Value]) -> Value:
    """To give up would stop the worker, which may hold a paid result in memory alone."""
    guesses = 0
    while True:
        try:
            return follow()
        except Unreachable:
            # The worker may have made room since, by removing a checkout.
            guesses += not fault_at_a_glance(state_dir)
            if not is_tight(state_dir) or guesses > _MOST_GUESSES:
                raise
        _start_when_there_is_room(state_dir)


def _start_when_there_is_room(state_dir: Path) -> None:
    while True:
        if fault := fault_at_a_glance(state_dir):
            terminal.say(
                f"Waiting for room. The disk of {state_dir} {fault}. Free some, and leave this command "
                "running: until then, it holds finished calls in memory."
            )
        while fault_at_a_glance(state_dir):
            time.sleep(_LOOK_SECONDS)
        try:
            with shared_server(state_dir, terminal.say):  # It stays, since this command is still a user.
                return
        except (OkstraError, OSError):
            if not fault_at_a_glance(state_dir):
                raise
