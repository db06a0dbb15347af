"""uvicorn's HTTP/1.1, less two of the copies that it makes of an upload."""

from uvicorn.protocols.http.flow_control import HIGH_WATER_LIMIT
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol


class UploadProtocol(HttpToolsProtocol):
    """Hands a large chunk of a body to the app as the parser gave it."""

    def on_body(self, body: bytes) -> None:
        # uvicorn appends each chunk to a bytearray, and copies that to bytes for the app. Starting
        # from empty bytes, neither step copies. A chunk this large pauses reading, so few follow.
        if len(body) > HIGH_WATER_LIMIT and not self.cycle.body:
            self.cycle.body = b""  # type: ignore[assignment]
        super().on_body(body)
