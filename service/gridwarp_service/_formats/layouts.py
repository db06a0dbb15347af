"""Which axis is which, and the strides that put a file's axes in the kernels' order.

A layout names an array's axes with the letters N, C, D, H and W. In a field, C is the vector.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gridwarp._errors import InvalidInputError

_MAX_GUESSED_CHANNELS = 4
_IMAGE_CANDIDATES = {2: ("HW",), 3: ("HWC", "CHW"), 4: ("NHWC", "NCHW")}


@dataclass(frozen=True)
class Strided:
    """How to see `nbytes` of flat memory as an array whose axes are in the kernels' order."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In elements, as torch counts them."""

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def view(self, buffer: memoryview) -> NDArray[Any]:
        """See the start of `buffer` as the array, without copying."""
        strides = [stride * self.dtype.itemsize for stride in self.strides]
        return np.ndarray(self.shape, self.dtype, buffer, strides=strides)


def spatial_axes(layout: str) -> str:
    return "DHW" if "D" in layout else "HW"


def image_axes(layout: str) -> str:
    """The order in which kernels take an image that is stored in `layout`."""
    return f"NC{spatial_axes(layout)}"


def field_axes(layout: str) -> str:
    """The order in which kernels take a field that is stored in `layout`."""
    return f"N{spatial_axes(layout)}C"


def rearrange(
    shape: tuple[int, ...], layout: str, axes: str, order: str = "C"
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The shape and strides that present a dense array in `layout` with its axes as `axes`."""
    extents = dict(zip(layout, shape, strict=True))
    strides, step = {}, 1
    for axis in layout if order == "F" else reversed(layout):
        strides[axis] = step
        step *= extents[axis]
    # An absent axis has one element and may have any stride; these keep the array looking dense.
    strides = {"N": step, "C": 1} | strides
    return tuple(extents.get(axis, 1) for axis in axes), tuple(strides[axis] for axis in axes)


def to_layout(image: NDArray[Any], layout: str) -> NDArray[Any]:
    """View an N×C×[D×]H×W image in `layout`. The axes that it lacks must have one element."""
    axes = image_axes(layout)
    kept = [axis for axis in axes if axis in layout]
    image = image.squeeze(tuple(i for i, axis in enumerate(axes) if axis not in layout))
    return image.transpose([kept.index(axis) for axis in layout])


def resolve_image_layout(shape: tuple[int, ...], named: str | None, part: str) -> str:
    """Check the layout that the caller named, or find the only one that fits the shape."""
    if named is not None:
        if len(named) != len(shape):
            raise InvalidInputError(
                f"`layout={named}` names {len(named)} axes, but `{part}` has shape {shape}. "
                "Name one letter for each axis.",
                code="invalid_layout",
            )
        return named
    candidates = _IMAGE_CANDIDATES.get(len(shape))
    if candidates is None:
        raise InvalidInputError(
            f"`{part}` has shape {shape}. An image has 2 to 4 axes; any other needs `layout`.",
            code="invalid_layout",
        )
    fitting = [c for c in candidates if _channels(shape, c) <= _MAX_GUESSED_CHANNELS]
    if len(fitting) != 1:
        raise InvalidInputError(
            f"`{part}` has shape {shape}, which does not tell where its channels are. "
            f"Set `layout` to {' or '.join(candidates)}.",
            code="ambiguous_layout",
        )
    return fitting[0]


def resolve_field_layout(shape: tuple[int, ...], image_size: tuple[int, ...], part: str) -> str:
    """Find a field's vector axis, which holds one value for each image axis, or a disparity.

    Where it could be first or last, the reading that has the image's size wins; then a whole
    vector beats a disparity, and last beats first.
    """
    rank = len(image_size)
    space = "DHW"[-rank:]
    fitting = [
        layout
        for layout in (space, f"{space}C", f"C{space}", f"N{space}C", f"NC{space}")
        if len(layout) == len(shape) and _channels(shape, layout) in (1, rank)
    ]
    if not fitting:
        sides = "×".join(space)
        raise InvalidInputError(
            f"`{part}` has shape {shape}, which has no axis of {rank}-component vectors. "
            f"Send {sides}×{rank} or {rank}×{sides}, with or without a leading batch axis.",
            code="invalid_field",
        )

    def merit(layout: str) -> tuple[bool, int]:
        size = tuple(shape[layout.index(axis)] for axis in space)
        return size == image_size, _channels(shape, layout)

    return max(fitting, key=merit)


def _channels(shape: tuple[int, ...], layout: str) -> int:
    return shape[layout.index("C")] if "C" in layout else 1
