"""Reading a stored step as the kind that its tag names."""

import json
from typing import Any

from okstra_workers.rules.lifecycle import KINDS
from okstra_workers.rules.step import Step

# Format 1 has no tag. There a stage has a second kind, which is told by a field that only it has.
_FORMAT_1 = {
    "plan": ("plan", {"packet": "team_plan"}),
    "packet": ("packet", {"team": "member"}),
    "gate": ("gate", {"candidate": "packet_gate"}),
    "synthesis": ("synthesis", {"packet": "team_join", "sources": "summary"}),
    "verify": ("vote", {"plan": "plan_review"}),
}


def _kind_in_format_1(fields: dict[str, Any]) -> str:
    stage = str(fields.get("stage"))
    usual, others = _FORMAT_1.get(stage, (stage, {}))
    return next((kind for field, kind in others.items() if fields.get(field)), usual)


def parse_step(stored: str | bytes) -> Step:
    """Raises ValueError if it is no step."""
    fields = json.loads(stored)
    kind = isinstance(fields, dict) and KINDS.get(str(fields.get("kind") or _kind_in_format_1(fields)))
    if not kind:
        raise ValueError("it is no known kind of step")
    return kind.model_validate(fields)
