"""The job files that ship with the package. Their instructions lie outside `task`, which --task replaces."""

from pathlib import Path

from okstra_workers.model.errors import InvalidInput
from okstra_workers.model.faults import quoted, suggestion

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
