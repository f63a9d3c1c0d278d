"""Typed output: the reply's value, checked against the user's schema."""

import json
from itertools import islice
from typing import Any

from okstra_workers.model.bounded import Bounded, Overrun
from okstra_workers.model.limits import MAX_DATA_DEPTH, MAX_DATA_MIB, is_deeper
from okstra_workers.rules.structured import TOO_DEEP, InvalidReply, values_in
from okstra_workers.views.format import clipped

_SECONDS, _SECONDS_A_MIB = 5, 15
_SHOWN_ERRORS = 30
_ERROR_CHARACTERS = 300


class UnusableSchema(Exception):
    """It could not be told whether the reply fits. That is the schema's fault, which no model can mend."""


def typed_output(reply: str, schema: dict[str, Any], bounded: Bounded) -> str:
    seconds = _SECONDS + (_SECONDS_A_MIB * len(reply) >> 20)
    try:
        return bounded(seconds, read_typed, reply, schema)
    except Overrun as overrun:
        cause = f"Its reply could not be checked within {seconds} s of processor time"
        if overrun.subject:
            raise UnusableSchema(
                f"{cause}, because of {overrun.subject} in the outputSchema. Write that without look-around "
                "and back-references, or without a repeat inside a repeat, and submit the job again."
            ) from None
        raise UnusableSchema(
            f"{cause}, because the outputSchema tries the same values too often. Give it fewer levels of "
            "anyOf, oneOf, allOf and unevaluated keywords, and submit the job again."
        ) from None


def read_typed(reply: str, schema: dict[str, Any]) -> str:
    """The reply's value as tidy JSON, if it fits. A schema can make this take any time."""
    from okstra_workers.jobs.schema_drafts import DraftSchema

    validator = DraftSchema(schema).validator()
    if not (candidates := values_in(reply)):
        raise InvalidReply("The reply holds no JSON value.")
    value, *others = candidates
    if is_deeper(value, MAX_DATA_DEPTH):
        raise InvalidReply(TOO_DEEP)
    try:
        tidy = _tidy(value)
        faults = [
            f"It breaks the output schema at {clipped(error.json_path, _ERROR_CHARACTERS)}: {_said(error)}"
            for error in islice(validator.iter_errors(value), _SHOWN_ERRORS)
        ]
        if faults:
            raise InvalidReply(*faults)
        if any(
            isinstance(other, dict) and other and other != value and validator.is_valid(other)
            for other in others
        ):
            raise InvalidReply("The reply holds different values that fit the schema. Give exactly one.")
    except RecursionError:
        raise InvalidReply("The JSON is nested too deeply for this schema. Give fewer levels.") from None
    except (ValueError, OverflowError):
        raise InvalidReply("The JSON holds a number that is too large.") from None
    return tidy


def _said(error: Any) -> str:
    """A message starts with the value and ends with the rule, so a long one loses its middle."""
    message: str = error.message
    half = _ERROR_CHARACTERS // 2
    return message if len(message) <= _ERROR_CHARACTERS else f"{message[:half]} … {message[-half:]}"


def _tidy(value: Any) -> str:
    """Receipts and reports indent it too, which can make a reply a hundred times as large."""
    pieces, size = [], 0
    for piece in json.JSONEncoder(ensure_ascii=False, indent=2, allow_nan=False).iterencode(value):
        pieces.append(piece)
        if (size := size + len(piece)) > MAX_DATA_MIB << 20:
            raise InvalidReply(f"Indented, the JSON is over {MAX_DATA_MIB} MiB. Give fewer values or levels.")
    return "".join(pieces).encode(errors="replace").decode()
