"""A call as a multipart form, whose arrays and files are sent from where they lie."""

import io
import secrets
from collections.abc import AsyncIterator, Iterator

import numpy as np
from numpy.lib.format import header_data_from_array_1_0, write_array_header_1_0

from gridwarp.contract.calls import Call, Part, bytes_in
from gridwarp.contract.small_arrays import rank_of
from gridwarp.contract.spelling import spell

# A timeout counts from the start of one write, and asyncio copies what it cannot write at once.
_SLICE_BYTES = 2**20
# Copying this much is quicker than one more write to the socket.
_JOINED_BYTES = 2**16


class Form:
    def __init__(self, call: Call) -> None:
        self._boundary = secrets.token_hex(16)
        self._pieces: list[bytearray | memoryview] = []
        for name, value in call.values().items():
            if rank_of(value) > 1:  # As text, a few hundred boxes would pass `max_option_bytes`.
                self._add_part(f'name="{name}"; filename="{name}"', np.array(value))
            else:
                self._add_part(f'name="{name}"', spell(value).encode())
        for name, given in call.parts.items():
            for part in given:
                self._add_part(f'name="{name}"; filename="{name}"', part)
        self._add(f"--{self._boundary}--\r\n".encode())
        self.headers = {
            "Content-Type": f"multipart/form-data; boundary={self._boundary}",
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

    def _add_part(self, names: str, part: Part) -> None:
        self._add(f"--{self._boundary}\r\nContent-Disposition: form-data; {names}\r\n\r\n".encode())
        if isinstance(part, np.ndarray):
            write_array_header_1_0(header := io.BytesIO(), header_data_from_array_1_0(part))
            self._add(header.getvalue())
        self._add(bytes_in(part))
        self._add(b"\r\n")

    def _add(self, piece: bytes | memoryview) -> None:
        if len(piece) > _JOINED_BYTES:
            self._pieces.append(memoryview(piece))
        elif self._pieces and isinstance(last := self._pieces[-1], bytearray):
            last += piece
        else:
            self._pieces.append(bytearray(piece))
