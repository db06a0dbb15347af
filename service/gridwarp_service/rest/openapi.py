"""Describes each route's bodies and replies for OpenAPI, in a way that Swagger UI can send."""

import json
from collections.abc import Iterable
from typing import Any

from pydantic.fields import FieldInfo

from gridwarp.contract.calls import DRAFTS
from gridwarp.contract.errors import PROBLEM_MEDIA_TYPE
from gridwarp.contract.formats import ARCHIVE_FORMATS, FILE_TYPES
from gridwarp.contract.ops import CAMERA_PARTS, FIELD_ID, Op
from gridwarp.contract.spelling import choices_of, spell
from gridwarp_service.rest.replies import HEADERS, ZIP_MEDIA_TYPE

_Schema = dict[str, Any]

SECURITY_SCHEMES = {
    "apiKey": {"type": "http", "description": "The server's key.", "scheme": "bearer"}
}

_FILE = {"type": "string", "format": "binary", "contentMediaType": "application/octet-stream"}
_BASE64 = {"type": "string", "format": "byte", "contentEncoding": "base64"}
_STORED = {"application/json": {"schema": {"$ref": "#/components/schemas/StoredField"}}}
_PROBLEM = {PROBLEM_MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
_PROBLEMS = {
    400: "The body is not a well-formed multipart form or JSON object, or is broken gzip.",
    408: "The upload was too slow.",
    413: "The request or its result is past a limit.",
    415: "The body, its encoding or a part is in a format that is not read.",
    422: "A part or an option is missing, damaged, unknown, or does not fit the others.",
    429: "The server is full. Try again after `Retry-After` seconds.",
    500: "The job killed two workers, or the server has a bug.",
    503: "No worker is running, or the server is stopping. Try again after `Retry-After` seconds.",
    504: "The request passed its deadline.",
}
# Without an optional parameter, openapi-python-client 0.29 writes broken code for two bodies.
_REQUEST_HEADERS = {
    "X-Request-Id": "A name for the request, which its reply and the log then carry.",
    "Prefer": f"With `{DRAFTS}`, a PNG result may be left uncompressed.",
}
_FIELD_PROBLEMS = {404: "No field is stored as `field_id`. Store it again."}
# What the page shows first for the options that an op cannot do without.
_EXAMPLES = {("transform", "matrix"): "0.9,0.2,0,-0.2,0.9,0", ("resize", "width"): 256}
_STEPS = [{"op": "transform", "rotate": 12}, {"op": "resize", "width": 256}]
_EXAMPLES["chain", "steps"] = json.dumps(_STEPS)
# Forms send every default unasked, and these would then overrule a label map or make WebP lossy.
_UNLIKE_LEFT_OUT = "mode", "reduce", "ties", "quality"
_JSON_EXAMPLES: dict[str, _Schema] = {
    "transform": {"matrix": [[0.9, 0.2, 0], [-0.2, 0.9, 0]]},
    "resize": {"width": 256},
    "chain": {"image": "", "steps": _STEPS},
}

_PROBLEM_MEMBERS = {
    **{name: {"type": "string"} for name in ("type", "title", "code", "detail")},
    "status": {"type": "integer"},
}
# Named, so that a generated client has one class for each, and not one for each route and status.
SHARED_SCHEMAS = {
    "Problem": {"type": "object", "properties": _PROBLEM_MEMBERS, "required": [*_PROBLEM_MEMBERS]},
    "StoredField": {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]},
}


def describe(op: Op) -> _Schema:
    """The parts of an operation object that FastAPI cannot infer from a streaming endpoint."""
    problems = _PROBLEMS | (_FIELD_PROBLEMS if op.field else {})
    return {
        "parameters": [
            {"name": name, "in": "header", "description": meaning, "schema": {"type": "string"}}
            for name, meaning in _REQUEST_HEADERS.items()
        ],
        "requestBody": {
            "required": True,
            "content": {
                "multipart/form-data": {"schema": _form(op)},
                "application/json": {"schema": _json(op), "example": _json_example(op)},
            },
        },
        "responses": {"200": _success(op)}
        | {str(status): problem(text) for status, text in sorted(problems.items())},
    }


def behind_key(operation: _Schema, *, is_required: bool) -> dict[str, Any]:
    """Give a route's keyword arguments that describe the API key. They check nothing."""
    refusal = {"401": problem("The server has API keys, and got none of them.")}
    responses = dict(sorted((operation.get("responses", {}) | refusal).items()))
    # An empty requirement is OpenAPI's way to say that the others are optional.
    security: list[_Schema] = [{"apiKey": []}] if is_required else [{"apiKey": []}, {}]
    return {"openapi_extra": operation | {"responses": responses, "security": security}}


def problem(description: str) -> _Schema:
    """A response object for an RFC 9457 problem."""
    return {"description": description, "content": _PROBLEM}


