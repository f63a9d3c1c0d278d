"""The OpenAPI document, and a model's JSON Schema with the short forms that people may write."""

import json
from collections.abc import Callable
from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode, JsonSchemaValue
from pydantic_core import core_schema

from okstra_workers.api import problems, routes, uploads
from okstra_workers.config.settings import as_stage_map
from okstra_workers.model.fields import as_list
from okstra_workers.model.job import as_attachment, as_workspace

_ERRORS = {
    "401": "The token is missing or unknown.",
    "403": "The token's scopes or limits, or an allow-list, forbid it.",
    "404": "It does not exist, or is another tenant's.",
    "408": "The body stopped, or came too slowly.",
    "409": "The run's state does not allow it, or the Idempotency-Key was used with another job.",
    "413": "The body is too large.",
    "422": "The request is not valid. Every problem is listed.",
    "429": "The token is over its rate, its daily spend or its room. See Retry-After.",
    "503": "The ledger or the store is unreachable or full.",
}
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


def document(app: FastAPI) -> dict[str, Any]:
    spec = get_openapi(title=app.title, version=app.version, description=app.description, routes=app.routes)
    schemas = spec["components"]["schemas"]
    for replaced in ("HTTPValidationError", "ValidationError"):
        del schemas[replaced]
    schemas |= _components(problems.ProblemDetails, "serialization", "")
    for model in (*routes.MODELS, *uploads.MODELS):
        schemas |= _components(model, "validation", "Input")
    content = {problems.MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/ProblemDetails"}}}
    responses = {status: {"description": text, "content": content} for status, text in _ERRORS.items()}
    spec["components"]["responses"] = responses
    for methods in spec["paths"].values():
        for method, operation in methods.items():
            for status in _errors_of(method, operation):
                operation["responses"][status] = {"$ref": f"#/components/responses/{status}"}
    return spec


def _errors_of(method: str, operation: dict[str, Any]) -> list[str]:
    if "security" not in operation:
        return ["503"]
    return [status for status in _ERRORS if method != "get" or status not in ("408", "409", "413")]


def _components(model: type[BaseModel], mode: JsonSchemaMode, suffix: str) -> dict[str, Any]:
    """The model and its parts. The suffix keeps a packet as it is taken apart from one as it is given."""

    def relinked(node: dict[str, Any]) -> dict[str, Any]:
        if "$ref" in node:
            node["$ref"] = node["$ref"].replace("#/$defs/", "#/components/schemas/") + suffix
        return node

    schema = json.loads(json.dumps(schema_of(model, mode)), object_hook=relinked)
    del schema["$schema"]
    parts = schema.pop("$defs", {}) | {model.__name__: schema}
    return {name + suffix: part | {"title": name + suffix} for name, part in parts.items()}
