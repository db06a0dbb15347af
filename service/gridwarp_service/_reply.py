"""What a transport gets back: encoded files, and how they were made."""

import io
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from gridwarp_service._budget import Claim


class File(NamedTuple):
    """An encoded result. Its pieces may be views of shared memory, which they keep in use."""

    pieces: Sequence[bytes | memoryview]
    media_type: str
    extension: str

    @property
    def nbytes(self) -> int:
        return sum(map(len, self.pieces))

    @property
    def content(self) -> bytes:
        return b"".join(self.pieces)


class Reply(NamedTuple):
    """A file for each image, or one ZIP of them."""

    files: list[File]
    seconds: dict[str, float]
    """The time in decode, queue, compute and encode."""
    batch_size: int
    backend: str
    notes: Mapping[str, str]
    """Headers that say how the files were read."""
    copies: Claim | None = None
    """Room for the copies that the transport makes of the files."""

    @property
    def content(self) -> bytes:
        return self.files[0].content

    @property
    def media_type(self) -> str:
        return self.files[0].media_type

    @property
    def headers(self) -> dict[str, str]:
        return {
            "Server-Timing": ", ".join(f"{k};dur={1000 * v:.2f}" for k, v in self.seconds.items()),
            "X-Batch-Size": str(self.batch_size),
            "X-Backend": self.backend,
            **self.notes,
        }


def zip_files(files: Iterable[File]) -> File:
    """Pack files in order, as `0000.png`, `0001.npy` and so on."""
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for index, file in enumerate(files):
            # A ZipInfo is undated, so equal requests get equal bytes.
            archive.writestr(zipfile.ZipInfo(f"{index:04}{file.extension}"), file.content)
    return File([packed.getvalue()], "application/zip", ".zip")
