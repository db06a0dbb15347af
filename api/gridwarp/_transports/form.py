"""A call as a multipart form, whose arrays and files are sent from where they lie."""

import secrets
from collections.abc import AsyncIterator, Iterator

import numpy as np

from gridwarp.contract import npy
from gridwarp.contract.calls import Call, Part, bytes_in
from gridwarp.contract.small_arrays import rank_of
from gridwarp.contract.spelling import spell

# A timeout counts from the start of one write, and asyncio copies what it cannot write at once.
_SLICE_BYTES = 2**20
# The longest allowed, which a server finds soonest. No file holds it by chance.
_BOUNDARY = secrets.token_hex(35)
_OPENING = f"--{_BOUNDARY}\r\nContent-Disposition: form-data; "
_CLOSING = f"--{_BOUNDARY}--\r\n".encode()


class Form:
    def __init__(self, call: Call) -> None:
        self._pieces: list[bytes | memoryview] = []
        self._text = b""
        for name, value in call.values().items():
            if rank_of(value) > 1:  # As text, a few hundred boxes would pass `max_option_bytes`.
                self._add_file(name, np.array(value))
            else:
                self._text += f'{_OPENING}name="{name}"\r\n\r\n{spell(value)}\r\n'.encode()
        for name, given in call.parts.items():
            for part in given:
                self._add_file(name, part)
        self._pieces.append(self._text + _CLOSING)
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

    def _add_file(self, name: str, part: Part) -> None:
        """Add a piece for all the text since the last file, and then one for this file."""
        self._text += f'{_OPENING}name="{name}"; filename="{name}"\r\n\r\n'.encode()
        if isinstance(part, np.ndarray):
            self._text += npy.header_for(part.dtype, part.shape)
        self._pieces += self._text, bytes_in(part)
        self._text = b"\r\n"
