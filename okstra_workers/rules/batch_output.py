"""A batch's output, in Markdown: a table of its items, and each item's result."""

from okstra_workers.rules.run import Run
from okstra_workers.rules.step import Node
from okstra_workers.views.cells import markdown_text

_CELL_CHARACTERS = 120


def result(run: Run, node: Node) -> str:
    return run.text(node.step.node) if node.accepted_text else node.outcome.message if node.outcome else ""


def _cell(text: str) -> str:
    line = " ".join(text.split())
    return markdown_text(line if len(line) <= _CELL_CHARACTERS else line[: _CELL_CHARACTERS - 1] + "…")


def table(run: Run) -> str:
    passed = "passed" if run.setup.job.verify else "unverified"
    rows = [
        [node.step.packet.objective, passed if node.accepted_text else "failed", result(run, node)]
        for node in run.packets.values()
        if node.step.packet
    ]
    lines = ["| Item | Status | Opening of the result |", "|---|---|---|"]
    return "\n".join([*lines, *("| " + " | ".join(map(_cell, row)) + " |" for row in rows)])


def sections(run: Run) -> dict[str, str]:
    """Each item's result, by its number and label."""
    return {
        f"{number}. {node.step.packet.objective}": ("" if node.accepted_text else "FAILED. ")
        + result(run, node).strip()
        for number, node in enumerate(run.packets.values(), 1)
        if node.step.packet
    }


def whole(run: Run) -> str:
    parts = [table(run)]
    for title, text in sections(run).items():
        number, _, label = title.partition(" ")
        parts.append(f"## {number} {markdown_text(label)}\n\n{text}")
    return "\n\n".join(parts)
