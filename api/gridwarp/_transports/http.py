"""The REST transports, which post a call as a multipart form and read its reply."""

import asyncio
import base64
import io
import json
import re
import secrets
import ssl
import time
import zipfile
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.request import getproxies, proxy_bypass

import httpx
import numpy as np

from gridwarp._transports.direct import DirectClient, Response
from gridwarp._transports.endpoint import Endpoint
from gridwarp._transports.forks import PerProcess
from gridwarp.contract import npy
from gridwarp.contract.calls import Call, File, Reply, bytes_in
from gridwarp.contract.errors import (
    PROBLEM_MEDIA_TYPE,
    GridwarpError,
    InvalidInputError,
    RequestWarning,
)
from gridwarp.contract.formats import BY_MEDIA_TYPE, format_named

_SERVER_TIMING = re.compile(r"([\w-]+)\s*;[^,]*?\bdur=([^,;\s]+)")
_TARGET = re.compile(r"^\d|[./]")  # It ends the name of a chain's target, where a file has one.
_WARNING = re.compile(r'(\w+); detail=("(?:[^"\\]|\\.)*")')

# A timeout counts from the start of one write, and asyncio copies what it cannot write at once.
_SLICE_BYTES = 2**20
# The longest boundary allowed is the quickest to search for. It is random, so no file holds it.
_BOUNDARY = secrets.token_hex(35)
_OPENING = f"--{_BOUNDARY}\r\nContent-Disposition: form-data; "
_CLOSING = f"--{_BOUNDARY}--\r\n".encode()


