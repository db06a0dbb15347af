"""uvicorn's HTTP/1.1, with limits on slow peers, and with two fewer copies of each upload."""

import asyncio
import socket
from typing import Any

from starlette.types import Scope
from uvicorn.protocols.http.flow_control import HIGH_WATER_LIMIT
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from gridwarp import OverloadedError
from gridwarp_service.front.front import Front
from gridwarp_service.front.transfers import Progress, Transfer
from gridwarp_service.rest import tcp
from gridwarp_service.rest.roster import Roster

_MAX_HEAD_BYTES = 2**16
# The app's own deadline for an upload comes first, so that the client is told why.
_GRACE_SECONDS = 1
# Keys in a request's scope. Under another server than this one, there are neither.
_FULL_AT, _DOWNLOAD = "gridwarp.full_at", "gridwarp.download"


def check_connection(scope: Scope) -> None:
    """Refuse a request that came when all the connections that a front may have were busy."""
    if limit := scope.get(_FULL_AT):
        raise OverloadedError(
            f"All {limit:,} connections that `max_connections` and the limit on open files allow "
            "are busy. Try again shortly."
        )


def note_reply(scope: Scope, held: int) -> None:
    """Say how much of the budget a reply holds until it has been read."""
    if download := scope.get(_DOWNLOAD):
        download.held = held


class _Download(Progress):
    """A connection's replies, as far as the client's system has taken them."""

    def __init__(self, connection: socket.socket) -> None:
        super().__init__()
        self._connection = connection
        if tcp.traffic(connection):
            # Longer than an upload's: the work is done, and a reader's window opens in steps.
            self.is_seen, self.grace_seconds = True, 2.0

    def moved(self) -> int:
        traffic = tcp.traffic(self._connection)
        return traffic.delivered_bytes if traffic else 0


class UploadProtocol(HttpToolsProtocol):
    """Cuts off what the app never sees: endless headers, and replies that nobody reads."""

    def __init__(
        self, front: Front, roster: Roster, connection: socket.socket, *arguments: Any
    ) -> None:
        super().__init__(*arguments)
        self._limits = front.settings
        self._transfers = front.admission.transfers
        self._roster = roster
        self._socket = connection
        self._download = _Download(connection)
        self._unread: Transfer | None = None
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._head_bytes = 0
        self._is_refused = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._roster.close_by(self._socket, transport.abort)
        self._time_upload()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_timer("upload")
        self._end_download()
        self._roster.remove(self._socket)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._time_upload()
        self._head_bytes += len(data)
        super().data_received(data)
        if self._head_bytes > _MAX_HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response(f"The headers are longer than {_MAX_HEAD_BYTES:,} bytes.")

    def on_headers_complete(self) -> None:
        self._head_bytes = 0
        self._stop_timer("upload")
        self._time_upload()
        super().on_headers_complete()
        scope: Scope = self.scope  # type: ignore[assignment]
        scope[_DOWNLOAD] = self._download
        self._is_refused = not self._roster.begin_request(self._socket)
        if self._is_refused:  # It stays open for now, so that a client that is sending hears why.
            scope[_FULL_AT] = self._roster.limit
        elif self._roster.excess > 0:  # Connections that are never idle for long make room too.
            self.cycle.keep_alive = False

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        # uvicorn appends each chunk to a bytearray, and copies that to bytes for the app. Starting
        # from empty bytes, neither step copies. A chunk this large pauses reading, so few follow.
        if len(body) > HIGH_WATER_LIMIT and not self.cycle.body:
            self.cycle.body = b""  # type: ignore[assignment]
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._stop_timer("upload")
        super().on_message_complete()
        if self.cycle.response_complete:  # It was refused early, and the connection is idle now.
            self._start_timer("upload", self._limits.idle_timeout_seconds)

    def pause_writing(self) -> None:
        super().pause_writing()
        if not self._unread:
            seconds = self._limits.download_timeout_seconds
            self._start_timer("download", seconds)
            self._unread = Transfer(self._download, seconds, lambda _: self.transport.abort())
            self._transfers.add(self._unread)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self.cycle.response_complete or not self.cycle.response_started:
            self._end_download()

    def on_response_complete(self) -> None:
        if not self.flow.write_paused:
            self._end_download()
        super().on_response_complete()

    def _end_download(self) -> None:
        self._stop_timer("download")
        self._download.held = 0
        if self._unread:
            self._transfers.remove(self._unread)
            self._unread = None
        if self.cycle and self.cycle.response_complete:
            self._roster.end_request(self._socket, was_refused=self._is_refused)

    def _time_upload(self) -> None:
        self._start_timer("upload", self._limits.upload_timeout_seconds + _GRACE_SECONDS)

    def _start_timer(self, name: str, seconds: float) -> None:
        if name not in self._timers:
            # Closing would wait for the reply to be read, and keep its memory meanwhile.
            self._timers[name] = self.loop.call_later(seconds, self.transport.abort)

    def _stop_timer(self, name: str) -> None:
        if timer := self._timers.pop(name, None):
            timer.cancel()
