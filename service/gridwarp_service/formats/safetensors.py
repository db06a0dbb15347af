"""safetensors: a length, a JSON table of tensors, then their little-endian values.

The reference library copies what it reads and has no bf16 for NumPy; this reader does neither.
"""

import json
import struct
from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field, ValidationError

from gridwarp.contract.calls import bytes_in
from gridwarp_service.formats._format import (
    BFLOAT16,
    ArrayWriter,
    Encoded,
    Entries,
    FileFormat,
    Header,
    blaming_the_file,
    damaged,
    unsupported,
)

_LENGTH = struct.Struct("<Q")
_MAX_TABLE_BYTES = 1 << 20
_DTYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype(np.bool_),
    "BF16": BFLOAT16,
    **{f"F{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    **{f"I{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"U{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
}
_NAMES = {dtype.name: name for name, dtype in _DTYPES.items()}

_Count = Annotated[int, Field(strict=True, ge=0, lt=2**63)]


class _Row(BaseModel):
    dtype: str
    shape: Annotated[tuple[_Count, ...], Field(max_length=32)]
    data_offsets: tuple[_Count, _Count]


def entries(data: memoryview, part: str) -> Entries:
    (length,) = _LENGTH.unpack_from(data)
    start = _LENGTH.size + length
    if start > len(data):
        raise damaged(part, "safetensors", "it ends inside its header")
    if length > _MAX_TABLE_BYTES:
        what = f"a safetensors file with a header of {length:,} bytes"
        raise unsupported(part, what, "Send only the tensor that is meant")
    with blaming_the_file(part, "safetensors"):
        table = json.loads(bytes(data[_LENGTH.size : start]))
        table.pop("__metadata__", None)
    return {name: partial(_probe, data, start, row, part) for name, row in table.items()}


def pieces(arrays: Mapping[str, NDArray[Any]]) -> list[bytes | memoryview]:
    """Write the file as its header and each array's values. Dense values are not copied."""
    # Widest first, so that every tensor is aligned without the gaps that the format forbids.
    ordered = sorted(arrays.items(), key=lambda item: -item[1].itemsize)
    table, position = {}, 0
    for name, array in ordered:
        offsets = (position, position + array.nbytes)
        row = _Row(dtype=_NAMES[array.dtype.name], shape=array.shape, data_offsets=offsets)
        table[name] = row.model_dump()
        position += array.nbytes
    header = json.dumps(table, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    values = (bytes_in(array) for _, array in ordered)
    return [_LENGTH.pack(len(header)) + header, *values]


def lone_header(array: NDArray[Any]) -> bytes:
    """Return the header that is hashed before a bare array's values to make its `field_id`.

    Changing these bytes would change the ids.
    """
    row = _Row(dtype=_NAMES[array.dtype.name], shape=array.shape, data_offsets=(0, array.nbytes))
    header = json.dumps({"tensor": row.model_dump()}).encode()
    header += b" " * (-(_LENGTH.size + len(header)) % 64)
    return _LENGTH.pack(len(header)) + header


def _probe(data: memoryview, start: int, described: object, part: str) -> Encoded:
    try:
        row = _Row.model_validate(described)
    except ValidationError:
        raise damaged(part, "safetensors", "its header does not describe a tensor") from None
    if row.dtype not in _DTYPES:
        cure = "Send bool, integers or floats of 16 to 64 bits"
        raise unsupported(part, f"a tensor of {row.dtype[:20]!r}", cure)
    begin, end = (start + offset for offset in row.data_offsets)
    if end > len(data):
        raise damaged(part, "safetensors", "it ends before its tensor does")
    header = Header(_DTYPES[row.dtype], row.shape, "C", begin)
    header.check(end, part, "safetensors")
    return header.describe(data, "safetensors")


FORMAT = FileFormat(
    "safetensors",
    rb".{4}\0{4}\{",
    entries,
    ArrayWriter(pieces, holds_bfloat16=True),
    holds_fields=True,
    header_length=lambda data: _LENGTH.size + _LENGTH.unpack_from(data)[0],
)
