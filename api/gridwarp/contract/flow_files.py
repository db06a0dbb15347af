"""Writes H×W×2 flows and H×W×1 disparities in their own formats, and reads those files back.

In arrays, unknown vectors are NaN. Each format has its own mark for them. A displacement field
in millimetres is written as NIfTI.
"""

import re
import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gridwarp.contract.options import Options
from gridwarp.contract.pictures import Picture, Scan, nifti, png, unwritable

FORMATS = ("flo", "pfm", "kitti")
FLO_TAG, FLO_HEADER = b"PIEH", struct.Struct("<4sii")

_KITTI_ZERO, _KITTI_FLOW_STEPS, _KITTI_DISPARITY_STEPS = 2**15, 64, 256
_FLO_UNKNOWN = np.float32(1e10)
_TOP_LEVEL = 2**16 - 1
_CURE = "Use `format=npy`"
_MAX_PFM_HEADER_BYTES = 1024
_GAP = rb"\s(?:\s|#[^\n]*\n)*"
_PFM_HEADER = re.compile(
    rb"P([Ff])%b(\d{1,10})%b(\d{1,10})%b([-+]?)[\d.]+(?:[eE][-+]?\d+)?([ \t]*\r?\n|\s)"
    % (_GAP, _GAP, _GAP)
)


def check_fits(format: str, shape: tuple[int, ...]) -> None:
    """Refuse N×[D×]H×W×V vectors that the format cannot hold."""
    batch, *size, components = shape
    what = (
        f"a batch of {batch} flows" * (batch > 1)
        or "a 3-D flow" * (len(size) > 2)
        or "one value for each pixel without `disparity`" * (components == 1 and format == "flo")
    )
    if what:
        raise unwritable(format, what, _CURE)


def check_units(format: str, *, is_in_millimetres: bool) -> None:
    """Refuse a format whose readers would take millimetres for pixels, or the reverse."""
    if is_in_millimetres and format in FORMATS:
        raise unwritable(format, "a field in millimetres", "Use `format=nifti`")
    if format == "nifti" and not is_in_millimetres:
        raise unwritable(format, "a flow in pixels, which has no grid in millimetres", _CURE)


def write_nifti(vectors: NDArray[Any], scan: Scan) -> bytes:
    """Write [D×]H×W×V millimetres, left, back and up, as ITK writes a displacement field."""
    return nifti.encode(vectors, Picture(scan=scan, layout="DHWC"[-vectors.ndim :]), Options())


def write(format: str, vectors: NDArray[Any]) -> list[bytes | memoryview]:
    """Write H×W×V vectors in the format, as a list of the file's pieces."""
    height, width, components = vectors.shape
    if format == "kitti":
        levels = _to_levels(vectors)
        return [b"".join((png.header(levels), *png.compressed(levels)))]
    values = vectors.astype("<f4", order="C")
    values[np.isnan(values)] = _FLO_UNKNOWN if format == "flo" else np.inf
    if format == "flo":
        return [FLO_HEADER.pack(FLO_TAG, width, height), values.tobytes()]
    kind = "f" if components == 1 else "F"
    rows = np.pad(values[::-1], [(0, 0), (0, 0), (0, components - 1)])
    return [f"P{kind}\n{width} {height}\n-1\n".encode(), rows.tobytes()]


def read_header(
    format: str, file: bytes | memoryview
) -> tuple[np.dtype[Any], tuple[int, int, int], int]:
    """Return the dtype, the H×W×C shape and the offset of a .flo or PFM file's values.

    A PFM starts with `PF` (three channels) or `Pf` (one), width, height and a scale, whose sign
    gives the byte order. Its rows run from the bottom up.

    Raises:
        ValueError: The header is truncated or malformed.
    """
    if format == "flo":
        if len(file) < FLO_HEADER.size:
            raise ValueError("it ends inside its header")
        _, width, height = FLO_HEADER.unpack_from(file)
        return np.dtype("<f4"), (height, width, 2), FLO_HEADER.size
    if not (match := _PFM_HEADER.match(bytes(file[:_MAX_PFM_HEADER_BYTES]))):
        raise ValueError("its header cannot be read")
    kind, width, height, sign, _ = match.groups()
    shape = int(height), int(width), 3 if kind == b"F" else 1
    return np.dtype("<f4" if sign == b"-" else ">f4"), shape, match.end()


def read(format: str, file: bytes) -> NDArray[np.float32]:
    """Read the H×W×V vectors of a .flo or PFM result, with NaN for unknown ones."""
    dtype, shape, offset = read_header(format, file)
    values = np.frombuffer(file, dtype, offset=offset).reshape(shape)
    values = values[::-1, :, :2] if format == "pfm" else values
    return np.where(values < _FLO_UNKNOWN, values, np.float32(np.nan))


def from_levels(levels: NDArray[Any], out: NDArray[np.float32]) -> NDArray[np.float32]:
    """Convert a KITTI PNG's 16-bit samples into `out`: an H×W disparity or an H×W×2 flow."""
    if levels.ndim == 2:
        np.multiply(levels, np.float32(1 / _KITTI_DISPARITY_STEPS), out=out)
        out[levels == 0] = np.nan
    else:
        np.subtract(levels[..., :2], np.float32(_KITTI_ZERO), out=out)
        out *= np.float32(1 / _KITTI_FLOW_STEPS)
        out[levels[..., 2] == 0] = np.nan
    return out


def _to_levels(vectors: NDArray[Any]) -> NDArray[np.uint16]:
    is_known = ~np.isnan(vectors[..., :1])
    if is_flow := vectors.shape[2] == 2:
        levels = np.rint(vectors * np.float32(_KITTI_FLOW_STEPS)) + _KITTI_ZERO
    else:
        levels = np.rint(vectors * np.float32(_KITTI_DISPARITY_STEPS))
    if ((levels < 0) | (levels > _TOP_LEVEL)).any():
        limit = "a flow beyond ±512" if is_flow else "a disparity outside 0 to 256"
        raise unwritable("kitti", f"{limit} pixels", _CURE)
    # Level 0 would mark a disparity as unknown.
    known = np.where(is_known, levels if is_flow else levels.clip(min=1), 0).astype(np.uint16)
    return np.concatenate([known, is_known], axis=2) if is_flow else known
