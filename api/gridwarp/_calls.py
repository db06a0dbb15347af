"""From a method's arguments to a call, and from its reply to what the method returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, cast

import numpy as np

from gridwarp._inputs import StoredField, Upload, to_upload
from gridwarp._result import Gradients, Result
from gridwarp.contract.calls import Call, Reply
from gridwarp.contract.errors import InvalidInputError
from gridwarp.contract.formats import Format
from gridwarp.contract.ops import OPS, Op
from gridwarp.contract.options import Options


def op_named(name: str) -> Op:
    try:
        return OPS[name.replace("-", "_")]
    except (KeyError, AttributeError):
        detail = f"Unknown op {name!r}. Give one of these names: {', '.join(OPS)}."
        raise InvalidInputError(detail, code="unknown_op") from None


def name_operand(op: Op, operand: Any) -> dict[str, Any]:
    """Name the argument that follows the image: a field, a required option or nothing."""
    required = (name for name, option in op.options.model_fields.items() if option.is_required())
    name = op.field or next(required, None)
    if name is None and operand is not None:
        raise TypeError(f"{op.name} takes no argument after the image.")
    if name is not None and operand is None:
        raise TypeError(f"{op.name} needs its {name}, after the image.")
    return {name: operand} if name else {}


def split_arguments(op: Op, arguments: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Tell the sources, by part, from the options."""
    keywords = dict(arguments)
    sources = {part: keywords.pop(part) for part in op.parts if part in keywords}
    left_out = {part for part in op.optional_parts if sources.get(part) is None}
    return {part: source for part, source in sources.items() if part not in left_out}, keywords


@dataclass(frozen=True)
class PreparedCall:
    """An op's arguments, validated and read. It does no I/O, so any kind of client can send it."""

    op: Op
    uploads: Mapping[str, Sequence[Upload]]
    options: Options
    stored: StoredField | None
    """The handle that the field came as. Its content is among `uploads` all the same."""
    many: bool
    """Whether the caller gave a list of images, and so expects a list of results."""

    @classmethod
    def of(cls, op: Op, arguments: Mapping[str, Any]) -> Self:
        """Validate the options among `arguments`, and read the sources, which may be lists."""
        sources, keywords = split_arguments(op, arguments)
        options = cast(Options, op.options.parse(keywords))
        stored = None
        if op.field and isinstance(sources[op.field], StoredField):
            stored = sources[op.field]
            sources[op.field] = stored._upload
            options = options.model_copy(update=stored._options.given() | options.given())
        uploads = {part: _to_uploads(source, part) for part, source in sources.items()}
        return cls(op, uploads, options, stored, isinstance(sources["image"], list | tuple))

    def lossless(self) -> Self:
        """Choose what the caller left open so that the reply loses nothing.

        The server would answer a JPEG with a JPEG. The caller has yet to say whether they want an
        array or a file, and neither should have been through lossy compression.
        """
        chosen: dict[str, str] = {"format": self.options.format or self._lossless_format()}
        are_bfloat16 = all(image.bfloat16 for image in self.uploads["image"])
        if are_bfloat16 and self.options.precision == "auto" and not self.op.is_backward:
            chosen["precision"] = "bf16"
        return replace(self, options=self.options.model_copy(update=chosen))

    def _lossless_format(self) -> Format:
        options = self.options
        if self.op.is_backward:
            return "npz"
        are_pictures = all(image.picture_dtype is np.uint8 for image in self.uploads["image"])
        needs_array = options.precision != "auto" or options.mask or options.adds_pixels
        if options.range or (are_pictures and not needs_array):
            return "png"
        return "npz" if options.mask else "npy"

    def to_call(self, field_id: str | None = None) -> Call:
        """A `field_id` goes in place of the field's content."""
        parts = {
            name: [upload.content for upload in uploads]
            for name, uploads in self.uploads.items()
            if not (field_id and name == self.op.field)
        }
        return Call(self.op, parts, self.options, field_id)

    def read(self, reply: Reply) -> Result | list[Result] | Gradients:
        """What the caller gets: gradients, a result, or one result for each image in order."""
        if self.op.is_backward:
            return Gradients(reply.files[0].content, reply)
        results = [
            Result(file.content, reply, self.options, image)
            for file, image in zip(reply.files, self.uploads["image"], strict=True)
        ]
        return results if self.many else results[0]


def _to_uploads(source: Any, part: str) -> list[Upload]:
    sources = source if isinstance(source, list | tuple) else [source]
    if not sources:
        raise InvalidInputError(f"`{part}` is an empty list. Give at least one.")
    return [to_upload(item, part) for item in sources]
