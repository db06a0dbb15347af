"""Works out which axis is which, and the strides that put a file's axes in the kernels' order.

A layout names an array's axes with the letters N, C, D, H and W. In a field, C is the vector.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gridwarp import InvalidInputError

MAX_GUESSED_CHANNELS = 4
_IMAGE_CANDIDATES = {2: ("HW",), 3: ("HWC", "CHW"), 4: ("NHWC", "NCHW")}


@dataclass(frozen=True)
class Strided:
    """The dtype, shape and strides that view a flat buffer in the kernels' axis order."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In elements, as torch counts them."""

    @cached_property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def view(self, buffer: memoryview) -> NDArray[Any]:
        """View the start of `buffer` as the array, without copying."""
        strides = [stride * self.dtype.itemsize for stride in self.strides]
        return np.ndarray(self.shape, self.dtype, buffer, strides=strides)


def spatial_axes(layout: str) -> str:
    return "DHW" if "D" in layout else "HW"


def image_axes(layout: str) -> str:
    """Return the axis order in which kernels take an image that is stored in `layout`."""
    return f"NC{spatial_axes(layout)}"


def field_axes(layout: str) -> str:
    """Return the axis order in which kernels take a field that is stored in `layout`."""
    return f"N{spatial_axes(layout)}C"


def rearrange(
    shape: tuple[int, ...], layout: str, axes: str, order: str = "C"
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Return the shape and strides that view a dense array in `layout` in the order `axes`."""
    extents = dict(zip(layout, shape, strict=True))
    strides, step = {}, 1
    for axis in layout if order == "F" else reversed(layout):
        strides[axis] = step
        step *= extents[axis]
    # An absent axis has one element, so any stride is valid. These keep the array contiguous.
    strides = {"N": step, "C": 1} | strides
    return tuple(extents.get(axis, 1) for axis in axes), tuple(strides[axis] for axis in axes)


def to_layout(array: NDArray[Any], axes: str, layout: str) -> NDArray[Any]:
    """View an array with these axes in `layout`. The axes that it lacks must have one element."""
    kept = [axis for axis in axes if axis in layout]
    array = array.squeeze(tuple(i for i, axis in enumerate(axes) if axis not in layout))
    return array.transpose([kept.index(axis) for axis in layout])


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
    fitting = [c for c in candidates if _channels(shape, c) <= MAX_GUESSED_CHANNELS]
    if len(fitting) != 1:
        raise InvalidInputError(
            f"`{part}` has shape {shape}, which does not tell where its channels are. "
            f"Set `layout` to {' or '.join(candidates)}, or for a volume to one with a D.",
            code="ambiguous_layout",
        )
    return fitting[0]


def layout_around(shape: tuple[int, ...], size: tuple[int, ...], is_batch: bool) -> str | None:
    """Find the layout of an array that has these sides, or None if it does not have them."""
    space = "DHW"[-len(size) :]
    stacked = "N" if is_batch or shape[:1] == (0,) else "C"
    layouts = [space, f"{space}C", f"{stacked}{space}", f"N{space}C", f"NC{space}"]
    fitting = [
        layout
        for layout in layouts
        if len(layout) == len(shape) and shape[layout.index(space) :][: len(size)] == size
    ]
    return fitting[0] if len(fitting) == 1 else None


def resolve_field_layout(
    shape: tuple[int, ...],
    image_size: tuple[int, ...] | None,
    vector_axis: str | None,
    part: str,
    *,
    allow_tie: bool = False,
) -> str:
    """Find a field's vector axis, which holds one value for each image axis, or a disparity.

    Where it could be first or last and `vector_axis` does not say, a grid's is last, as in torch.
    Otherwise the reading that has the image's size wins, and then a whole vector beats a disparity.
    With no image, 2-D beats 3-D. A tie is refused, unless `allow_tie` lets last win it.
    """
    ranks = (2, 3) if image_size is None else (len(image_size),)
    fitting = [layout for rank in ranks for layout in _field_layouts(shape, rank, vector_axis)]
    if not fitting:
        rank = ranks[0]
        sides = "×".join("DHW"[-rank:])
        where = f" where `vector_axis={vector_axis}` says" if vector_axis else ""
        raise InvalidInputError(
            f"`{part}` has shape {shape}, which has no axis of {rank}-component vectors{where}. "
            f"Send {sides}×{rank} or {rank}×{sides}, with or without a leading batch axis.",
            code="invalid_field",
        )

    def merit(layout: str) -> tuple[bool, ...]:
        size = tuple(shape[layout.index(axis)] for axis in spatial_axes(layout))
        has_vectors = _channels(shape, layout) > 1
        is_torchs = part.startswith("grid") and has_vectors and layout.endswith("C")
        return is_torchs, size == image_size, has_vectors, "D" not in layout

    best = max(map(merit, fitting))
    chosen = [layout for layout in fitting if merit(layout) == best]
    # Both readings of a disparity that has the image's size are the same array.
    if len(chosen) > 1 and best[1:3] != (True, False) and not allow_tie:
        raise InvalidInputError(
            f"`{part}` has shape {shape}, which does not tell where its vectors are. "
            "Set `vector_axis` to first or last.",
            code="ambiguous_layout",
        )
    return chosen[0]


def resolve_weight_layout(shape: tuple[int, ...], image_size: tuple[int, ...], part: str) -> str:
    """Find the layout of an array with one value for each pixel. N and C axes are optional."""
    space = "DHW"[-len(image_size) :]
    for layout in (space, f"{space}C", f"N{space}", f"N{space}C", f"NC{space}"):
        if len(layout) == len(shape) and _channels(shape, layout) == 1:
            size = tuple(shape[layout.index(axis)] for axis in space)
            if size == image_size:
                return layout
    raise InvalidInputError(
        f"`{part}` has shape {shape}. Send one value for each pixel, in shape {image_size}.",
        code="size_mismatch",
    )


def _field_layouts(shape: tuple[int, ...], rank: int, vector_axis: str | None) -> list[str]:
    space = "DHW"[-rank:]
    first = () if vector_axis == "last" else (f"C{space}", f"NC{space}")
    last = () if vector_axis == "first" else (f"{space}C", f"N{space}C")
    components = (1, 2) if rank == 2 else (3,)
    return [
        layout
        for layout in (space, *last, *first)
        if len(layout) == len(shape) and _channels(shape, layout) in components
    ]


def _channels(shape: tuple[int, ...], layout: str) -> int:
    return shape[layout.index("C")] if "C" in layout else 1
