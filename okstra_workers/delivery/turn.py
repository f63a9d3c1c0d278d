"""One turn of a delivery: all that is done under one lease. Any part of it may be repeated after a crash."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from okstra_workers.config.settings import Settings
from okstra_workers.forges.access import Reach
from okstra_workers.forges.forge import Forge
from okstra_workers.model.codes import PROGRAM
from okstra_workers.model.delivery import Order, Progress
from okstra_workers.service.direct import DirectOperations


def naming_run(refusal: str, run_id: str) -> str:
    """Completes its commands. The code that commits and pushes does not know whose patch it has."""
    return re.sub(rf"`{PROGRAM} (?:apply|revise)(?=`| --)", rf"\g<0> {run_id}", refusal)


@dataclass
class Turn:
    order: Order
    progress: Progress
    reach: Reach
    operations: DirectOperations
    settings: Settings
    scratch: Path
    """An empty private folder, removed after the turn."""
    store: Callable[[Progress, str | None], None]
    """Raises if the lease is lost, so that two turns never go on side by side."""

    @property
    def forge(self) -> Forge:
        assert self.reach.forge
        return self.reach.forge

    def save(self, event: str | None = None, **changes: Any) -> None:
        """`event` is a sentence for the run's events."""
        self.progress = self.progress.model_copy(update=changes)
        self.store(self.progress, event)

    def pass_over(self, reasons: Mapping[str, str]) -> None:
        """By run, why it is not delivered."""
        for run_id, why in reasons.items():
            reason = naming_run(why, run_id)
            self.save(reason, passed_over=[*self.progress.passed_over, run_id], note=reason)
