"""A call, validated and with its files read. It does no I/O, so any kind of client can send it."""

import io
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from gridwarp import _schemas as schemas
from gridwarp._errors import InvalidInputError
from gridwarp._result import Gradients, Result
from gridwarp._transport import Form, Parts, Reply
from gridwarp._uploads import StoredField, Upload, to_upload

OpName = Literal["warp", "remap", "grid_sample", "transform", "resize", "splat"]


class Op(NamedTuple):
    """What the SDK knows of an op."""

    name: OpName
    schema: type[schemas.Options]
    field: str | None
    """The name of the part that holds its coordinates."""

    @property
    def route(self) -> str:
        return self.name.replace("_", "-")

    @staticmethod
    def named(name: str) -> "Op":
        try:
            return OPS[name.replace("-", "_")]
        except (KeyError, AttributeError):
            detail = f"Unknown op {name!r}. Give one of these names: {', '.join(OPS)}."
            raise InvalidInputError(detail, code="unknown_op") from None

    def place(self, operand: Any) -> dict[str, Any]:
        """Name the argument that follows the image: a field, a matrix or nothing."""
        name = "matrix" if self.name == "transform" else self.field
        if name is None and operand is not None:
            raise TypeError(f"{self.name} takes no argument after the image.")
        if name is not None and operand is None:
            raise TypeError(f"{self.name} needs its {name}, after the image.")
        return {name: operand} if name else {}

    def split(self, arguments: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """Tell the sources, by part, from the options."""
        keywords = dict(arguments)
        parts = ("image", self.field, "grad")
        sources = {part: keywords.pop(part) for part in parts if part and part in keywords}
        if self.name == "splat" and (weight := keywords.pop("weight", None)) is not None:
            sources["weight"] = weight
        return sources, keywords


OPS: dict[str, Op] = {
    op.name: op
    for op in (
        Op("warp", schemas.WarpOptions, "flow"),
        Op("remap", schemas.RemapOptions, "map"),
        Op("grid_sample", schemas.GridSampleOptions, "grid"),
        Op("transform", schemas.TransformOptions, None),
        Op("resize", schemas.ResizeOptions, None),
        Op("splat", schemas.SplatOptions, "flow"),
    )
}


@dataclass(frozen=True)
class Call:
    """One op, forward or backward, with its files."""

    op: Op
    uploads: Mapping[str, Sequence[Upload]]
    options: schemas.Options
    stored: StoredField | None
    """The handle that the field came as. Its content is among `uploads` all the same."""
    many: bool
    """Whether the caller gave a list of images, and so expects a list of results."""

    @classmethod
    def prepare(cls, op: Op, arguments: Mapping[str, Any]) -> Self:
        """Validate the options among `arguments`, and read the sources, which may be lists."""
        sources, keywords = op.split(arguments)
        options = op.schema.parse(keywords)

        field = sources.get(op.field or "")
        stored = field if isinstance(field, StoredField) else None
        if stored and op.field:
            sources[op.field] = stored._upload
        uploads = {part: _to_uploads(source, part) for part, source in sources.items()}
        return cls(op, uploads, options, stored, isinstance(sources["image"], list | tuple))

    @property
    def is_backward(self) -> bool:
        return "grad" in self.uploads

    def request(self, field_id: str | None = None) -> tuple[str, Parts, Form]:
        """What a transport takes. A `field_id` goes in place of the field's content."""
        left_out = self.op.field if field_id else None
        parts = [
            (part, file.content)
            for part, files in self.uploads.items()
            for file in files
            if part != left_out
        ]
        form = {**(self.stored._options if self.stored else {}), **self.options.to_form()}
        return self.op.route, parts, form | ({"field_id": field_id} if field_id else {})

    def lossless(self) -> Self:
        """Choose what the caller left open so that the reply loses nothing.

        The server would answer a JPEG with a JPEG. The caller has yet to say whether they want an
        array or a file, and neither should have been through lossy compression.
        """
        if self.is_backward:
            return self
        images, options, chosen = self.uploads["image"], self.options, {}
        if options.precision == "auto" and all(image.bfloat16 for image in images):
            chosen["precision"] = "bf16"
        if options.format is None:
            is_sum = isinstance(options, schemas.SplatOptions) and options.reduce == "sum"
            pictures = all(image.picture_dtype is np.uint8 for image in images) and not is_sum
            if options.range or (pictures and options.precision == "auto" and not options.mask):
                chosen["format"] = "png"
            else:
                chosen["format"] = "npz" if options.mask else "npy"
        return replace(self, options=options.model_copy(update=chosen))

    def read(self, reply: Reply) -> Result | list[Result] | Gradients:
        """What the caller gets: gradients, a result, or one result for each image in order."""
        if self.is_backward:
            return Gradients(reply.content, reply.headers)
        images = self.uploads["image"]
        contents = [reply.content] if len(images) == 1 else _unzip(reply.content)
        results = [
            Result(content, reply.headers, self.options, image)
            for content, image in zip(contents, images, strict=True)
        ]
        return results if self.many else results[0]


def _to_uploads(source: Any, part: str) -> list[Upload]:
    sources = source if isinstance(source, list | tuple) else [source]
    if not sources:
        raise InvalidInputError(f"`{part}` is an empty list. Give at least one.")
    return [to_upload(item, part) for item in sources]


def _unzip(content: bytes) -> list[bytes]:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return [archive.read(entry) for entry in archive.infolist()]
