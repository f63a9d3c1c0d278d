"""A message that names a command gives the run's own id, never a placeholder or none."""

import ast
import re
from pathlib import Path

import okstra_workers

PACKAGE = Path(okstra_workers.__file__).parent
ON_A_RUN = "answer|apply|cancel|deliver|diff|logs|receipt|resume|revise|status|tell|wait"
PLACEHOLDER = re.compile(rf"\b({ON_A_RUN}|reuse|abandon) (ID|RUN|[A-Z]+_ID|ATTEMPT)\b|--resume NAME\b")
NO_ID = re.compile(rf"`(okstra-workers|PROGRAM) (?!status`)({ON_A_RUN})(`| --)")
FILLED_IN_LATER = {
    "resume ID": {"rules/budgets.py", "rules/failures.py"},  # by changes.lua
    "reuse ID": {"rules/budgets.py", "rules/kinds/consent.py"},
    "logs ID": {"diagnostics/triage.py"},
    "`PROGRAM apply": {"workspace/committing.py", "service/committing.py"},  # by delivery/turn.py
    "`PROGRAM revise": {"workspace/remote_errors.py"},
}


def messages(node):
    """Without docstrings and the help of options, which know no run."""
    called = getattr(getattr(node, "func", None), "id", getattr(getattr(node, "func", None), "attr", ""))
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return
    if called in ("option", "argument", "Field"):
        return
    if isinstance(node, ast.JoinedStr):
        yield "".join(
            part.value if isinstance(part, ast.Constant) else word(part.value) for part in node.values
        )
    elif isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
        return
    elif called in ("command_line", "command"):
        yield " ".join(map(word, node.args))
    for child in ast.iter_child_nodes(node):
        yield from messages(child)


def word(node):
    if isinstance(node, ast.Constant):
        return str(node.value)
    return "PROGRAM" if getattr(node, "id", "") == "PROGRAM" else "x"


def placeholders(source):
    found = (rule.finditer(text) for text in messages(ast.parse(source)) for rule in (PLACEHOLDER, NO_ID))
    return {match[0].rstrip("` -") for matches in found for match in matches}


def test_placeholders_are_found_however_a_message_is_built():
    source = """
say(f"To go on: {connection.command_line('resume', 'ID')}")
say(f"Use `{PROGRAM} apply`, or `okstra-workers logs RUN_ID`, or `{PROGRAM} wait {run_id}`.")
option("--reuse ID")
"""
    assert placeholders(source) == {"resume ID", "`PROGRAM apply", "logs RUN_ID"}


def test_no_message_has_one():
    left = [
        (name, found)
        for path in PACKAGE.rglob("*.py")
        if re.search(r"ID\b|NAME\b|RUN\b|ATTEMPT\b|PROGRAM|okstra-workers", source := path.read_text())
        for found in placeholders(source)
        if (name := str(path.relative_to(PACKAGE))) not in FILLED_IN_LATER.get(found, ())
    ]
    assert left == []