class _HttpSettings:
    """The endpoint and TLS context, which both REST transports share."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._tls: ssl.SSLContext | None = _tls(endpoint)

    def __getstate__(self) -> dict[str, Any]:
        # The TLS files are read at the first call: an error in unpickling would hang a `Pool`.
        return vars(self) | {"_tls": None}

    def _settings(self) -> dict[str, Any]:
        """Give the arguments for an httpx client."""
        endpoint, url = self._endpoint, httpx.URL(self._endpoint.url)
        self._tls = self._tls or _tls(endpoint)
        headers = dict(endpoint.standing_headers)
        if url.userinfo:
            credentials = base64.b64encode(f"{url.username}:{url.password}".encode())
            headers["authorization"] = f"Basic {credentials.decode()}"
        return {
            "base_url": url.copy_with(userinfo=b""),  # httpx logs its URLs.
            "timeout": httpx.Timeout(endpoint.timeout, connect=endpoint.connect_timeout),
            "headers": headers,
            "verify": self._tls,
            "limits": httpx.Limits(max_connections=100, max_keepalive_connections=100),
        }


class HttpTransport(_HttpSettings):
    """Posts forms over a `DirectClient`, or through httpx if a proxy is configured."""

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint)
        self._http: PerProcess[httpx.Client | DirectClient] = PerProcess()
        # httpx imports modules as it opens, and a fork during an import would leave a lock held.
        self._http.replace(self._new_client())

    def send(self, call: Call) -> Reply:
        form = _Form(call)
        if isinstance(http := self._http.get_or_open(self._new_client), DirectClient):
            response = http.post(f"/v1/{call.op.route}", form.headers, form.slices())
        else:
            with _network_errors(self._endpoint):
                response = _plain(http.post(**_posting(call, form, form.slices())))
        return _read_reply(call, response, self._endpoint)

    def close(self) -> None:
        if http := self._http.get():
            http.close()

    def _new_client(self) -> httpx.Client | DirectClient:
        settings, endpoint = self._settings(), self._endpoint
        if _is_proxied(endpoint):
            return httpx.Client(**settings)
        return DirectClient(endpoint, settings["headers"], settings["verify"])


class AsyncHttpTransport(_HttpSettings):
    """Posts forms through httpx, for asyncio."""

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint)
        self._http: PerProcess[tuple[asyncio.AbstractEventLoop | None, httpx.AsyncClient]]
        self._http = PerProcess()
        self._http.replace((None, httpx.AsyncClient(**self._settings())))

    async def send(self, call: Call) -> Reply:
        form = _Form(call)
        with _network_errors(self._endpoint):
            given = await self._open().post(**_posting(call, form, form.async_slices()))
        return await asyncio.to_thread(_read_reply, call, _plain(given), self._endpoint)

    async def close(self) -> None:
        if self._http.get():
            await self._open().aclose()

    def _open(self) -> httpx.AsyncClient:
        """Give the httpx client for the running loop. Connections cannot move between loops."""
        running = asyncio.get_running_loop()
        loop, http = self._http.get() or (None, None)
        if http is None or loop not in (None, running):
            http = httpx.AsyncClient(**self._settings())
        self._http.replace((running, http))
        return http


class _Form:
    """A call as a multipart form. Its arrays and files are sent without a copy."""

    def __init__(self, call: Call) -> None:
        self._pieces: list[bytes | memoryview] = []
        texts, files = call.as_form()
        text = "".join(
            [f'{_OPENING}name="{name}"\r\n\r\n{value}\r\n' for name, value in texts.items()]
        )
        for name, part in files:
            header = npy.header_for(part.dtype, part.shape) if isinstance(part, np.ndarray) else b""
            text += f'{_OPENING}name="{name}"; filename="{name}"\r\n\r\n'
            self._pieces += text.encode() + header, bytes_in(part)
            text = "\r\n"
        self._pieces.append(text.encode() + _CLOSING)
        self.headers = {
            "Content-Type": f"multipart/form-data; boundary={_BOUNDARY}",
            "Content-Length": str(sum(map(len, self._pieces))),
            **call.headers(),
        }

    def slices(self) -> Iterator[memoryview]:
        for piece in self._pieces:
            for start in range(0, len(piece), _SLICE_BYTES):
                yield memoryview(piece)[start : start + _SLICE_BYTES]

    async def async_slices(self) -> AsyncIterator[memoryview]:
        for each in self.slices():
            yield each


def _posting(call: Call, form: _Form, content: object) -> dict[str, Any]:
    return {"url": f"/v1/{call.op.route}", "headers": form.headers, "content": content}


def _plain(response: httpx.Response) -> Response:
    return Response(response.status_code, response.headers, response.content)


def _with_headers(files: list[File], headers: Mapping[str, str]) -> Reply:
    stages = _SERVER_TIMING.findall(headers.get("server-timing", ""))
    warnings = _WARNING.findall(headers.get("x-warning", ""))
    return Reply(
        files,
        request_id=headers.get("x-request-id", ""),
        timing={stage: float(duration) for stage, duration in stages},
        backend=headers.get("x-backend", ""),
        batch_size=int(headers.get("x-batch-size", 1)),
        warnings=[RequestWarning(code, json.loads(detail)) for code, detail in warnings],
    )


def _is_proxied(endpoint: Endpoint) -> bool:
    has_proxy = getproxies().keys() & {endpoint.scheme, "all"}
    return bool(has_proxy) and not proxy_bypass(httpx.URL(endpoint.url).netloc.decode())


def _read_reply(call: Call, response: Response, endpoint: Endpoint) -> Reply:
    media_type = response.headers.get("content-type", "").partition(";")[0]
    with suppress(ValueError, LookupError, TypeError, zipfile.BadZipFile):
        if media_type == PROBLEM_MEDIA_TYPE:
            raise _error(dict(json.loads(response.content)), response)
        if 200 <= response.status < 300:
            if call.op.gives == "field_id" or vars(call.options).get("store"):
                return Reply(field_id=str(json.loads(response.content)["id"]))
            return _with_headers(_files(media_type, response), response.headers)
    status = f"{response.status} {httpx.codes.get_reason_phrase(response.status)}".strip()
    detail = (
        f"{endpoint.shown_url.rstrip('/')}/v1/{call.op.route} answered {status}, and not as "
        "gridwarp does. Check the URL and any proxy in between."
    )
    problem = {"status": response.status, "code": "unexpected_reply", "detail": detail}
    raise _error(problem, response)


def _files(media_type: str, response: Response) -> list[File]:
    if media_type != "application/zip":
        return [File(BY_MEDIA_TYPE[media_type], [response.content])]
    with zipfile.ZipFile(io.BytesIO(response.content)) as archive:
        formats = {name: format_named(name) for name in archive.namelist()}
        return [
            File(format, [archive.read(name)], _TARGET.split(name)[0])
            for name, format in formats.items()
            if format
        ]


def _tls(endpoint: Endpoint) -> ssl.SSLContext:
    if not endpoint.is_secure:  # Loading the system's certificates takes longer than a call.
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    endpoint.check_files()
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


def _error(problem: Mapping[str, Any], response: Response) -> GridwarpError:
    error = GridwarpError.from_problem(problem, retry_after=_retry_after(response))
    error.request_id = response.headers.get("x-request-id", "")
    return error


def _retry_after(response: Response) -> float | None:
    """Read `Retry-After` as seconds from now. Some proxies give a date."""
    value = response.headers.get("retry-after", "")
    with suppress(ValueError):
        return max(0.0, float(value))
    with suppress(ValueError):
        return max(0.0, parsedate_to_datetime(value).timestamp() - time.time())
    return None
