"""A specialist that packets can be given to."""

from okstra_workers.contracts.base import Document
from okstra_workers.contracts.codes import Access


class AgentPin(Document):
    name: str
    """Of the letters that a packet's id may have."""
    description: str = ""
    instructions: str = ""
    """For a team, its manager's."""
    model: str | None = None
    access: Access | None = None
    """It can lower a packet's access, and never raise it."""
    members: list[str] = []
    """With members, in their order of work, the agent is a team."""
    digest: str
    """Of its file."""


class FilledSlot(Document):
    """Who fills one slot of a work order, and why."""

    slot_id: str
    agent: str | None = None
    """None if the slot is empty."""
    decided_by: str
    """name or lead."""
    reason: str
    packet_ids: list[str] = []
