"""Moves files and tensors between messages and the pipeline.

The pipeline deals in files. A safetensors file is a short header before a tensor's very bytes, and
has every dtype, so tensors pass as that and workers read them in place.
"""

import json
import math
from typing import NamedTuple

import numpy as np

from gridwarp._errors import InvalidInputError
from gridwarp._grpc import requests
from gridwarp.v1 import gridwarp_pb2 as pb
from gridwarp_service._arena import Arena

TENSOR_FORMAT = "safetensors"

_ALIGNMENT = 64
_LENGTH_BYTES = 8
_MAX_RANK = 5


class _Dtype(NamedTuple):
    tag: str
    """Its name in a safetensors header."""
    itemsize: int


_DTYPES = {
    pb.DTYPE_BOOL: _Dtype("BOOL", 1),
    pb.DTYPE_UINT8: _Dtype("U8", 1),
    pb.DTYPE_INT8: _Dtype("I8", 1),
    pb.DTYPE_UINT16: _Dtype("U16", 2),
    pb.DTYPE_INT16: _Dtype("I16", 2),
    pb.DTYPE_INT32: _Dtype("I32", 4),
    pb.DTYPE_INT64: _Dtype("I64", 8),
    pb.DTYPE_FLOAT16: _Dtype("F16", 2),
    pb.DTYPE_BFLOAT16: _Dtype("BF16", 2),
    pb.DTYPE_FLOAT32: _Dtype("F32", 4),
    pb.DTYPE_FLOAT64: _Dtype("F64", 8),
}
_BY_TAG = {dtype.tag: number for number, dtype in _DTYPES.items()}


def to_file(input: pb.Input, part: str, arena: Arena) -> memoryview:
    """Copy an input into shared memory, as a file."""
    requests.refuse_unknown_fields(input)
    if input.HasField("tensor"):
        # Every reading of a bytes field copies it.
        content = input.tensor.data
        header = _header(input.tensor, len(content), part)
    else:
        header, content = b"", input.file
    file = arena.empty((len(header) + len(content),))
    # NumPy lets go of the GIL while it copies.
    file[: len(header)] = np.frombuffer(header, np.uint8)
    file[len(header) :] = np.frombuffer(content, np.uint8)
    return file.data


def write_tensors(result: pb.Result, file: bytes) -> None:
    """Put each entry of a file that the pipeline wrote in `TENSOR_FORMAT` into a result."""
    start = _LENGTH_BYTES + int.from_bytes(file[:_LENGTH_BYTES], "little")
    entries = json.loads(file[_LENGTH_BYTES:start])
    entries.pop("__metadata__", None)
    for name, entry in entries.items():
        begin, end = entry["data_offsets"]
        tensor = result.tensors[name]
        tensor.dtype = _BY_TAG[entry["dtype"]]
        tensor.shape.extend(entry["shape"])
        tensor.data = file[start + begin : start + end]


def _header(tensor: pb.Tensor, length: int, part: str) -> bytes:
    requests.refuse_unknown_fields(tensor)
    if (dtype := _DTYPES.get(tensor.dtype)) is None:
        choices = ", ".join(map(pb.Dtype.Name, _DTYPES))
        raise _invalid(part, f"has no known `dtype`. Give one of {choices}")
    if len(tensor.shape) > _MAX_RANK:
        raise _invalid(part, f"has {len(tensor.shape):,} axes. Give at most {_MAX_RANK}")
    shape = tuple(tensor.shape)
    if length != (promised := math.prod(shape) * dtype.itemsize):
        raise _invalid(
            part,
            f"of shape {shape} and {pb.Dtype.Name(tensor.dtype)} takes {promised:,} bytes, but "
            f"its `data` holds {length:,}. Correct one of the three",
        )
    entry = {"dtype": dtype.tag, "shape": shape, "data_offsets": (0, length)}
    text = json.dumps({"tensor": entry}).encode()
    text += b" " * (-(_LENGTH_BYTES + len(text)) % _ALIGNMENT)
    return len(text).to_bytes(_LENGTH_BYTES, "little") + text


def _invalid(part: str, fault: str) -> InvalidInputError:
    return InvalidInputError(f"The tensor `{part}` {fault}.", code="invalid_tensor")