def _success(op: Op) -> _Schema:
    if op.gives == "field_id":
        return {"description": "The field's id, a hash of its content.", "content": _STORED}
    if op.gives == "drawing":
        content, headers = {"image/png": {"schema": _FILE}}, ["Content-Disposition", "X-Request-Id"]
        return {"description": "The picture.", "content": content, "headers": _headers(headers)}
    choices = set(choices_of(op.options.model_fields["format"].annotation))
    what, formats = ("gradients", ARCHIVE_FORMATS) if op.is_backward else ("result", choices)
    types = [
        *(kind.media_type for name, kind in FILE_TYPES.items() if name in formats),
        ZIP_MEDIA_TYPE,
    ]
    return {
        "description": f"The {what}, in `format`.",
        "content": {media_type: {"schema": _FILE} for media_type in types}
        | (_STORED if op.options.takes("store") else {}),
        "headers": _headers(HEADERS),
    }


def _headers(names: Iterable[str]) -> _Schema:
    return {name: {"description": HEADERS[name], "schema": {"type": "string"}} for name in names}


def _form(op: Op) -> _Schema:
    options, schemas = op.options.model_fields, op.options.model_json_schema()["properties"]
    properties: _Schema = {
        name: _FILE | {"description": f"{meaning}."} for name, meaning in op.parts.items()
    }
    if op.field:
        properties[FIELD_ID] = _field_id(op) | {"examples": [""]}
    for name in sorted(options, key=lambda name: (op.name, name) not in _EXAMPLES):
        example = _EXAMPLES.get((op.name, name), "")
        properties[name] = _option(name, options[name], schemas[name], example)
    for name in properties.keys() & {"scale", "rotate"}:  # One is a number, and several are text.
        properties[name]["type"] = ["number", "string"]
    return _body(op, properties)


def _field_id(op: Op) -> _Schema:
    return {"type": "string", "description": f"An id from /v1/fields, in place of `{op.field}`."}


def _body(op: Op, properties: _Schema) -> _Schema:
    return {
        "type": "object",
        "properties": properties,
        "required": [part for part in op.required_parts if part != op.field],
        "additionalProperties": False,
    }


def _option(name: str, option: FieldInfo, schema: _Schema, example: object) -> _Schema:
    """An option as one form field: never null, and a list as comma-separated text."""
    field: _Schema = dict(schema.get("anyOf", [schema])[0], description=option.description)
    if field["type"] == "array":
        choices = field["items"].get("enum")
        suffix = f" Values: {', '.join(choices)}." if choices else ""
        field = {"type": "string", "description": f"{option.description}{suffix}"}
    field.pop("title", None)
    if name in _UNLIKE_LEFT_OUT:
        field["description"] += f" Default: {field.pop('default')}."
    if option.default is None or name in _UNLIKE_LEFT_OUT:
        # Left to itself, Swagger UI would fill in "string", 0 or an enum's first value.
        return field | {"examples": [example]}
    is_list = isinstance(option.default, tuple)
    return field | {"default": spell(option.default) if is_list else option.default}


def _json(op: Op) -> _Schema:
    options, schemas = op.options.model_fields, op.options.model_json_schema()["properties"]
    properties = {name: _json_part(name, meaning) for name, meaning in op.parts.items()}
    if op.field:
        properties[FIELD_ID] = _field_id(op)
    properties |= {
        name: _json_option(name, each, schemas[name], op.options.rank_of_one(name))
        for name, each in options.items()
    }
    return _body(op, properties)


def _json_part(name: str, meaning: str) -> _Schema:
    kinds: list[_Schema] = [_BASE64, {"type": "array", "items": _BASE64}]
    if name in CAMERA_PARTS:
        kinds.append({"type": "object", "additionalProperties": True})
    description = f"{meaning}. A file in base64, bare or as a `data:` URL; or an array of those."
    return {"anyOf": kinds, "description": description}


def _json_option(name: str, option: FieldInfo, schema: _Schema, rank: int | None) -> _Schema:
    """An option as a typed value.

    Its default is only told in words. A generated client would send a `default`, and that is not
    always the same as leaving the option out: any `quality` makes WebP lossy.
    """
    value = dict(schema.get("anyOf", [schema])[0])
    for key in ("title", "default", "description"):
        value.pop(key, None)
    if name == "steps":
        value = {"type": "array", "items": {"type": "object", "additionalProperties": True}}
    elif rank == 0:
        value = {"anyOf": [{"type": "number"}, _numbers(1)]}
    elif rank:
        value = _numbers(rank + 1)
    elif value["type"] == "array":
        others = (each for each in schema.get("anyOf", ())[1:] if each["type"] != "null")
        value = {"anyOf": [value["items"], value, *others]}
    default = "" if option.default is None else f" Default: {spell(option.default)}."
    return value | {"description": f"{option.description}{default}"}


def _numbers(most_axes: int) -> _Schema:
    number = {"type": "number"}
    items = number if most_axes == 1 else {"anyOf": [number, _numbers(most_axes - 1)]}
    return {"type": "array", "items": items}


def _json_example(op: Op) -> _Schema:
    """Left to itself, Swagger UI would make up a value for every option."""
    return dict.fromkeys(op.required_parts, "") | _JSON_EXAMPLES.get(op.name, {})
