"""The job files that ship with the package. Their instructions lie outside `task`, which --task replaces."""

import re
from collections.abc import Sequence
from pathlib import Path

from okstra_workers.model.errors import InvalidInput
from okstra_workers.model.faults import quoted, suggestion
from okstra_workers.model.job import Job

CROSS_CHECK = "cross-check"
RECAP = "recap"
NAMES = (
    "requirements-discovery",
    "error-analysis",
    "implementation-planning",
    "implementation",
    "final-verification",
    "review",
    CROSS_CHECK,
    RECAP,
)


def template_path(name: str) -> Path:
    if name not in NAMES:
        raise InvalidInput(f"There is no template {quoted(name)}{suggestion(name, NAMES)}")
    return Path(__file__).with_name(f"{name}.yaml")


def purpose_of(name: str) -> str:
    """The comment on its first line."""
    return template_path(name).read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")


def cross_check_with(job: Job, models: Sequence[str]) -> Job:
    """The cross-check template with a packet for each model, whose names no shipped file can know."""
    ids = [re.sub(r"[^A-Za-z0-9._-]", "_", model)[:100] for model in models]
    if len(set(ids)) < len(ids) or "synthesis" in ids:
        ids = [f"{name}-{number}" for number, name in enumerate(ids, 1)]
    packets = [
        job.packets[0].model_copy(update={"packet_id": name, "model": model})
        for name, model in zip(ids, models, strict=True)
    ]
    return job.model_copy(update={"packets": packets})
