"""The OpenAPI document. To write it: `python -m okstra_workers.api FILE [--check]`."""

import json
from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import BaseModel
from pydantic.json_schema import JsonSchemaMode

from okstra_workers.api import bodies, problems
from okstra_workers.api.schemas import schema_of

_ERRORS = {
    "401": "The token is missing or unknown.",
    "403": "The token's scopes or limits, or an allow-list, forbid it.",
    "404": "It does not exist, or is another tenant's.",
    "409": "The run's state does not allow it, or the Idempotency-Key was used with another job.",
    "413": "The body is too large.",
    "422": "The request is not valid. Every problem is listed.",
    "429": "The token is over its rate or its daily spend. See Retry-After.",
    "503": "The ledger is unreachable or full.",
}


def document(app: FastAPI) -> dict[str, Any]:
    spec = get_openapi(title=app.title, version=app.version, description=app.description, routes=app.routes)
    schemas = spec["components"]["schemas"]
    for replaced in ("HTTPValidationError", "ValidationError"):
        del schemas[replaced]
    schemas |= _components(problems.ProblemDetails, "serialization", "")
    for model in bodies.MODELS:
        schemas |= _components(model, "validation", "Input")
    content = {problems.MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/ProblemDetails"}}}
    spec["components"]["responses"] = {
        status: {"description": description, "content": content} for status, description in _ERRORS.items()
    }
    for methods in spec["paths"].values():
        for method, operation in methods.items():
            for status in _errors_of(method, operation):
                operation["responses"][status] = {"$ref": f"#/components/responses/{status}"}
    return spec


def _errors_of(method: str, operation: dict[str, Any]) -> list[str]:
    if "security" not in operation:
        return ["503"]
    return [status for status in _ERRORS if method == "post" or status not in ("409", "413")]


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
