"""A transport for httpx that leaves the copying to the system.

httpx's own passes every 64 KiB through a parser in Python, which takes longer than a warp does.
This one sends from the caller's memory, and receives a whole reply into one object.
"""

import http.client
import selectors
import ssl
import time
from collections import deque
from contextlib import suppress
from typing import Any

import httpx

from gridwarp._transports.endpoint import Endpoint

# Less than servers and proxies keep a connection, so that none closes one just as it is used.
_IDLE_SECONDS = 5


class DirectTransport(httpx.BaseTransport):
    """To one server, with no proxy between. Threads may share it."""

    def __init__(self, endpoint: Endpoint, tls: ssl.SSLContext) -> None:
        self._endpoint = endpoint
        self._tls = tls
        self._idle: deque[tuple[float, http.client.HTTPConnection]] = deque()

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        connection = self._reuse() or self._connect(request.url)
        try:
            response = _exchange(connection, request)
        except BaseException:
            connection.close()
            raise
        self._idle.append((time.monotonic(), connection))
        return response

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop()[1].close()

    def _reuse(self) -> http.client.HTTPConnection | None:
        with suppress(IndexError):
            while True:
                since, connection = self._idle.pop()
                if time.monotonic() - since < _IDLE_SECONDS and _is_open(connection):
                    return connection
                connection.close()
        return None

    def _connect(self, url: httpx.URL) -> http.client.HTTPConnection:
        host, seconds = url.raw_host.decode(), self._endpoint.connect_timeout
        connection: http.client.HTTPConnection
        if self._endpoint.is_secure:
            port = url.port or http.client.HTTPS_PORT
            connection = http.client.HTTPSConnection(host, port, timeout=seconds, context=self._tls)
        else:
            port = url.port or http.client.HTTP_PORT
            connection = http.client.HTTPConnection(host, port, timeout=seconds)
        try:
            connection.connect()
        except OSError as error:
            connection.close()
            raise httpx.ConnectError(str(error)) from error
        connection.sock.settimeout(self._endpoint.timeout)
        return connection


def _exchange(connection: http.client.HTTPConnection, request: httpx.Request) -> httpx.Response:
    body: Any = request.stream
    try:
        # A server that refuses a request may hang up before all of it is sent, and has said why.
        with suppress(ConnectionError, ssl.SSLError):
            connection.request(request.method, request.url.raw_path.decode(), body, request.headers)
        with connection.getresponse() as reply:
            content = httpx.ByteStream(reply.read())
    except TimeoutError as error:
        raise httpx.ReadTimeout(str(error)) from error
    except (OSError, http.client.HTTPException) as error:
        raise httpx.ReadError(str(error)) from error
    headers = httpx.Headers(reply.getheaders(), encoding="latin-1")
    return httpx.Response(reply.status, headers=headers, stream=content)


def _is_open(connection: http.client.HTTPConnection) -> bool:
    """Between requests, there is nothing to read but the end."""
    if connection.sock is None:
        return False
    with selectors.DefaultSelector() as selector:
        selector.register(connection.sock, selectors.EVENT_READ)
        return not selector.select(0)
