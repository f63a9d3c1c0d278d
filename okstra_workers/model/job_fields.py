"""What each field of a job declares: what a batch does with it, and which results a change to it redoes.

    write_paths: Annotated[Many[Filled], TEMPLATED, CountsFor("plan", "packets")] = Field(...)

A declaration covers all that the field holds. A field that holds a model may leave the choice for a batch to
that model's fields. A field that declares nothing fails when job.py is imported.
"""

from collections.abc import Iterator
from enum import Enum
from functools import cache
from typing import Any, Literal, TypeVar, get_args

from pydantic import BaseModel
from pydantic.fields import FieldInfo


class InBatch(Enum):
    TEMPLATED = "Each item gets it, with {{name}} replaced in every text."
    COPIED = "Each item gets it as it is."
    BATCH_ONLY = "It is about the batch as a whole, and no item gets it."


TEMPLATED, COPIED, BATCH_ONLY = InBatch

Work = Literal[
    "everything",
    "plan",  # and its review
    "packets",  # each one; on a packet's own field, that packet
    "gates",  # they always run again, but the result is built on what they said
    "result",  # the synthesis, the critic and the verifiers
    "verdicts",  # the critic and the verifiers
    "indirectly",  # by what a run makes of it: the digest of its files, a step's model, each packet's fields
]


class CountsFor:
    """`reuse` does this work again when the field has changed, and all that is downstream of it."""

    def __init__(self, *work: Work, unless_default: bool = False) -> None:
        """A field that a release adds has `unless_default`, so that earlier runs keep their keys."""
        self.work, self.unless_default = work, unless_default


NOT_COUNTED = CountsFor()

Templated = dict[str, "Templated | None"]
"""By a field's name in JSON, the templated fields below it. None stands for all of them."""

_T = TypeVar("_T")


def counted_for(part: BaseModel, work: Work) -> dict[str, Any]:
    """The fields of a job or packet that this work is made from, as data."""
    model = type(part)
    counted = {
        name
        for name, mark in _counted(model, work).items()
        if not (mark.unless_default and getattr(part, name) == model.model_fields[name].default)
    }
    return part.model_dump(include=counted)


@cache
def templated_fields(model: type[BaseModel]) -> Templated:
    found: Templated = {}
    for name, field in model.model_fields.items():
        inner = next(_models_in(field.annotation), None)
        if inner and not _marks(field, InBatch):
            found[field.alias or name] = templated_fields(inner)
        elif _declared(model, name, InBatch) is TEMPLATED:
            found[field.alias or name] = None
    return found


@cache
def batch_only_fields(model: type[BaseModel]) -> set[str]:
    return {name for name, field in model.model_fields.items() if BATCH_ONLY in _marks(field, InBatch)}


def check_declared(model: type[BaseModel]) -> None:
    """Raises TypeError for a field that lacks a declaration."""
    templated_fields(model)
    _counted(model, "everything")


@cache
def _counted(model: type[BaseModel], work: Work) -> dict[str, CountsFor]:
    marks = {name: _declared(model, name, CountsFor) for name in model.model_fields}
    return {name: mark for name, mark in marks.items() if work in mark.work}


def _declared(model: type[BaseModel], name: str, kind: type[_T]) -> _T:
    marks = _marks(model.model_fields[name], kind)
    if len(marks) != 1:
        raise TypeError(f"{model.__name__}.{name} must declare one {kind.__name__}: see model/job_fields.py")
    return marks[0]


def _marks(field: FieldInfo, kind: type[_T]) -> list[_T]:
    return [mark for mark in field.metadata if isinstance(mark, kind)]


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)
