"""Calls as JSON, and bodies as bytes, to be sent in other ways than a client library would."""

import base64
import json

import httpx
import numpy as np

from tests.service.forms import npy

JSON = {"content-type": "application/json"}


def as_json(**fields):
    """Arrays go as npy files and bytes as files, both in base64."""
    return json.dumps(fields, default=_base64).encode()


def as_form(**fields):
    """A form's bytes and headers. Bytes go as files, and the rest as text."""
    parts = {
        name: ("upload", value) if isinstance(value, bytes) else (None, str(value))
        for name, value in fields.items()
    }
    request = httpx.Request("POST", "/", files=parts)
    return request.read(), {"content-type": request.headers["content-type"]}


def post_json(server, route, **fields):
    return server.http.post(f"/v1/{route}", content=as_json(**fields), headers=JSON)


def in_pieces(body, nbytes):
    return (body[start : start + nbytes] for start in range(0, len(body), nbytes))


def _base64(file):
    return base64.b64encode(npy(file) if isinstance(file, np.ndarray) else file).decode()
