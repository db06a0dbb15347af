"""Writes H×W×2 flows and H×W×1 disparities in their own formats, and reads those files back.

In arrays, unknown vectors are NaN. Each format has its own mark for them.
"""

import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gridwarp.contract.errors import InvalidInputError
from gridwarp.contract.pictures import png_stream as png

FORMATS = ("flo", "pfm", "kitti")
FLO_HEADER = struct.Struct("<4sii")
KITTI_ZERO, KITTI_FLOW_STEPS, KITTI_DISPARITY_STEPS = 2**15, 64, 256

_FLO_UNKNOWN = np.float32(1e10)
_TOP_LEVEL = 2**16 - 1


def check_fits(format: str, shape: tuple[int, ...]) -> None:
    """Refuse N×[D×]H×W×V vectors that the format cannot hold."""
    batch, *size, components = shape
    what = (
        f"a batch of {batch} flows" * (batch > 1)
        or "a 3-D flow" * (len(size) > 2)
        or "one value for each pixel without `disparity`" * (components == 1 and format == "flo")
    )
    if what:
        raise _refusal(format, what)


def write(format: str, vectors: NDArray[Any]) -> list[bytes | memoryview]:
    """The file's pieces."""
    height, width, components = vectors.shape
    if format == "kitti":
        levels = _to_levels(vectors)
        return [b"".join((png.header(levels), *png.compressed(levels)))]
    values = vectors.astype("<f4", order="C")
    values[np.isnan(values)] = _FLO_UNKNOWN if format == "flo" else np.inf
    if format == "flo":
        return [FLO_HEADER.pack(b"PIEH", width, height), values.tobytes()]
    kind = "f" if components == 1 else "F"
    rows = np.pad(values[::-1], [(0, 0), (0, 0), (0, components - 1)])
    return [f"P{kind}\n{width} {height}\n-1\n".encode(), rows.tobytes()]


def read(format: str, file: bytes) -> NDArray[np.float32]:
    """A .flo or a PFM that `write` wrote."""
    if format == "flo":
        _, width, height = FLO_HEADER.unpack_from(file)
        values = np.frombuffer(file, "<f4", offset=FLO_HEADER.size).reshape(height, width, 2)
    else:
        _, size, _, rows = file.split(b"\n", 3)
        width, height = map(int, size.split())
        values = np.frombuffer(rows, "<f4").reshape(height, width, -1)[::-1, :, :2]
    return np.where(values < _FLO_UNKNOWN, values, np.float32(np.nan))


def from_levels(levels: NDArray[Any], out: NDArray[np.float32]) -> NDArray[np.float32]:
    """A KITTI PNG's H×W disparity, or its H×W×2 flow."""
    if levels.ndim == 2:
        np.multiply(levels, np.float32(1 / KITTI_DISPARITY_STEPS), out=out)
        out[levels == 0] = np.nan
    else:
        np.subtract(levels[..., :2], np.float32(KITTI_ZERO), out=out)
        out *= np.float32(1 / KITTI_FLOW_STEPS)
        out[levels[..., 2] == 0] = np.nan
    return out


def _to_levels(vectors: NDArray[Any]) -> NDArray[np.uint16]:
    is_known = ~np.isnan(vectors[..., :1])
    if is_flow := vectors.shape[2] == 2:
        levels = np.rint(vectors * np.float32(KITTI_FLOW_STEPS)) + KITTI_ZERO
    else:
        levels = np.rint(vectors * np.float32(KITTI_DISPARITY_STEPS))
    if ((levels < 0) | (levels > _TOP_LEVEL)).any():
        limit = "a flow beyond ±512" if is_flow else "a disparity outside 0 to 256"
        raise _refusal("kitti", f"{limit} pixels")
    # Level 0 would mark a disparity as unknown.
    known = np.where(is_known, levels if is_flow else levels.clip(min=1), 0).astype(np.uint16)
    return np.concatenate([known, is_known], axis=2) if is_flow else known


def _refusal(format: str, what: str) -> InvalidInputError:
    detail = f"The result's `format`, {format}, cannot hold {what}. Use `format=npy`."
    return InvalidInputError(detail, code="unwritable_result")
