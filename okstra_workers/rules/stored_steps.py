"""Reading a stored step as the kind that its tag names."""

import json
from typing import Any

from okstra_workers.rules import lifecycle  # noqa: F401 - its table imports every kind
from okstra_workers.rules.step import Step

# Format 1 has no tag. There a stage has a second kind, which is told by a field that only it has.
_FORMAT_1 = {
    "plan": ("plan", {"packet": "team_plan"}),
    "packet": ("packet", {"team": "member"}),
    "gate": ("gate", {"candidate": "packet_gate"}),
    "synthesis": ("synthesis", {"packet": "team_join", "sources": "summary"}),
    "verify": ("vote", {"plan": "plan_review"}),
}


def _kinds_of(base: type[Step]) -> dict[str, type[Step]]:
    own = {base.kind: base} if "kind" in vars(base) else {}
    return own | {tag: kind for each in base.__subclasses__() for tag, kind in _kinds_of(each).items()}


KINDS = _kinds_of(Step)
"""The union of steps, by tag."""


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
