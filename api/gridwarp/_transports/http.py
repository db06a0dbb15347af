"""Calls as multipart forms."""

import asyncio
import io
import json
import re
import ssl
import time
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from email.utils import parsedate_to_datetime
from pathlib import PurePath
from typing import Any

import httpx
import numpy as np
from numpy.lib.format import header_data_from_array_1_0, write_array_header_1_0

from gridwarp._transports.endpoint import Endpoint
from gridwarp.contract.calls import Call, File, Part, Reply, bytes_in
from gridwarp.contract.errors import (
    PROBLEM_MEDIA_TYPE,
    GridwarpError,
    InvalidInputError,
    RequestWarning,
)
from gridwarp.contract.formats import BY_MEDIA_TYPE, BY_SUFFIX
from gridwarp.contract.spelling import spell

_SERVER_TIMING = re.compile(r"([\w-]+)\s*;[^,]*?\bdur=([^,;\s]+)")
_WARNING = re.compile(r'(\w+); detail=("(?:[^"\\]|\\.)*")')


class HttpTransport:
    """Posts forms over connections that it keeps open."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._http = httpx.Client(**_settings(endpoint))

    def send(self, call: Call) -> Reply:
        with _network_errors(self._endpoint):
            return _read_reply(call, self._http.post(**_write_form(call)))

    def close(self) -> None:
        self._http.close()


class AsyncHttpTransport:
    """The same for asyncio."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._http = httpx.AsyncClient(**_settings(endpoint))

    async def send(self, call: Call) -> Reply:
        with _network_errors(self._endpoint):
            response = await self._http.post(**_write_form(call))
        return await asyncio.to_thread(_read_reply, call, response)

    async def close(self) -> None:
        await self._http.aclose()


def read_headers(headers: Mapping[str, str]) -> Reply:
    """All that a reply says beside its files."""
    headers = httpx.Headers(headers)
    stages = _SERVER_TIMING.findall(headers.get("server-timing", ""))
    orientations = re.findall(r"\d", headers.get("x-exif-orientation", ""))
    warnings = _WARNING.findall(headers.get("x-warning", ""))
    return Reply(
        request_id=headers.get("x-request-id", ""),
        timing={stage: float(duration) for stage, duration in stages},
        backend=headers.get("x-backend", ""),
        batch_size=int(headers.get("x-batch-size", 1)),
        exif_orientations=list(map(int, orientations)),
        warnings=[RequestWarning(code, json.loads(detail)) for code, detail in warnings],
    )


def _write_form(call: Call) -> dict[str, Any]:
    """The arguments of `post`."""
    data = {name: spell(value) for name, value in call.values().items()}
    files = [
        (name, (name, _PartFile(part))) for name, given in call.parts.items() for part in given
    ]
    return {"url": f"/v1/{call.op.route}", "data": data, "files": files}


class _PartFile(io.RawIOBase):
    """A part as a file for httpx to send in pieces. An array is an npy header, then its memory."""

    def __init__(self, part: Part) -> None:
        header = io.BytesIO()
        if isinstance(part, np.ndarray):
            write_array_header_1_0(header, header_data_from_array_1_0(part))
        self._header, self._body = header.getvalue(), bytes_in(part)
        self._position = 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = 0, self._position, len(self._header) + len(self._body)
        self._position = origins[whence] + offset
        return self._position

    def read(self, size: int = -1) -> bytes:
        start = self._position - len(self._header)
        rest = self._header[start:] if start < 0 else self._body[start:]
        piece = bytes(rest if size < 0 else rest[:size])
        self._position += len(piece)
        return piece


def _read_reply(call: Call, response: httpx.Response) -> Reply:
    media_type = response.headers.get("content-type", "").partition(";")[0]
    with suppress(ValueError, LookupError, TypeError, zipfile.BadZipFile):
        if media_type == PROBLEM_MEDIA_TYPE:
            raise GridwarpError.from_problem(response.json(), retry_after=_retry_after(response))
        if response.is_success and call.op.gives == "field_id":
            return Reply(field_id=str(response.json()["id"]))
        if response.is_success:
            return replace(read_headers(response.headers), files=_files(media_type, response))
    raise _unexpected(response)


def _files(media_type: str, response: httpx.Response) -> list[File]:
    if media_type != "application/zip":
        return [File(BY_MEDIA_TYPE[media_type], [response.content])]
    with zipfile.ZipFile(io.BytesIO(response.content)) as archive:
        names = archive.namelist()
        return [File(BY_SUFFIX[PurePath(name).suffix], [archive.read(name)]) for name in names]


def _settings(endpoint: Endpoint) -> dict[str, Any]:
    return {
        "base_url": endpoint.url,
        "timeout": httpx.Timeout(endpoint.timeout, connect=endpoint.connect_timeout),
        "headers": {"Authorization": f"Bearer {endpoint.api_key}"} if endpoint.api_key else {},
        "verify": _tls(endpoint),
        "limits": httpx.Limits(max_connections=100, max_keepalive_connections=100),
    }


def _tls(endpoint: Endpoint) -> ssl.SSLContext:
    try:
        if endpoint.ca_file:
            context = ssl.create_default_context(cafile=endpoint.ca_file)
        else:
            context = httpx.create_ssl_context()
        if endpoint.cert_file:
            context.load_cert_chain(endpoint.cert_file, endpoint.key_file)
    except ssl.SSLError as error:
        detail = f"`ca_file`, `cert_file` and `key_file` must be PEM files that match ({error})."
        raise InvalidInputError(detail, code="invalid_option") from None
    return context


@contextmanager
def _network_errors(endpoint: Endpoint) -> Iterator[None]:
    try:
        yield
    except (httpx.ReadTimeout, httpx.WriteTimeout, httpx.PoolTimeout) as error:
        raise endpoint.timed_out() from error
    except (httpx.RequestError, ssl.SSLError) as error:
        raise endpoint.unreachable(str(error) or type(error).__name__) from error


def _unexpected(response: httpx.Response) -> GridwarpError:
    detail = (
        f"{response.url} answered {response.status_code} {response.reason_phrase}, and not as "
        "gridwarp does. Check the URL and any proxy in between."
    )
    problem = {"status": response.status_code, "code": "unexpected_reply", "detail": detail}
    return GridwarpError.from_problem(problem, retry_after=_retry_after(response))


def _retry_after(response: httpx.Response) -> float | None:
    """The header holds seconds, or from some proxies a date."""
    value = response.headers.get("retry-after", "")
    with suppress(ValueError):
        return max(0.0, float(value))
    with suppress(ValueError):
        return max(0.0, parsedate_to_datetime(value).timestamp() - time.time())
    return None
