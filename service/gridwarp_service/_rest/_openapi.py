"""Describes each op's form and replies for OpenAPI, in a way that Swagger UI can send."""

from typing import Any

from pydantic.fields import FieldInfo

from gridwarp._errors import PROBLEM_MEDIA_TYPE
from gridwarp._schemas import spell
from gridwarp_service._ops import Op

_Schema = dict[str, Any]

_FILE = {"type": "string", "format": "binary", "contentMediaType": "application/octet-stream"}
_IMAGE = "PNG, JPEG, npy or npz. Repeat the part to get a ZIP of results."
_RESULT_TYPES = (
    "image/png",
    "image/jpeg",
    "application/x-npy",
    "application/x-npz",
    "application/zip",
)
_RESULT_HEADERS = {
    "Server-Timing": "Milliseconds spent in decode, queue, compute and encode.",
    "X-Request-Id": "The request's own, or a new one.",
    "X-Batch-Size": "How many jobs were in the batch that ran this one.",
    "X-Backend": "triton, cpu or reference.",
}
_PROBLEMS = {
    400: "The body is not a well-formed multipart form.",
    413: "The request or its result is past a limit.",
    415: "The body or a part is in a format that is not read.",
    422: "A part or an option is missing, damaged, unknown, or does not fit the others.",
    429: "The server is full. Try again after `Retry-After` seconds.",
    500: "The job killed two workers, or the server has a bug.",
    503: "No worker is running. Try again after `Retry-After` seconds.",
}
# What the page shows first for the options that an op cannot do without.
_EXAMPLES = {("transform", "matrix"): "0.9,0.2,0,-0.2,0.9,0", ("resize", "width"): 256}


def describe(op: Op) -> _Schema:
    """The parts of an operation object that FastAPI cannot infer from a streaming endpoint."""
    result = {
        "description": "The result, in `format`.",
        "content": {media_type: {"schema": _FILE} for media_type in _RESULT_TYPES},
        "headers": {
            name: {"description": description, "schema": {"type": "string"}}
            for name, description in _RESULT_HEADERS.items()
        },
    }
    return {
        "requestBody": {
            "required": True,
            "content": {"multipart/form-data": {"schema": _form(op)}},
        },
        "responses": {"200": result} | {str(s): problem(text) for s, text in _PROBLEMS.items()},
    }


def problem(description: str) -> _Schema:
    """A response object for an RFC 9457 problem."""
    members = {name: {"type": "string"} for name in ("type", "title", "code", "detail")}
    members["status"] = {"type": "integer"}
    schema = {"type": "object", "properties": members, "required": list(members)}
    return {"description": description, "content": {PROBLEM_MEDIA_TYPE: {"schema": schema}}}


def _form(op: Op) -> _Schema:
    options, schemas = op.options.model_fields, op.options.model_json_schema()["properties"]
    properties = {"image": _FILE | {"description": _IMAGE}}
    for name, meaning in op.fields.items():
        properties[name] = _FILE | {"description": f"{meaning}, as .flo, npy or npz."}
    required = [name for name, option in options.items() if option.is_required()]
    for name in (*required, *(name for name in options if name not in required)):
        properties[name] = _option(options[name], schemas[name], _EXAMPLES.get((op.name, name), ""))
    return {
        "type": "object",
        "properties": properties,
        "required": [*op.parts, *required],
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
