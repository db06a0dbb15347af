"""uvicorn's HTTP/1.1, with limits on slow peers, and with two fewer copies of each upload."""

import asyncio
from typing import Any, Self

from uvicorn.protocols.http.flow_control import HIGH_WATER_LIMIT
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from gridwarp_service.settings import Settings

_MAX_HEAD_BYTES = 2**16
# The app's own deadline for an upload comes first, so that the client is told why.
_GRACE_SECONDS = 1


class UploadProtocol(HttpToolsProtocol):
    """Cuts off what the app never sees: endless headers, and replies that nobody reads."""

    _limits: Settings

    @classmethod
    def limited_by(cls, settings: Settings) -> type[Self]:
        """The class for uvicorn's `http` option."""
        return type(cls.__name__, (cls,), {"_limits": settings})

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._head_bytes = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._time_upload()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_timer("upload")
        self._stop_timer("download")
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
        self._start_timer("download", self._limits.download_timeout_seconds)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self.cycle.response_complete or not self.cycle.response_started:
            self._stop_timer("download")

    def on_response_complete(self) -> None:
        if not self.flow.write_paused:
            self._stop_timer("download")
        super().on_response_complete()

    def _time_upload(self) -> None:
        self._start_timer("upload", self._limits.upload_timeout_seconds + _GRACE_SECONDS)

    def _start_timer(self, name: str, seconds: float) -> None:
        if name not in self._timers:
            # Closing would wait for the reply to be read, and keep its memory meanwhile.
            self._timers[name] = self.loop.call_later(seconds, self.transport.abort)

    def _stop_timer(self, name: str) -> None:
        if timer := self._timers.pop(name, None):
            timer.cancel()
