"""Writes NIfTI through nibabel, as ITK would: with x first, time fourth and channels fifth."""

from typing import Any

import numpy as np
from isal import igzip
from numpy.typing import NDArray

from gridwarp.contract.formats import GZIP
from gridwarp.contract.options import Options
from gridwarp.contract.pictures.record import Picture, Writer
from gridwarp.contract.pictures.scan import Scan

SIGNATURE = rb"\x1f\x8b|\x5c\x01\0\0|\0\0\x01\x5c|(\x1c\x02\0\0|\0\0\x02\x1c)n[+i]2"
"""A pattern for the first bytes of a file: gzip's, or the length of either header."""
AXES = "WHDNC"
LABEL_TABLE = 30
"""The code of Connectome Workbench's extension."""

_WIDER = {"bool": np.uint8, "float16": np.float32, "bfloat16": np.float32}
_COLOURS = {len(names): [(name, np.uint8) for name in names] for names in ("RGB", "RGBA")}
_MAX_SIDE_OF_VERSION_1 = 2**15 - 1


def encode(pixels: NDArray[Any], picture: Picture, options: Options) -> bytes:
    import nibabel

    scan, layout = picture.scan or Scan(), picture.layout
    values = np.asarray(pixels, _WIDER.get(pixels.dtype.name))
    if scan.is_colour and values.dtype == np.uint8 and values.shape[-1] in _COLOURS:
        values = np.ascontiguousarray(values).view(_COLOURS[values.shape[-1]])
    values = values.transpose([layout.index(axis) for axis in AXES if axis in layout])
    values = np.expand_dims(values, [i for i, axis in enumerate(AXES) if axis not in layout])
    rank = 5 if values.shape[-1] > 1 else 4 if "N" in layout else 3 if "D" in layout else 2
    values = values[:, :, *(slice(None) if axis < rank else 0 for axis in range(2, 5))]
    is_large = max(values.shape) > _MAX_SIDE_OF_VERSION_1
    kind: Any = nibabel.Nifti2Image if is_large else nibabel.Nifti1Image
    image = kind(values, None, dtype=values.dtype)
    image.header.set_intent("vector" if rank == 5 else "none")
    for name, value in _header_fields(scan).items():
        with np.errstate(over="ignore"):  # Version 2, which they may be from, has wider fields.
            image.header[name] = np.asarray(value).astype(image.header[name].dtype)
    if scan.label_table:
        extension: Any = nibabel.nifti1.Nifti1Extension
        image.header.extensions.append(extension(LABEL_TABLE, scan.label_table))
    return packed(image.to_bytes(), is_gzipped=scan.is_gzipped)


def decode(file: bytes) -> NDArray[Any]:
    """Read a file that `encode` wrote back into an array. A single channel has no axis."""
    import nibabel

    file = packed(file, is_gzipped=False)
    is_large = nibabel.Nifti2Header.may_contain_header(file)  # type: ignore[no-untyped-call]
    kind: Any = nibabel.Nifti2Image if is_large else nibabel.Nifti1Image
    values = np.asarray(kind.from_bytes(file).dataobj).T
    if values.dtype.names:
        values = np.stack([values[name] for name in values.dtype.names], axis=-1)
    elif values.ndim == 5:
        values = np.moveaxis(values, 0, -1)
        values = values.squeeze(tuple(axis for axis in (0, 1) if values.shape[axis] == 1))
    return np.array(values, order="C")


def packed(file: bytes, *, is_gzipped: bool) -> bytes:
    """Gzip or gunzip a file as needed, since other programs expect what its name says."""
    if file.startswith(GZIP) == is_gzipped:
        return file
    compress, decompress = igzip.compress, igzip.decompress
    return bytes(compress(file, 1, mtime=0) if is_gzipped else decompress(file))  # type: ignore[no-untyped-call]


def _header_fields(scan: Scan) -> dict[str, Any]:
    grid, time = scan.grid, scan.time
    return {
        "pixdim": [grid.qfac, *grid.pixdim, time.step, 1, 1, 1],
        "xyzt_units": grid.unit | time.unit,
        "toffset": time.start,
        "qform_code": grid.qform_code,
        "sform_code": grid.sform_code,
        **{f"quatern_{name}": each for name, each in zip("bcd", grid.quaternion, strict=True)},
        **{f"qoffset_{name}": each for name, each in zip("xyz", grid.qoffset, strict=True)},
        **{f"srow_{name}": row for name, row in zip("xyz", grid.sform, strict=False)},
        **(scan.meaning._asdict() if scan.meaning else {}),
        **scan.slices._asdict(),
    }


WRITER = Writer(encode, range(1, 2**31), 2**31, None, holds_mask=False, is_for_viewing=False)
