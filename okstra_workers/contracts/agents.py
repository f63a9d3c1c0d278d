"""A specialist that packets can be given to."""

import re

from pydantic import Field

from okstra_workers.contracts.base import Document
from okstra_workers.contracts.codes import Access
from okstra_workers.contracts.job import is_packet_id


class AgentPin(Document):
    name: str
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
    fault: str | None = Field(default=None, exclude_if=lambda fault: fault is None)
    """Why its file cannot be used. Such an agent is on the roster only to refuse the jobs that name it."""

    @property
    def member_ids(self) -> dict[str, str]:
        """The members' names, by the ids of their packets."""
        names: dict[str, str] = {}
        for number, name in enumerate(self.members, 1):
            key = name if is_packet_id(name) else "-".join(re.findall(r"[A-Za-z0-9]+", name))[:100]
            while not key or key in names or (key != name and key in self.members):
                key = f"{key or 'member'}-{number}"
            names[key] = name
        return names


class FilledSlot(Document):
    """Who fills one slot of a work order, and why."""

    slot_id: str
    agent: str | None = None
    """None if the slot is empty."""
    decided_by: str
    """name or lead."""
    reason: str
    packet_ids: list[str] = []
