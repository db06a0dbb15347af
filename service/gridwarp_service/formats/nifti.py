"""NIfTI-1 and -2, gzipped or not. nibabel parses the header, and it is interpreted as ITK does."""

import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from isal import igzip
from numpy.typing import NDArray

from gridwarp.contract.calls import bytes_in
from gridwarp.contract.formats import GZIP
from gridwarp.contract.pictures import WRITERS, Picture, Scan
from gridwarp.contract.pictures.nifti import LABEL_TABLE, SIGNATURE
from gridwarp.contract.pictures.scan import Grid, Meaning, Slices, Time
from gridwarp_service.formats._format import (
    DEFLATE_MAX_RATIO,
    BufferFile,
    Encoded,
    FileFormat,
    blaming_the_file,
    damaged,
    filled_by,
    unsupported,
)

_HEADER_BYTES = {1: 348, 2: 540}
_MAGIC_AT = {1: 344, 2: 4}
_MAX_EXTENSION_BYTES, _PIECE_BYTES = 2**26, 2**20
_MAX_LABEL_TABLE_BYTES = 2**19
_UNIT_OF_SPACE, _UNIT_OF_TIME, _LAST_FORM_CODE = 0x07, 0x38, 5
_DISPLACEMENT, _VECTOR, _FSL_INTENTS = 1006, 1007, range(2005, 2019)
_ITK_CURE = "Send ITK's or ANTs' displacements: x×y×z×1×3 millimetres, with the intent `vector`"


def probe(data: memoryview, part: str) -> Encoded:
    header = _read_header(data, part)
    with blaming_the_file(part, "NIfTI"):
        sides, stored = tuple(map(int, header.get_data_shape())), header.get_data_dtype()
        start, scan = int(header.get_data_offset()), _read_scan(header, _is_gzipped(data))
        if not np.isfinite(header["scl_inter"]):
            header["scl_inter"] = 0
        slope, inter = header.get_slope_inter()
    sample, colours = (np.dtype(np.uint8), len(stored.names)) if stored.names else (stored, 1)
    if sample.kind not in "iuf" or sample.itemsize > 8:
        raise unsupported(part, f"a NIfTI of {stored.name}", "Send real numbers of up to 64 bits")
    width, height, depth, times, channels, *beyond = (*sides, 1, 1, 1, 1, 1)
    if math.prod(beyond) != 1 or min(colours, channels) > 1:
        raise unsupported(part, f"a NIfTI of shape {sides}", "Send x, y, z, time and channels")
    nbytes, ratio = math.prod(sides) * stored.itemsize, DEFLATE_MAX_RATIO if scan.is_gzipped else 1
    if min(sides, default=-1) < 0 or start + nbytes > len(data) * ratio:
        raise damaged(part, "NIfTI", f"it is too short to hold shape {sides}")
    if not header.sizeof_hdr <= start <= _MAX_EXTENSION_BYTES:
        raise damaged(part, "NIfTI", f"its voxels are said to start at byte {start:,}")
    if scan.holds_labels:
        scan = scan._replace(label_table=_read_label_table(data, part, header))
    is_scaled = (slope or 1, inter or 0) != (1, 0) and not stored.names

    def fill(out: NDArray[Any]) -> None:
        # The file has a vector's components far apart, and RGB's side by side.
        is_direct = channels == 1 and out.dtype == sample
        values = out if is_direct else np.zeros(out.size, sample)
        _read_values(data, part, start, bytes_in(values))
        if not is_direct:
            out.reshape(-1, channels)[...] = values.reshape(channels, -1).T
        if is_scaled:
            with np.errstate(over="ignore", invalid="ignore"):
                out[...] = out * np.float64(slope) + inter

    is_flat = len(sides) < 3 or (depth, times, channels) == (1, 1, 2)
    extents = {"N": times, "D": depth, "H": height, "W": width, "C": channels * colours}
    kept = "HW" if is_flat else "DHW"
    layout = "".join(axis for axis, extent in extents.items() if axis in kept or extent != 1)
    dtype = np.dtype(np.float32 if is_scaled and sample.name != "float64" else sample.name)
    shape = tuple(extents[axis] for axis in layout)
    encoded = filled_by(fill, "nifti", dtype, shape, layout, Picture(colours == 4, scan=scan))
    return replace(encoded, convention=_convention(header, sides))


