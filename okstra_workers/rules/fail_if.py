"""`--fail-if EXPR`: a JMESPath expression on a finished run's data."""

import json
from collections.abc import Iterator
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError
from jmespath.functions import Functions

from okstra_workers.model.bounded import Bounded, Overrun, unbounded
from okstra_workers.model.errors import InvalidInput
from okstra_workers.model.faults import quoted, suggestion
from okstra_workers.views.cells import indented, one_line

_SECONDS = 30
_EXAMPLE = """as in --fail-if "findings[?severity=='high']\""""
_NO_SCHEMA = "--fail-if reads the run's data, so the job needs an outputSchema. Add one, or drop the flag."


def check(expression: str) -> None:
    """The library finds a wrong function only when it gets there, which would be after the run."""
    known: dict[str, Any] = Functions.FUNCTION_TABLE
    for call in _nodes(expression, "function_expression"):
        name, given = call["value"], len(call["children"])
        if name not in known:
            raise InvalidInput(f"--fail-if: unknown function {quoted(name)}{suggestion(name, known)}")
        wanted = known[name]["signature"]
        if given < len(wanted) or (given > len(wanted) and not wanted[-1].get("variadic")):
            raise InvalidInput(f"--fail-if: {name}() takes {len(wanted)} argument(s), not {given}.")


def warnings(expression: str, schema: dict[str, Any] | None) -> list[str]:
    """A misspelt name is null in JMESPath, and would let every run through."""
    if schema is None:
        raise InvalidInput(_NO_SCHEMA)
    text = json.dumps(schema)
    return [
        f"--fail-if reads the field {quoted(name)}, which the outputSchema does not name. "
        f"Text needs single quotes, {_EXAMPLE}."
        for name in dict.fromkeys(field["value"] for field in _nodes(expression, "field"))
        if f"{json.dumps(name)}:" not in text
    ]


def objection(expression: str, data: object, bounded: Bounded = unbounded) -> str | None:
    """Why the command fails, if it does. Unlike in JMESPath, 0 is false, so that a count can be given."""
    if data is None:
        raise InvalidInput(_NO_SCHEMA)
    try:
        return bounded(_SECONDS, _objection, expression, data)
    except Overrun:
        cause = f"--fail-if took over {_SECONDS} s of processor time, or too much memory, on this run's data."
        raise InvalidInput(f"{cause} Write a simpler expression.") from None


def _objection(expression: str, data: object) -> str | None:
    try:
        value = jmespath.search(expression, data)
    except (JMESPathError, TypeError, ValueError, ArithmeticError, RecursionError) as error:
        reason = one_line(str(error), 300)
        raise InvalidInput(f"--fail-if does not fit this run's data: {reason}") from None
    if not value:
        return None
    shown = one_line(json.dumps(value, ensure_ascii=False, default=str), 300)
    return f"Exit 1, because --fail-if {one_line(expression, 200)} gave {shown}"


def _nodes(expression: str, kind: str) -> Iterator[dict[str, Any]]:
    try:
        waiting: list[Any] = [jmespath.compile(expression).parsed]
    except (ValueError, RecursionError) as error:
        reason = indented(str(error))
        raise InvalidInput(f"--fail-if is not valid JMESPath. Write it {_EXAMPLE}.\n{reason}") from None
    while waiting:
        if isinstance(node := waiting.pop(), dict):
            waiting += node["children"]
            if node["type"] == kind:
                yield node
