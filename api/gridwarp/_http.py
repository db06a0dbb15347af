"""The HTTP transports."""

import io
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from typing import Any

import httpx

from gridwarp._errors import PROBLEM_MEDIA_TYPE, GridwarpError, InvalidInputError
from gridwarp._transport import Endpoint, Form, Parts


class HttpTransport:
    """Posts forms to a server over connections that it keeps open."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._http = httpx.Client(**_settings(endpoint))

    def run(self, op: str, parts: Parts, options: Form) -> httpx.Response:
        with _network_errors(self._endpoint):
            return _checked(self._http.post(f"/v1/{op}", data=options, files=_files(parts)))

    def backward(self, op: str, parts: Parts, options: Form) -> httpx.Response:
        return self.run(f"{op}/backward", parts, options)

    def store_field(self, content: bytes, options: Form) -> str:
        return _field_id(self.run("fields", [("field", content)], options))

    def close(self) -> None:
        self._http.close()


class AsyncHttpTransport:
    """`HttpTransport` for asyncio."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._http = httpx.AsyncClient(**_settings(endpoint))

    async def run(self, op: str, parts: Parts, options: Form) -> httpx.Response:
        with _network_errors(self._endpoint):
            return _checked(await self._http.post(f"/v1/{op}", data=options, files=_files(parts)))

    async def backward(self, op: str, parts: Parts, options: Form) -> httpx.Response:
        return await self.run(f"{op}/backward", parts, options)

    async def store_field(self, content: bytes, options: Form) -> str:
        return _field_id(await self.run("fields", [("field", content)], options))

    async def close(self) -> None:
        await self._http.aclose()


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


def _files(parts: Parts) -> list[tuple[str, tuple[str, io.BytesIO]]]:
    # httpx sends a file in pieces. Of plain bytes it would copy all the rest after each write.
    return [(part, (part, io.BytesIO(content))) for part, content in parts]


@contextmanager
def _network_errors(endpoint: Endpoint) -> Iterator[None]:
    try:
        yield
    except (httpx.ReadTimeout, httpx.WriteTimeout, httpx.PoolTimeout) as error:
        raise endpoint.timed_out() from error
    except (httpx.RequestError, ssl.SSLError) as error:
        raise endpoint.unreachable(str(error) or type(error).__name__) from error


def _checked(response: httpx.Response) -> httpx.Response:
    if response.is_success and not response.headers.get("content-type", "").startswith("text/"):
        return response
    if response.headers.get("content-type", "").startswith(PROBLEM_MEDIA_TYPE):
        with suppress(ValueError):
            raise GridwarpError.from_problem(response.json(), retry_after=_retry_after(response))
    raise _unexpected(response)


def _field_id(response: httpx.Response) -> str:
    try:
        return str(response.json()["id"])
    except (ValueError, LookupError, TypeError):
        raise _unexpected(response) from None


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
