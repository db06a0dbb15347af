"""A call and its reply, as every layer from the SDK's method to the server's pipeline sees them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gridwarp.contract import npy, tracing
from gridwarp.contract.errors import InvalidInputError, RequestWarning
from gridwarp.contract.formats import GZIP, AnyFormat, suffix_of
from gridwarp.contract.ops import FIELD_ID, Op
from gridwarp.contract.schema import Schema
from gridwarp.contract.spelling import rank_of, spell

Part: TypeAlias = bytes | memoryview | NDArray[Any]
"""A whole file, or a dense array in C order, within `TENSOR_DTYPES` and `TENSOR_MAX_RANK`."""
Arrays: TypeAlias = Mapping[str, NDArray[Any]]

TENSOR_DTYPES = (
    *("bool", "uint8", "int8", "uint16", "int16", "int32", "int64", "uint32", "uint64"),
    *("float16", "bfloat16", "float32", "float64"),
)
TENSOR_MAX_RANK = 5
PREFER, DRAFTS, NOTES = "prefer", "uncompressed-png", "picture-note"
STAGES = ("decode", "queue", "compute", "encode")
UPRIGHT = 1
"""The EXIF orientation of a picture that needs no turning."""


class Call(NamedTuple):
    """An op, its parts and its validated options."""

    op: Op
    parts: Mapping[str, Sequence[Part]]
    """By name. With several images, any other part is given once for all, or once for each."""
    options: Schema
    field_id: str | None = None
    """A stored field, in place of the op's flow, map or grid."""
    wants_arrays: bool = False
    """Whether the results are to be arrays, and not files."""
    wants_drafts: bool = False
    """Whether a PNG may come uncompressed. It travels as a `Prefer` header."""
    wants_notes: bool = False
    """Whether a file may be followed by a note that describes its picture. Also in `Prefer`."""

    @classmethod
    def parse(
        cls,
        op: Op,
        parts: Mapping[str, Sequence[Part]],
        values: Mapping[str, Any],
        *,
        wants_arrays: bool = False,
    ) -> Self:
        """Validate what a server received: parts, and the values of options and `field_id`."""
        options = dict(values)
        field_id = options.pop(FIELD_ID, "").strip() or None
        call = cls(op, parts, op.options.parse(options), field_id, wants_arrays)
        call.check_parts()
        return call

    def preferring(self, header: str) -> Self:
        """Copy the call, with the preferences that a `Prefer` header states."""
        return self._replace(wants_drafts=DRAFTS in header, wants_notes=NOTES in header)

    def headers(self) -> dict[str, str]:
        """Give this call's `Prefer`, which `preferring` reads back, and its trace's headers."""
        wishes = [DRAFTS] * self.wants_drafts + [NOTES] * self.wants_notes
        return tracing.outgoing_headers() | ({PREFER: ", ".join(wishes)} if wishes else {})

    def values(self) -> dict[str, Any]:
        """Give the options that were set, and any `field_id`, as `parse` takes them."""
        return self.options.given() | ({FIELD_ID: self.field_id} if self.field_id else {})

    def as_form(self) -> tuple[dict[str, str], list[tuple[str, Part]]]:
        """Give the call as a form's texts, and its files or arrays."""
        texts, parts, batched = {}, list[tuple[str, Part]](), self.options.batched()
        for name, value in self.values().items():
            # As text, a few hundred boxes would pass `max_option_bytes`.
            if name in batched or rank_of(value) > 1:
                array = np.array(value)
                parts.append((name, npy.header_for(array.dtype, array.shape) + array.tobytes()))
            else:
                texts[name] = spell(value)
        parts += [(name, part) for name, given in self.parts.items() for part in given]
        return texts, parts

    def check_parts(self) -> None:
        """Refuse parts that are missing, or that do not pair with the images."""
        op = self.op
        if self.field_id and op.field in self.parts:
            detail = f"`{FIELD_ID}` stands in for `{op.field}`. Send only one of them."
            raise InvalidInputError(detail, code="invalid_option")
        if stray := next((name for name in self.parts if name not in op.parts), None):
            raise op.unknown_name(stray)
        if vars(self.options).get("feather") and "onto" not in self.parts:
            detail = "`feather` is for laying the image on another. Send that one as `onto`."
            raise InvalidInputError(detail, code="missing_part")
        if op.gives == "targets":  # Its parts pair with its steps.
            return
        for name in op.required_parts:
            if name not in self.parts and not (self.field_id and name == op.field):
                needed = " and ".join(f"`{part}`" for part in op.required_parts)
                detail = f"`{name}` is missing. {op.route} needs {needed}."
                raise InvalidInputError(detail, code="missing_part")
        images = len(self.parts.get(op.subject, ())) if op.has_results else 0
        for name, given in self.parts.items():
            if len(given) not in (1, images):
                fault = ". Send one in each request"
                if images:
                    fault = (
                        f" and {images} `{op.subject}` parts. "
                        f"Send one for all the {op.subject}s, or one for each"
                    )
                detail = f"There are {len(given)} `{name}` parts{fault}."
                raise InvalidInputError(detail, code="batch_mismatch")


