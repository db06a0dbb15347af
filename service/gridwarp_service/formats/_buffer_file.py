"""A buffer as a read-only file, for libraries that want one."""

import io
from typing import Any


class BufferFile(io.RawIOBase):
    """`io.BytesIO` would copy the whole buffer first."""

    def __init__(self, data: memoryview) -> None:
        self._data = data
        self._position = 0

    def close(self) -> None:
        # A library's reference cycles may keep this object, and must not keep shared memory too.
        self._data = memoryview(b"")
        super().close()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origin = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: len(self._data)}
        self._position = max(0, origin[whence] + offset)
        return self._position

    def read(self, size: int = -1) -> bytes:
        # The inherited one allocates `size` bytes, however few are left.
        return bytes(self._take(len(self._data) if size < 0 else size))

    def readinto(self, buffer: Any) -> int:
        out = memoryview(buffer).cast("B")
        chunk = self._take(len(out))
        out[: len(chunk)] = chunk
        return len(chunk)

    def _take(self, size: int) -> memoryview:
        chunk = self._data[self._position : self._position + size]
        self._position += len(chunk)
        return chunk
