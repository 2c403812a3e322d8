"""Completes FastAPI's OpenAPI document with what it cannot see: msgspec bodies and the gate's work."""

from typing import Any

import msgspec
from fastapi import FastAPI

from fairshare_api.problems import MEDIA_TYPE, Problem

_REFERENCE = "#/components/schemas/{name}"
_schemas: dict[str, Any] = {}

_PROBLEMS = {
    "4XX": "The request was refused; `code` and `detail` say why. A 429 has a `Retry-After` header.",
    "503": "The database is unavailable. Try again after `Retry-After` seconds.",
}
_TENANT_HEADER = {
    "name": "Fairshare-Tenant",
    "in": "header",
    "description": "The tenant for which an app key or the admin token acts.",
    "schema": {"type": "string"},
}


def content(struct: Any, media_type: str = "application/json") -> dict[str, Any]:
    """Describes a msgspec type, for a route's `responses` or its `requestBody`."""
    (schema,), components = msgspec.json.schema_components([struct], ref_template=_REFERENCE)
    _schemas.update(components)
    return {"content": {media_type: {"schema": schema}}}


def complete(app: FastAPI) -> None:
    """Edits the document that the application has cached and serves."""
    document = app.openapi()
    problem = content(Problem, MEDIA_TYPE)
    for path, operations in document["paths"].items():
        for operation in operations.values():
            responses = operation["responses"]
            responses.pop("422", None)
            responses.update({status: {"description": text, **problem} for status, text in _PROBLEMS.items()})
            if path.startswith("/v1/"):
                operation["security"] = [{"key": []}]
                if not path.startswith("/v1/admin/"):
                    operation.setdefault("parameters", []).append(_TENANT_HEADER)
    components = document.setdefault("components", {})
    components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    schemas = components.setdefault("schemas", {})
    schemas.update(_schemas)
    for unused in ("HTTPValidationError", "ValidationError"):
        schemas.pop(unused, None)
