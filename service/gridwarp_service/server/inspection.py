"""`gridwarp inspect`: describes a file as the server would read it."""

import contextlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gridwarp import RequestError
from gridwarp.contract.options import Options
from gridwarp_service.formats import Input, probe_field, probe_image, without_bfloat16
from gridwarp_service.ops.flow_view import is_known


def summarise(data: memoryview, options: Options, *, is_field: bool | None) -> dict[str, Any]:
    """Describe a file as a field or as an image; if `is_field` is None, as what it looks like."""
    read, values = _guess(data, options) if is_field is None else _read(data, options, is_field)
    if read.axes.endswith("C"):
        vectors = values.reshape(-1, read.channels)
        known = vectors[is_known(vectors)]
        kind = "field" if read.channels > 1 else "disparity"
        names = "uvw"[: read.channels] if read.channels > 1 else "d"
        ranges = {name: _span(known[:, index]) for index, name in enumerate(names)}
    else:
        known = values[np.isfinite(values)]
        kind, ranges = "image", {"values": _span(known)}

    summary = {
        "kind": kind,
        "format": read.format,
        "size": dict(zip(("width", "height", "depth"), reversed(read.size), strict=False)),
        "batch": read.batch,
        "channels": read.channels,
        "layout": read.layout,
        "dtype": read.dtype.name,
        "range": ranges,
        "unknown": 1 - known.size / values.size,
    }
    if picture := read.encoded.picture:
        summary |= {
            "alpha": picture.alpha,
            "exif_orientation": picture.orientation,
            "icc_profile": picture.profile is not None,
        }
    return summary


def _read(data: memoryview, options: Options, is_field: bool) -> tuple[Input, NDArray[Any]]:
    if is_field:
        read = probe_field(data, "field", options, image_size=None)
    else:
        read = probe_image(data, "image", options, plain=True)
    return read, without_bfloat16(read.load())


def _guess(data: memoryview, options: Options) -> tuple[Input, NDArray[Any]]:
    """Read a file as a field if it holds pairs of floats or is no image, and else as an image."""
    if options.layout or options.vector_axis:
        return _read(data, options, is_field=not options.layout)
    try:
        field, values = _read(data, options, is_field=True)
    except RequestError as refusal:
        if refusal.code == "damaged_file":
            raise
        return _read(data, options, is_field=False)
    if (field.channels, values.dtype.kind) != (2, "f") and field.format != "pfm":
        with contextlib.suppress(RequestError):
            return _read(data, options, is_field=False)
    return field, values


def _span(values: NDArray[Any]) -> tuple[float, float] | None:
    return (values.min().item(), values.max().item()) if values.size else None
