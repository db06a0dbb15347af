"""`gridwarp inspect`: describes a file as the server would read it."""

import contextlib
import json
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gridwarp import InvalidInputError, RequestError, UnsupportedFormatError
from gridwarp.contract.options import Options
from gridwarp_kernels import geometry
from gridwarp_service.formats import Input, probe_field, probe_image, without_bfloat16
from gridwarp_service.ops.flow_view import is_known

_HEAD_BYTES = 512


def summarise(data: memoryview, options: Options, *, is_field: bool | None) -> dict[str, Any]:
    """Describe a file as a field or as an image; if `is_field` is None, as what it looks like.

    A file that is neither may be a calibration.
    """
    try:
        read, values = _guess(data, options) if is_field is None else _read(data, options, is_field)
    except RequestError as refusal:
        if is_field is not None or options.image_key or options.layout or options.vector_axis:
            raise
        return _summarise_calibration(data, refusal)
    return _summarise_pixels(read, values)


def _summarise_calibration(data: memoryview, refusal: RequestError) -> dict[str, Any]:
    """Describe a calibration. If the file is none, `refusal` says why it is no image either."""
    file = bytes(data)
    is_text = "\0" not in file[:_HEAD_BYTES].decode(json.detect_encoding(file), "replace")
    try:
        family, cameras = geometry.describe_calibration(file, "camera")
        faults = [each.camera for each in cameras if isinstance(each.camera, Exception)]
        if len(faults) == len(cameras):
            raise faults[0]
    except geometry.GeometryError as fault:
        if not (is_text and isinstance(refusal, UnsupportedFormatError)):
            raise refusal from None
        if isinstance(fault, geometry.UnreadableError):
            raise UnsupportedFormatError(f"{refusal.detail} {fault}") from None
        raise InvalidInputError(str(fault), code="invalid_camera") from None
    described = [_summarise_camera(*each) for each in cameras]
    return {"kind": "calibration", "family": family, "cameras": described}


def _summarise_camera(
    names: list[str], side: str | None, camera: geometry.Camera | Exception
) -> dict[str, Any]:
    """Describe a camera in OpenCV's terms: the first pixel's centre is at 0."""
    summary: dict[str, Any] = {"names": list(filter(None, names)), "side": side}
    if isinstance(camera, Exception):
        return summary | {"refused": str(camera)}
    summary |= {"model": camera.model, "size": _sides(camera.size)}
    if camera.model == "equirect":
        return summary | {"part": camera.shown._asdict()}
    summary |= _intrinsics(camera.matrix) | {"distortion": camera.distortion, "rectified": None}
    rotation = np.reshape(camera.rectification, (3, 3))
    if camera.projection or (rotation != np.eye(3)).any():
        summary["rectified"] = {
            "size": _sides(camera.rectified_size or camera.size),
            **_intrinsics(camera.projection or camera.matrix),
            "rotation": rotation.tolist(),
        }
    return summary


def _intrinsics(matrix: tuple[float, ...]) -> dict[str, Any]:
    fx, skew, cx, _, fy, cy, *_ = matrix
    return {"focal_lengths": (fx, fy), "centre": (cx, cy), "skew": skew}


def _sides(size: tuple[int, int] | None) -> dict[str, int] | None:
    return {"width": size[1], "height": size[0]} if size else None


def _summarise_pixels(read: Input, values: NDArray[Any]) -> dict[str, Any]:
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
