"""Asking for some of a run's packets, or of a batch's items."""

from typing import Literal, get_args

from okstra_workers.model.listings import Page
from okstra_workers.model.receipt import PacketRecord

PacketStatus = Literal[
    "failed", "unsolved", "running", "pending", "cancelled", "not_run", "completed", "solved"
]
FAILURES_FIRST: tuple[PacketStatus, ...] = get_args(PacketStatus)


class PacketPage(Page[PacketRecord]):
    counts: dict[str, int] | None = None
    """By status, of all packets that the search finds. None unless the list is filtered or reordered."""
