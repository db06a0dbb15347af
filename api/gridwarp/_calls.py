"""A call and its reply, as every transport sees them."""

import io
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np

from gridwarp._errors import InvalidInputError
from gridwarp._result import Result
from gridwarp._schemas import Options
from gridwarp._uploads import Upload, to_upload


class Reply(Protocol):
    """A successful reply."""

    @property
    def content(self) -> bytes: ...

    @property
    def headers(self) -> Mapping[str, str]: ...


class Transport(Protocol):
    """A way to reach a service. It raises `GridwarpError` for anything but success."""

    def run(
        self, op: str, parts: Sequence[tuple[str, bytes]], options: Mapping[str, str]
    ) -> Reply: ...


class Connection(Transport, Protocol):
    """A transport to a remote server."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class Call:
    """One validated op with its files. It does no I/O, so any kind of client can send it."""

    op: str
    uploads: Mapping[str, Sequence[Upload]]
    options: Options
    many: bool
    """Whether the caller gave a list of images, and so expects a list of results."""

    @classmethod
    def prepare(
        cls, op: str, schema: type[Options], keywords: Mapping[str, Any], /, **sources: Any
    ) -> Self:
        """Validate the keywords and read the sources, each of which may be a list."""
        options = schema.parse(keywords)
        uploads = {part: _to_uploads(source, part) for part, source in sources.items()}
        many = isinstance(sources["image"], list | tuple)
        return cls(op, uploads, _fill_in(options, uploads["image"]), many)

    @property
    def parts(self) -> list[tuple[str, bytes]]:
        return [(part, file.content) for part, files in self.uploads.items() for file in files]

    def results(self, reply: Reply) -> list[Result]:
        """One result for each image, in order."""
        images = self.uploads["image"]
        contents = [reply.content] if len(images) == 1 else _unzip(reply.content)
        return [
            Result(content, reply.headers, self.options, image)
            for content, image in zip(contents, images, strict=True)
        ]


def _to_uploads(source: Any, part: str) -> list[Upload]:
    sources = source if isinstance(source, list | tuple) else [source]
    if not sources:
        raise InvalidInputError(f"`{part}` is an empty list. Give at least one.")
    return [to_upload(item, part) for item in sources]


def _fill_in(options: Options, images: Sequence[Upload]) -> Options:
    """Choose what the caller left open so that the reply loses nothing.

    The server would answer a JPEG with a JPEG. Here the caller has yet to say whether they want an
    array or a file, and neither should have been through lossy compression.
    """
    chosen = {}
    if options.precision == "auto" and all(image.bfloat16 for image in images):
        chosen["precision"] = "bf16"
    if options.format is None:
        pictures = all(image.picture_dtype is np.uint8 for image in images)
        if options.range or (pictures and options.precision == "auto" and not options.mask):
            chosen["format"] = "png"
        else:
            chosen["format"] = "npz" if options.mask else "npy"
    return options.model_copy(update=chosen)


def _unzip(content: bytes) -> list[bytes]:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return [archive.read(entry) for entry in archive.infolist()]