class File(NamedTuple):
    """An encoded result. Its pieces may be views of shared memory, which they keep in use."""

    format: AnyFormat
    pieces: Sequence[bytes | memoryview]
    target: str = ""
    """Which of a chain's targets it holds, if the reply has a file for each."""

    @property
    def nbytes(self) -> int:
        return sum(map(len, self.pieces))

    @property
    def content(self) -> bytes:
        return b"".join(self.pieces)

    @property
    def suffix(self) -> str:
        return suffix_of(self.format, self.pieces[0][:2] == GZIP)


@dataclass(slots=True)
class Reply:
    """A call's outcome. `timing` and the later fields are set only for ops that a worker runs."""

    files: Sequence[File] = ()
    """A result for each image, in order; or one stack of them, or the pictures of a batch."""
    arrays: Sequence[Arrays] = ()
    """In place of `files` if the call has `wants_arrays`. The keys are those of an npz result."""
    field_id: str = ""
    request_id: str = ""
    timing: Mapping[str, float] = field(default_factory=dict)
    """Milliseconds in each of the `STAGES`."""
    backend: str = ""
    batch_size: int = 1
    exif_orientations: Sequence[int] = ()
    """The orientation that turned each image upright. It may be empty if none was turned."""
    warnings: Sequence[RequestWarning] = ()
    is_in_place: bool = False
    """Whether its one file is an npy header, and a view of the values where a worker wrote them."""
    memory: object = None
    """What a server has set aside for sending the reply, for as long as the reply exists."""

    def file_names(self) -> list[str]:
        """Name the files, less suffixes: `0000`; or a target's `labels`, or `labels/0000`."""
        totals, counts, names = Counter(file.target for file in self.files), Counter[str](), []
        for target in (file.target for file in self.files):
            number = f"{counts[target]:04}" if totals[target] > 1 or not target else ""
            names.append("/".join(filter(None, [target, number])))
            counts[target] += 1
        return names

    def copied(self) -> Self:
        """Copy the files out of a server's memory, for a caller that may keep them for long."""
        files = [file._replace(pieces=[file.content]) for file in self.files]
        return replace(self, files=files, is_in_place=False, memory=None)

    @property
    def nbytes(self) -> int:
        in_arrays = sum(array.nbytes for arrays in self.arrays for array in arrays.values())
        return in_arrays + sum(file.nbytes for file in self.files)


def bytes_in(part: Part) -> memoryview:
    """View a file's bytes, or an array's values in C order. A contiguous array is not copied."""
    if isinstance(part, np.ndarray):
        return np.frombuffer(np.ascontiguousarray(part), np.uint8).data
    return memoryview(part)


def part_label(name: str, index: int, count: int) -> str:
    """Name one of `count` parts for an error message: `image`, or `image[2]` among several."""
    return name if count == 1 else f"{name}[{index}]"
