"""Describes each route's form and replies for OpenAPI, in a way that Swagger UI can send."""

from typing import Any

from fastapi import Security
from fastapi.security import HTTPBearer
from pydantic.fields import FieldInfo

from gridwarp.contract.errors import PROBLEM_MEDIA_TYPE
from gridwarp.contract.formats import FILE_TYPES, GRADIENT_FORMATS
from gridwarp.contract.ops import FIELD_ID, Op
from gridwarp.contract.spelling import spell
from gridwarp_service.rest.replies import HEADERS, ZIP_MEDIA_TYPE

_Schema = dict[str, Any]

_FILE = {"type": "string", "format": "binary", "contentMediaType": "application/octet-stream"}
_FIELD_ID = {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]}
_PROBLEMS = {
    400: "The body is not a well-formed multipart form.",
    408: "The upload was too slow.",
    413: "The request or its result is past a limit.",
    415: "The body or a part is in a format that is not read.",
    422: "A part or an option is missing, damaged, unknown, or does not fit the others.",
    429: "The server is full. Try again after `Retry-After` seconds.",
    500: "The job killed two workers, or the server has a bug.",
    503: "No worker is running, or the server is stopping. Try again after `Retry-After` seconds.",
    504: "The request passed its deadline.",
}
_FIELD_PROBLEMS = {404: "No field is stored as `field_id`. Store it again."}
# What the page shows first for the options that an op cannot do without.
_EXAMPLES = {("transform", "matrix"): "0.9,0.2,0,-0.2,0.9,0", ("resize", "width"): 256}


def describe(op: Op) -> _Schema:
    """The parts of an operation object that FastAPI cannot infer from a streaming endpoint."""
    problems = _PROBLEMS | (_FIELD_PROBLEMS if op.field else {})
    return {
        "requestBody": {
            "required": True,
            "content": {"multipart/form-data": {"schema": _form(op)}},
        },
        "responses": {"200": _success(op)}
        | {str(status): problem(text) for status, text in sorted(problems.items())},
    }


def behind_key(operation: _Schema, *, is_required: bool) -> dict[str, Any]:
    """A route's keyword arguments that describe the API key. They check nothing."""
    bearer = HTTPBearer(scheme_name="apiKey", description="The server's key.", auto_error=False)
    refusal = {"401": problem("The server has API keys, and got none of them.")}
    responses = dict(sorted((operation.get("responses", {}) | refusal).items()))
    # An empty requirement is OpenAPI's way to say that the others are optional.
    extra = operation | {"responses": responses, "security": [] if is_required else [{}]}
    return {"dependencies": [Security(bearer)], "openapi_extra": extra}


def problem(description: str) -> _Schema:
    """A response object for an RFC 9457 problem."""
    members = {name: {"type": "string"} for name in ("type", "title", "code", "detail")}
    members["status"] = {"type": "integer"}
    schema = {"type": "object", "properties": members, "required": list(members)}
    return {"description": description, "content": {PROBLEM_MEDIA_TYPE: {"schema": schema}}}


def _success(op: Op) -> _Schema:
    if op.gives == "field_id":
        content = {"application/json": {"schema": _FIELD_ID}}
        return {"description": "The field's id, a hash of its content.", "content": content}
    if op.gives == "drawing":
        return {"description": "The picture.", "content": {"image/png": {"schema": _FILE}}}
    what, formats = ("gradients", GRADIENT_FORMATS) if op.is_backward else ("result", FILE_TYPES)
    types = [*(FILE_TYPES[format].media_type for format in formats), ZIP_MEDIA_TYPE]
    return {
        "description": f"The {what}, in `format`.",
        "content": {media_type: {"schema": _FILE} for media_type in types},
        "headers": {
            name: {"description": description, "schema": {"type": "string"}}
            for name, description in HEADERS.items()
        },
    }


def _form(op: Op) -> _Schema:
    options, schemas = op.options.model_fields, op.options.model_json_schema()["properties"]
    properties: _Schema = {
        name: _FILE | {"description": f"{meaning}."} for name, meaning in op.parts.items()
    }
    if op.field:
        description = f"An id from /v1/fields, in place of `{op.field}`."
        properties[FIELD_ID] = {"type": "string", "description": description, "examples": [""]}
    required = [name for name, option in options.items() if option.is_required()]
    for name in (*required, *(name for name in options if name not in required)):
        example = _EXAMPLES.get((op.name, name), "")
        properties[name] = _option(options[name], schemas[name], example)
    return {
        "type": "object",
        "properties": properties,
        "required": [*(part for part in op.required_parts if part != op.field), *required],
        "additionalProperties": False,
    }


def _option(option: FieldInfo, schema: _Schema, example: object) -> _Schema:
    """An option as one form field: never null, and a list as comma-separated text."""
    field: _Schema = dict(schema.get("anyOf", [schema])[0], description=option.description)
    if field["type"] == "array":
        choices = field["items"].get("enum")
        suffix = f" Values: {', '.join(choices)}." if choices else ""
        field = {"type": "string", "description": f"{option.description}{suffix}"}
    field.pop("title", None)
    if option.is_required() or option.default is None:
        # Left to itself, Swagger UI would fill in "string", 0 or an enum's first value.
        return field | {"examples": [example]}
    is_list = isinstance(option.default, tuple)
    return field | {"default": spell(option.default) if is_list else option.default}
