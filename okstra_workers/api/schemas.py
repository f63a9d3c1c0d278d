"""Writes the JSON Schemas: `python -m okstra_workers.api.schemas FOLDER [--check]`."""

import argparse
import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode, JsonSchemaValue
from pydantic_core import core_schema

from okstra_workers.config.settings import Settings, as_stage_map
from okstra_workers.model.fields import as_list
from okstra_workers.model.job import Job, as_attachment, as_workspace
from okstra_workers.model.receipt import Event, Receipt, Summary

# For each validator that takes a short form: that form's schema, given the long form's.
_SHORT_FORMS: dict[object, Callable[[JsonSchemaValue], Any]] = {
    as_attachment: lambda _: {"type": "string"},
    as_list: lambda long: long["items"],
    as_stage_map: lambda long: long["additionalProperties"],
    as_workspace: lambda _: {"type": "string"},
}


class _Generator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: object) -> bool:
        return False

    def function_before_schema(self, schema: core_schema.BeforeValidatorFunctionSchema) -> JsonSchemaValue:
        long = super().function_before_schema(schema)
        short = _SHORT_FORMS.get(schema["function"]["function"])
        return {"anyOf": [long, short(long)]} if short else long


def schema_of(model: type[BaseModel], mode: JsonSchemaMode) -> JsonSchemaValue:
    schema = model.model_json_schema(mode=mode, schema_generator=_Generator)
    return {"$schema": _Generator.schema_dialect, **schema}


def _job_schema() -> JsonSchemaValue:
    schema = schema_of(Job, "validation")
    schema["properties"]["$schema"] = {"description": "For editors. Ignored.", "type": "string"}
    return schema


FILES: dict[str, Callable[[], JsonSchemaValue]] = {
    "job.schema.json": _job_schema,
    "configuration.schema.json": partial(schema_of, Settings, "validation"),
    "receipt.schema.json": partial(schema_of, Receipt, "serialization"),
    "summary.schema.json": partial(schema_of, Summary, "serialization"),
    "event.schema.json": partial(schema_of, Event, "serialization"),
}


def _texts() -> dict[str, str]:
    return {name: json.dumps(build(), indent=2) + "\n" for name, build in FILES.items()}


def drift(folder: Path) -> list[str]:
    """The schema files that are missing, out of date, or no longer generated."""
    wanted = _texts()
    found = {file.name: file.read_text("utf-8", "replace") for file in folder.glob("*.schema.json")}
    return sorted(name for name in wanted | found if wanted.get(name) != found.get(name))


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description="Write the JSON Schemas from the models.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--check", action="store_true", help="write nothing; exit 1 if a file differs")
    options = parser.parse_args(arguments)
    if not options.check:
        options.folder.mkdir(parents=True, exist_ok=True)
        for name, text in _texts().items():
            (options.folder / name).write_text(text, "utf-8")
        return 0
    stale = drift(options.folder)
    for name in stale:
        fix = f"run: python -m {__package__}.schemas {options.folder}" if name in FILES else "delete it"
        print(f"{options.folder / name} does not match the models; {fix}", file=sys.stderr)
    return 1 if stale else 0


if __name__ == "__main__":
    sys.exit(main())
