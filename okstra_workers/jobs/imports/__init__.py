"""Experimental: other tools' files, read as jobs. Only the fields that the documentation maps are known."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from okstra_workers.model.base import Document
from okstra_workers.model.faults import path_of
from okstra_workers.model.fields import Written


class Foreign(Document, Written):
    """Unknown fields are kept, to be listed."""

    model_config = ConfigDict(extra="allow")


@dataclass(frozen=True)
class Converted:
    fields: dict[str, Any]
    """The job, as data that has yet to be checked."""
    results: dict[str, Path] = field(default_factory=dict)
    """By packet, the file that its handoff must be written to."""


def unknown_fields(value: object, prefix: str = "") -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from unknown_fields(item, prefix.removesuffix(".") + "[].")
    elif isinstance(value, BaseModel):
        yield from (prefix + path_of((name,)) for name in value.model_extra or {})
        for name, known in type(value).model_fields.items():
            yield from unknown_fields(getattr(value, name), f"{prefix}{known.alias or name}.")


def import_notice(kind: str, ignored: list[str]) -> str:
    left_out = f" These fields were ignored: {', '.join(dict.fromkeys(ignored))}." if ignored else ""
    return f"Imported from {kind} (experimental).{left_out}"
