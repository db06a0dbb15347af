"""Writes NIfTI through nibabel, as ITK would: with x first, time fourth and channels fifth."""

from typing import Any

import numpy as np
from isal import igzip
from numpy.typing import NDArray

from gridwarp.contract.formats import GZIP
from gridwarp.contract.options import Options
from gridwarp.contract.pictures.record import Picture, Scan, Writer

AXES = "WHDNC"

_WIDER = {"bool": np.uint8, "float16": np.float32, "bfloat16": np.float32}
_MAX_SIDE_OF_VERSION_1 = 2**15 - 1


def encode(pixels: NDArray[Any], picture: Picture, options: Options) -> bytes:
    import nibabel

    scan, layout = picture.scan or Scan(), picture.layout
    values = np.asarray(pixels, _WIDER.get(pixels.dtype.name))
    values = values.transpose([layout.index(axis) for axis in AXES if axis in layout])
    values = np.expand_dims(values, [i for i, axis in enumerate(AXES) if axis not in layout])
    rank = 5 if pixels.shape[-1] > 1 else 4 if "N" in layout else 3 if "D" in layout else 2
    values = values[:, :, *(slice(None) if axis < rank else 0 for axis in range(2, 5))]
    is_large = max(values.shape) > _MAX_SIDE_OF_VERSION_1
    kind: Any = nibabel.Nifti2Image if is_large else nibabel.Nifti1Image
    image = kind(values, None, dtype=values.dtype)
    image.set_qform(scan.matrix, scan.space)
    image.set_sform(scan.matrix, scan.space)
    image.header.set_xyzt_units("mm", "sec")
    image.header.set_intent("vector" if rank == 5 else "none")
    image.header["pixdim"][4] = scan.seconds
    return packed(image.to_bytes(), is_gzipped=scan.is_gzipped)


def decode(file: bytes) -> NDArray[Any]:
    """What `encode` was given, without the axis of a single channel."""
    import nibabel

    file = packed(file, is_gzipped=False)
    is_large = nibabel.Nifti2Header.may_contain_header(file)  # type: ignore[no-untyped-call]
    kind: Any = nibabel.Nifti2Image if is_large else nibabel.Nifti1Image
    values = np.asarray(kind.from_bytes(file).dataobj).T
    if values.ndim == 5:
        values = np.moveaxis(values, 0, -1)
        values = values.squeeze(tuple(axis for axis in (0, 1) if values.shape[axis] == 1))
    return np.array(values, order="C")


def packed(file: bytes, *, is_gzipped: bool) -> bytes:
    """Other programs go by a file's name, so its content must be as that says."""
    if file.startswith(GZIP) == is_gzipped:
        return file
    compress, decompress = igzip.compress, igzip.decompress
    return bytes(compress(file, 1, mtime=0) if is_gzipped else decompress(file))  # type: ignore[no-untyped-call]


WRITER = Writer(encode, range(1, 2**31), 2**31, None, holds_mask=False, is_for_viewing=False)