def as_field(encoded: Encoded, part: str) -> Encoded:
    """Describe a displacement field in ITK's LPS axes: millimetres left, back and up."""
    layout = encoded.layout or ""
    if encoded.convention not in ("LPS", "RAS"):
        raise unsupported(part, f"a NIfTI that holds {encoded.convention}", _ITK_CURE)
    if layout not in ("HWC", "DHWC") or encoded.shape[-1] != len(layout) - 1:
        raise unsupported(part, "a NIfTI that has not one component for each axis", _ITK_CURE)
    if encoded.convention == "LPS":
        return encoded

    def fill(out: NDArray[Any]) -> None:
        out[...] = encoded.load()
        out[..., :2] *= -1

    dtype = np.promote_types(encoded.dtype, np.float32)
    return filled_by(fill, "nifti", dtype, encoded.shape, layout, encoded.picture)


def _is_gzipped(data: memoryview) -> bool:
    return data[: len(GZIP)] == GZIP


@contextmanager
def _open(data: memoryview) -> Iterator[Any]:
    """Open the file as a stream, which is inflated as it is read if the file is gzipped."""
    with BufferFile(data) as file:
        yield igzip.IGzipFile(fileobj=file) if _is_gzipped(data) else file  # type: ignore[no-untyped-call]


def _read_header(data: memoryview, part: str) -> Any:
    import nibabel

    with blaming_the_file(part, "gzip"), _open(data) as stream:
        start = stream.read(_HEADER_BYTES[2])
    kinds: dict[int, Any] = {1: nibabel.Nifti1Header, 2: nibabel.Nifti2Header}
    for version, length in _HEADER_BYTES.items():
        if start[:4] not in (length.to_bytes(4, "little"), length.to_bytes(4, "big")):
            continue
        if len(start) < length:
            raise damaged(part, "NIfTI", "it ends inside its header")
        if not start.startswith(b"n+%d" % version, _MAGIC_AT[version]):
            what = "the header of an Analyze or NIfTI pair, whose voxels are in another file"
            raise unsupported(part, what, "Send one .nii or .nii.gz file")
        order = "<" if start[0] else ">"
        return kinds[version](start[:length], order, check=False)
    raise unsupported(part, "compressed with gzip, and no NIfTI", "Send the file that it holds")


def _read_values(data: memoryview, part: str, start: int, out: memoryview) -> None:
    with blaming_the_file(part, "NIfTI"), _open(data) as stream:
        stream.seek(start)
        for at in range(0, len(out), _PIECE_BYTES):
            piece = out[at : at + _PIECE_BYTES]
            if stream.readinto(piece) != len(piece):
                raise ValueError("it ends before its last voxels")
        stream.read(1)  # Reaching the end checks gzip's checksum.


def _read_scan(header: Any, is_gzipped: bool) -> Scan:
    meaning, slices = ([header[name].item() for name in each._fields] for each in (Meaning, Slices))
    unit = int(header["xyzt_units"]) & _UNIT_OF_TIME
    return Scan(
        _read_grid(header),
        # FSL's own intents mark coefficients and warps, which are valid only on their own grid.
        None if int(header["intent_code"]) in _FSL_INTENTS else Meaning(*meaning),
        is_colour=bool(header.get_data_dtype().names),
        slices=Slices(*slices),
        time=Time(float(header["pixdim"][4]), float(header["toffset"]), unit),
        is_gzipped=is_gzipped,
    )


