"""The base of every camelCase JSON document."""

import hashlib
from typing import Any

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel


class Document(BaseModel):
    """Written in camelCase. Unknown fields are ignored, so an old reader opens a newer record."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        frozen=True,
        defer_build=True,
        cache_strings="keys",  # cached values would pin the memory that a large run was read into
    )


def empty_list(description: str | None = None) -> Any:
    """A default for documents that are read in thousands: pydantic would deep-copy a plain `[]` for each."""
    return Field(default_factory=list, description=description, json_schema_extra={"default": []})


def digest_of(content: str | bytes) -> str:
    data = content.encode() if isinstance(content, str) else content
    return "sha256:" + hashlib.sha256(data).hexdigest()
