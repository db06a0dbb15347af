"""The limits on HTTP connections that uvicorn lacks.

An ASGI app never sees a connection that is silent, sends endless headers or leaves its reply
unread, and uvicorn's `limit_concurrency` would let idle connections keep requests out. So its
protocol is extended here, by the callbacks that asyncio and httptools make.
"""

import asyncio
import time
from collections import OrderedDict
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from gridwarp_service.front.admission import (
    DOWNLOAD_STALL_SECONDS,
    UPLOAD_STALL_SECONDS,
    connection_limit,
)
from gridwarp_service.front.front import Front

_MAX_HEAD_BYTES, _READ_BYTES = 2**16, 2**20
_MAX_PIPELINED = 128
# The app's own deadline for an upload comes first, so that the client is told why.
_GRACE_SECONDS = 1


class Connections:
    """Keeps a front's connections within `max_connections`. Give uvicorn `open` as its `http`."""

    def __init__(self, front: Front) -> None:
        self.front = front
        self.all: set[Connection] = set()
        self.idle: OrderedDict[Connection, None] = OrderedDict()
        """Those without a request, or with half of its headers. The longest idle comes first."""
        self.uploading: OrderedDict[Connection, float] = OrderedDict()
        """When each last sent some of its body. The longest silent comes first."""
        self._buffer = memoryview(bytearray(_READ_BYTES))

    def open(self, **arguments: Any) -> asyncio.BaseProtocol:
        return _Reader(Connection(self, **arguments), self._buffer)

    def add(self, newcomer: "Connection") -> None:
        """Make room by closing idle connections, then stalled uploads, or else the newcomer."""
        self.all.add(newcomer)
        for _ in range(len(self.all) - connection_limit(self.front.settings)):
            upload, heard_at = next(iter(self.uploading.items()), (newcomer, 0))
            is_stalled = time.monotonic() - heard_at > UPLOAD_STALL_SECONDS
            next(iter(self.idle), upload if is_stalled else newcomer).abort()
        if newcomer in self.all:
            self.idle[newcomer] = None

    def remove(self, connection: "Connection") -> None:
        self.all.discard(connection)
        self.idle.pop(connection, None)
        self.uploading.pop(connection, None)


class Connection(HttpToolsProtocol):
    """One connection, with a time limit on each request's upload and on each reply's download."""

    def __init__(self, connections: Connections, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._peers = connections
        self._limits = connections.front.settings
        self._stalls_at = connections.front.admission.stalls_at
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._head_bytes = self._unanswered = 0
        self._is_blocked = False

    def abort(self) -> None:
        """Close at once. An orderly close would keep a reply's memory until that had been read."""
        self._peers.remove(self)
        self._socket.abort()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._socket = transport
        self._time_upload()
        self._peers.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._peers.remove(self)
        self._stop_timer("upload")
        self._stop_timer("download")
        self._stalls_at.pop(self.abort, None)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._time_upload()
        self._head_bytes += len(data)
        super().data_received(data)
        if self._peers.uploading.pop(self, None) is not None:
            self._peers.uploading[self] = time.monotonic()
        if self._head_bytes > _MAX_HEAD_BYTES and not self._socket.is_closing():
            self.send_400_response(f"The headers are longer than {_MAX_HEAD_BYTES:,} bytes.")

    def on_headers_complete(self) -> None:
        if self._unanswered >= _MAX_PIPELINED:
            raise OverflowError  # This stops the parser, and uvicorn answers 400 and closes.
        super().on_headers_complete()
        self._head_bytes, self._unanswered = 0, self._unanswered + 1
        self._peers.idle.pop(self, None)
        self._peers.uploading[self] = time.monotonic()
        self._stop_timer("upload")
        self._time_upload()

    def on_body(self, body: bytes) -> None:
        super().on_body(body)
        self._head_bytes = 0

    def on_message_complete(self) -> None:
        super().on_message_complete()
        self._peers.uploading.pop(self, None)
        self._stop_timer("upload")
        if not self._unanswered:  # It was refused early, so uvicorn's keep-alive timer has ended.
            self._start_timer("upload", self._limits.idle_timeout_seconds)

    def on_response_complete(self) -> None:
        self._unanswered -= 1
        if not self._is_blocked:
            self._end_download()
        super().on_response_complete()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._is_blocked = True
        self._start_timer("download", self._limits.download_timeout_seconds)
        self._stalls_at[self.abort] = time.monotonic() + DOWNLOAD_STALL_SECONDS

    def resume_writing(self) -> None:
        super().resume_writing()
        self._is_blocked = False
        self._stalls_at.pop(self.abort, None)
        if not self._unanswered:
            self._end_download()

    def _end_download(self) -> None:
        self._stop_timer("download")
        if not self._unanswered and self in self._peers.all:
            self._peers.idle[self] = None

    def _time_upload(self) -> None:
        self._start_timer("upload", self._limits.upload_timeout_seconds + _GRACE_SECONDS)

    def _start_timer(self, name: str, seconds: float) -> None:
        if name not in self._timers:
            self._timers[name] = asyncio.get_running_loop().call_later(seconds, self.abort)

    def _stop_timer(self, name: str) -> None:
        if timer := self._timers.pop(name, None):
            timer.cancel()


class _Reader(asyncio.BufferedProtocol):
    """Has the event loop read into one large buffer, which spares an upload turns and a copy."""

    def __init__(self, connection: Connection, buffer: memoryview) -> None:
        self._connection = connection
        self._buffer = buffer

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer

    def buffer_updated(self, nbytes: int) -> None:
        self._connection.data_received(self._buffer[:nbytes])  # type: ignore[arg-type]

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._connection.connection_made(transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._connection.connection_lost(exc)

    def pause_writing(self) -> None:
        self._connection.pause_writing()

    def resume_writing(self) -> None:
        self._connection.resume_writing()