def _read_grid(header: Any) -> Grid:
    """Read the voxel grid. A singular or non-finite affine is ignored if the other one is valid."""
    sides = header["pixdim"][1:4].tolist()
    pixdim = tuple(side if side and math.isfinite(side) else 1.0 for side in sides)
    grid = Grid(pixdim, int(header["xyzt_units"]) & _UNIT_OF_SPACE, qform_code=0, sform_code=0)
    codes = (int(header[name].clip(0, _LAST_FORM_CODE)) for name in ("qform_code", "sform_code"))
    qform_code, sform_code = codes
    with np.errstate(all="ignore"):
        with_qform = grid._replace(
            qform_code=qform_code,
            quaternion=tuple(float(header[f"quatern_{name}"]) for name in "bcd"),
            qfac=-1.0 if header["pixdim"][0] < 0 else 1.0,
            qoffset=tuple(float(header[f"qoffset_{name}"]) for name in "xyz"),
        )
        if (qform_code or sform_code) and _is_sound(with_qform.qform):
            grid = with_qform
        sform = header.get_sform()
        if header["dim"][0] < 3 and not sform[:3, 2].any():
            normal = np.cross(sform[:3, 0], sform[:3, 1])
            sform[:3, 2] = normal / np.linalg.norm(normal)
        if _is_sound(sform):
            grid = grid._replace(sform_code=sform_code, srows=tuple(sform[:3].ravel().tolist()))
        has_lost_all = (qform_code or sform_code) and not (grid.qform_code or grid.sform_code)
        if has_lost_all or not _is_sound(grid.qform):
            raise ValueError("its affine is singular, or not all finite numbers")
    if grid.sform_code and not grid.qform_code and grid.is_skewed:
        # ITK refuses such a file, and other programs go by the sform alone.
        return grid._replace(pixdim=tuple(np.linalg.norm(sform[:3, :3], axis=0).tolist()))
    return grid


def _is_sound(affine: NDArray[np.float64]) -> bool:
    return bool((np.abs(affine) < 1e12).all() and abs(np.linalg.det(affine)) > 1e-30)


def _read_label_table(data: memoryview, part: str, header: Any) -> bytes:
    """Return the extension that names a label map's values, or b"" if there is none.

    Other extensions are left unread, because many repeat the geometry, which an op changes.
    """
    with blaming_the_file(part, "NIfTI"), _open(data) as stream:
        start = stream.read(min(header.get_data_offset(), _MAX_LABEL_TABLE_BYTES))
    # Four bytes say whether there are extensions. Each begins with its length and its code.
    at, lead = header.sizeof_hdr + 4, struct.Struct(f"{header.endianness}2i")
    while at + lead.size <= len(start) and start[header.sizeof_hdr]:
        length, code = lead.unpack_from(start, at)
        if not lead.size <= length <= len(start) - at:
            break
        if code == LABEL_TABLE:
            return bytes(start[at + lead.size : at + length]).rstrip(b"\0")
        at += length
    return b""


def _convention(header: Any, sides: tuple[int, ...]) -> str:
    """Name the tool or axis convention of a field, from its header. The values cannot tell."""
    intent, name = int(header["intent_code"]), header["intent_name"].item()
    if intent in _FSL_INTENTS:
        return "one of FSL's warps"
    if name.startswith(b"NREG"):
        return "one of NiftyReg's transforms"
    if name == b"Mapping" or b"eformation field" in header["descrip"].item():
        return "one of SPM's deformations"
    if len(sides) == 5 and intent in (_VECTOR, _DISPLACEMENT):
        return "LPS" if intent == _VECTOR else "RAS"
    if len(sides) == 5:
        return "vectors with no intent, as AFNI's and SPM's fields have"
    return "volumes and no vectors, as FSL's and MRtrix's fields do"


FORMAT = FileFormat(
    "NIfTI",
    SIGNATURE,
    probe,
    WRITERS["nifti"],
    holds_fields=True,
    as_field=as_field,
    holds_series=True,
    heap_per_pixel=16,
)
