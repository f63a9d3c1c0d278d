"""What a run was asked besides its task, and the gist of what it answered."""

from typing import Literal

from okstra_workers.model.base import Document


class BudgetRecord(Document):
    """A run's present limits, which `resume` may have raised."""

    usd: float | None = None
    is_default: bool = False
    """Whether `usd` is the fleet's default, since the job set none. That is fixed when the run starts."""
    tokens: int | None = None
    per_packet_usd: float | None = None
    per_item_usd: float | None = None
    """Of a batch."""


class Asked(Document):
    criteria: list[str] = []
    """The job's, then its plan's. A verdict's checks `c1`, `c2` and so on answer them."""
    gates: dict[str, str | None] = {}
    """By name, the command of each gate and `check`. None until a worker has said what it runs."""
    budget: BudgetRecord = BudgetRecord()
    writes: bool = False
    """Whether the job may change files."""
    is_typed: bool = False
    """Whether the job has an `outputSchema`."""


class Gist(Document):
    """What typed output concludes. A run that found grave faults has still passed."""

    words: str
    """Such as `3 findings (1 high, 2 low)` or `decision: reject`."""
    level: Literal["error", "warning", "note", "none"]
    """The gravest finding's, as SARIF names them."""
