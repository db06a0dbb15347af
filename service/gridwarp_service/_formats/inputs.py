"""Recognise an uploaded file and describe it as an image or a field."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gridwarp._errors import InvalidInputError
from gridwarp_service._formats import flo, jpeg, layouts, npy, npz, png
from gridwarp_service._formats.stored import Stored, unsupported

_Reader = Callable[[memoryview, str], Stored]

_READERS: dict[bytes, _Reader] = {
    png.SIGNATURE: png.probe,
    jpeg.SIGNATURE: jpeg.probe,
    npy.SIGNATURE: npy.probe,
    npz.SIGNATURE: npz.probe,
    flo.SIGNATURE: flo.probe,
}
_IMAGE_CURE = "Send an image as PNG, JPEG, npy or npz"
_FIELD_CURE = "Send a field as .flo, npy or npz"
_WIDER_DTYPES = {"uint32": "int64", "uint64": "int64 or float64"}


@dataclass(frozen=True)
class Input(layouts.Strided):
    """An image (N×C×[D×]H×W) or a field (N×[D×]H×W×V), not yet decoded.

    It refers to the probed buffer, which must stay unchanged for as long as it is in use.
    """

    part: str
    layout: str
    """The axes as the file has them, such as `HWC`. In a field, C is the vector."""
    stored: Stored

    @property
    def format(self) -> str:
        return self.stored.format

    @property
    def batch(self) -> int:
        return self.shape[0]

    @property
    def channels(self) -> int:
        """An image's channels, or the components of a field's vectors."""
        return self._extent("C")

    @property
    def size(self) -> tuple[int, ...]:
        """([depth,] height, width)."""
        return tuple(map(self._extent, layouts.spatial_axes(self.layout)))

    @property
    def offset(self) -> int | None:
        """Where the values lie ready and aligned in the probed buffer; None if they do not."""
        return self.stored.offset

    def decode_into(self, buffer: memoryview) -> None:
        """Write the values to the first `nbytes` of `buffer`, where `view` finds them."""
        self.stored.decode(buffer[: self.nbytes])

    def _extent(self, axis: str) -> int:
        return self.stored.shape[self.layout.index(axis)] if axis in self.layout else 1


def probe_image(data: memoryview, part: str = "image", *, layout: str | None = None) -> Input:
    """Describe an image from its headers. `layout` names a tensor's axes; pictures ignore it."""
    stored = _probe(data, part, _IMAGE_CURE)
    if stored.format == "flo":
        raise unsupported(part, "a .flo file, which holds a flow", _IMAGE_CURE)
    if wider := _WIDER_DTYPES.get(stored.dtype.name):
        raise unsupported(part, f"an array of {stored.dtype}", f"Convert it to {wider}")
    layout = stored.layout or layouts.resolve_image_layout(stored.shape, layout, part)
    return _arrange(stored, part, layout, layouts.image_axes(layout))


def probe_field(data: memoryview, part: str, *, image_size: tuple[int, ...]) -> Input:
    """Describe a flow, map or grid from its headers.

    `image_size` tells how many components a vector has, and settles which axis is the vector's.
    The field may have another size, or a single component: those are the op's to judge.
    """
    stored = _probe(data, part, _FIELD_CURE)
    if stored.format in ("png", "jpeg"):
        raise unsupported(part, f"a {stored.format.upper()} picture, not vectors", _FIELD_CURE)
    if stored.dtype == np.bool_:
        raise unsupported(part, "an array of bool", "Send vectors as floats or integers")
    if stored.layout and len(image_size) != 2:
        raise unsupported(part, "a 2-D flow, but the image is a volume", "Send D×H×W×3 as npy")
    layout = stored.layout or layouts.resolve_field_layout(stored.shape, image_size, part)
    return _arrange(stored, part, layout, layouts.field_axes(layout))


def _probe(data: memoryview, part: str, cure: str) -> Stored:
    for signature, read in _READERS.items():
        if data[: len(signature)] == signature:
            stored = read(data, part)
            if stored.nbytes == 0:
                raise InvalidInputError(
                    f"`{part}` has shape {stored.shape}. Every axis needs at least one element.",
                    code="empty_input",
                )
            return stored
    raise unsupported(part, "in no format that gridwarp reads" if data else "empty", cure)


def _arrange(stored: Stored, part: str, layout: str, axes: str) -> Input:
    shape, strides = layouts.rearrange(stored.shape, layout, axes, stored.order)
    return Input(stored.dtype, shape, strides, part, layout, stored)
