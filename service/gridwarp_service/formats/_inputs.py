"""Describe an uploaded file or array as an image or a field."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gridwarp import InvalidInputError
from gridwarp.contract.calls import Part
from gridwarp.contract.options import FieldOptions, Options
from gridwarp_service.formats import _alpha, _exif, _layouts
from gridwarp_service.formats._record import PictureWriter
from gridwarp_service.formats._registry import FIELD_CURE, FORMATS, IMAGE_CURE, probe
from gridwarp_service.formats._stored import Stored, unsupported

_DEFAULTS = Options()
_WIDER_DTYPES = {"uint32": "int64", "uint64": "int64 or float64"}
# The fields that have the same size whether their vectors are first or last.
_CUBES = {(2, 2, 2): "HWC", (1, 2, 2, 2): "NHWC", (3, 3, 3, 3): "DHWC", (1, 3, 3, 3, 3): "NDHWC"}


@dataclass(frozen=True)
class Input(_layouts.Strided):
    """An image (N×C×[D×]H×W) or a field (N×[D×]H×W×V), not yet decoded.

    It refers to the probed buffer, which must stay unchanged for as long as it is in use.
    """

    part: str
    layout: str
    """The axes as the file has them, such as `HWC`. In a field, C is the vector."""
    axes: str
    """The axes as `view` presents them."""
    stored: Stored
    file_dtype: np.dtype[Any]
    """The dtype that the caller sent. A premultiplied picture's `dtype` is a float instead."""
    turned_by: int = 1
    """The EXIF orientation that was applied."""

    @property
    def format(self) -> str:
        return self.stored.format

    @property
    def batch(self) -> int:
        return self.shape[0]

    @property
    def channels(self) -> int:
        """An image's channels, or the components of a field's vectors."""
        return self.shape[self.axes.index("C")]

    @property
    def size(self) -> tuple[int, ...]:
        """([depth,] height, width)."""
        return tuple(self.shape[self.axes.index(a)] for a in _layouts.spatial_axes(self.layout))

    @property
    def offset(self) -> int | None:
        """Where the values lie ready and aligned in the probed buffer; None if they do not."""
        return self.stored.offset

    @property
    def is_premultiplied(self) -> bool:
        return self.dtype != self.file_dtype

    def decoding_bytes(self, file_bytes: int) -> int:
        """The most heap that decoding it was measured to take."""
        format = FORMATS[self.format]
        if format.subprocess_bytes:  # The file and the values pass through pipes.
            return format.subprocess_bytes + 2 * file_bytes + 4 * self.nbytes
        pixels = self.batch * math.prod(self.size)
        return file_bytes + 3 * self.nbytes + format.heap_per_pixel * pixels

    def decode_into(self, buffer: memoryview) -> None:
        """Write the values to the first `nbytes` of `buffer`, where `view` finds them."""
        self.stored.decode(buffer[: self.nbytes])

    def detached(self) -> "Input":
        """For values that are kept decoded: the decoder would keep the file's memory in use."""
        return replace(self, stored=replace(self.stored, decode=_already_decoded, offset=0))

    def load(self) -> NDArray[Any]:
        """Decode into a new array."""
        buffer = np.empty(self.nbytes, np.uint8).data
        self.decode_into(buffer)
        return self.view(buffer)

    def fill(self, values: tuple[float, ...]) -> tuple[float, ...]:
        """The `fill` option in the terms of the decoded image."""
        if not (self.is_premultiplied and any(values)):
            return values
        pixel = np.full((1, self.channels), values, np.float64)
        _alpha.weigh(pixel)
        return tuple(pixel[0].tolist())

    def as_stored(self, array: NDArray[Any]) -> NDArray[Any]:
        """View an array of this input's shape, such as its gradient, in the file's layout."""
        return _layouts.to_layout(array, self.axes, self.layout)


def probe_image(
    data: Part,
    part: str = "image",
    options: Options = _DEFAULTS,
    *,
    plain: bool = False,
    layout: str | None = None,
) -> Input:
    """Describe an image from its headers.

    Args:
        data: The file, or an array.
        part: What refusals call it.
        options: How to read it. `mode` and the result's format decide about alpha and palettes.
        plain: Takes a picture's channels as plain data: not premultiplied, and never indices.
        layout: Names the axes in place of `options.layout`.
    """
    key, key_option = (options.image_key, "image_key") if part.startswith("image") else (None, None)
    stored = probe(data, part, IMAGE_CURE, key=key, key_option=key_option)
    if stored.indices and options.copies_pixels and not plain and _can_return_indices(options):
        stored = stored.indices
    if not (format := FORMATS[stored.format]).holds_images:
        raise unsupported(part, f"a {format.title} file, which holds a flow", IMAGE_CURE)
    _check_dtype(stored, part)

    stored = _with_layout(stored, layout or options.layout, part)
    file_dtype, turned_by = stored.dtype, 1
    if picture := stored.picture:
        turned_by = picture.orientation if options.exif_orientation else 1
        stored = _exif.upright(stored, turned_by)
        if picture.alpha and options.premultiply and not (options.copies_pixels or plain):
            stored = _alpha.premultiplied(stored, wide=options.precision == "fp64")
    assert stored.layout
    image = _arrange(stored, part, stored.layout, _layouts.image_axes(stored.layout))
    return replace(image, file_dtype=file_dtype, turned_by=turned_by)


def probe_field(
    data: Part | Stored,
    part: str,
    options: FieldOptions = _DEFAULTS,
    *,
    image_size: tuple[int, ...] | None,
) -> Input:
    """Describe a flow, map or grid from its headers.

    `image_size` tells how many components a vector has, and settles which axis is the vector's.
    The field may have another size, or a single component: those are the op's to judge. With no
    image yet the axes are provisional: probe the result's `stored` again when there is one.
    """
    is_flat = image_size is None or len(image_size) == 2
    if isinstance(data, Stored):
        stored = data
    else:
        key = options.field_key
        stored = probe(data, part, FIELD_CURE, key=key, key_option="field_key")
        stored = _settled_by_values(_as_vectors(stored, part, is_flat))
    layout = stored.layout or _layouts.resolve_field_layout(
        stored.shape, image_size, options.vector_axis, part, allow_tie=image_size is None
    )
    if options.vector_axis:
        stored = replace(stored, layout=layout)
    if image_size is not None and len(_layouts.spatial_axes(layout)) != len(image_size):
        if is_flat:
            raise unsupported(part, "a 3-D field, but the image is no volume", "Send H×W×2")
        raise unsupported(part, "a 2-D flow, but the image is a volume", "Send D×H×W×3 as npy")
    return _arrange(stored, part, layout, _layouts.field_axes(layout))


def probe_weight(
    data: Part, part: str, image_size: tuple[int, ...], options: Options = _DEFAULTS
) -> Input:
    """Describe one value for each pixel, N×[D×]H×W×1, from an array or a grey picture."""
    stored = probe(data, part, IMAGE_CURE)
    _check_dtype(stored, part)
    if stored.picture and stored.layout and options.exif_orientation:
        stored = _exif.upright(stored, stored.picture.orientation)
    layout = _layouts.resolve_weight_layout(stored.shape, image_size, part)
    return _arrange(stored, part, layout, _layouts.field_axes(layout))


def check_orientation(image: Input, flow: Input, options: Options) -> None:
    """Refuse a flow that has the size of the picture in its other orientation only."""
    picture = image.stored.picture
    if picture is None or not _exif.swaps_sides(picture.orientation):
        return
    *depth, height, width = image.size
    if height == width or flow.size != (*depth, width, height):
        return
    if options.exif_orientation:
        fits, now, cure = "as stored", "once upright", "Set `exif_orientation=false`"
    else:
        fits, now, cure = "once upright", "as stored", "Leave `exif_orientation` on"
    raise InvalidInputError(
        f"`{flow.part}` is {height}×{width}, which fits `{image.part}` only {fits}: its EXIF "
        f"orientation is {picture.orientation}, and it is {width}×{height} {now}. "
        f"{cure}, or compute the flow on the image {now}.",
        code="size_mismatch",
    )


def _already_decoded(buffer: memoryview) -> None:
    raise AssertionError("a stored field is read where it lies")


def _check_dtype(stored: Stored, part: str) -> None:
    if wider := _WIDER_DTYPES.get(stored.dtype.name):
        raise unsupported(part, f"an array of {stored.dtype}", f"Convert it to {wider}")


def _can_return_indices(options: Options) -> bool:
    writer = FORMATS[options.format or "png"].writer
    if isinstance(writer, PictureWriter):  # A mask would go into alpha, which indices lack.
        return writer.holds_palette and not (options.mask or options.range)
    return not options.range


def _with_layout(stored: Stored, named: str | None, part: str) -> Stored:
    """Settle the axes. A format that fixes them overrules `named`; others only suggest them."""
    format = FORMATS[stored.format]
    if format.suggests_layout and named not in (None, stored.layout):
        is_one_page = stored.layout in ("HW", "HWC", "CHW")
        if not is_one_page or len(named) == len(stored.shape):
            stored = replace(stored, layout=None)
    if stored.layout:
        return stored
    if format.suggests_layout and named is None:
        raise InvalidInputError(
            f"`{part}` is a {format.title} of shape {stored.shape} that does not say which axis is "
            "which. Set `layout`, such as HWC for channels or DHW for a volume.",
            code="ambiguous_layout",
        )
    layout = _layouts.resolve_image_layout(stored.shape, named, part)
    return replace(stored, layout=layout, picture=None)


def _as_vectors(stored: Stored, part: str, is_flat: bool) -> Stored:
    """Decode the formats that dress vectors up as pictures, and refuse real pictures."""
    if field := FORMATS[stored.format].as_field(stored, part):
        return field
    is_rgb_array = is_flat and stored.shape[2:] in ((3,), (4,)) and stored.shape[0] > 2
    if stored.dtype == np.uint8 and (stored.picture or is_rgb_array):
        raise unsupported(
            part,
            "an 8-bit picture: a visualisation, from which the vectors cannot be recovered",
            FIELD_CURE,
        )
    if stored.dtype == np.bool_ or (stored.picture and stored.dtype.kind == "u"):
        what = f"{'a picture' if stored.picture else 'an array'} of {stored.dtype}"
        raise unsupported(part, what, "Send vectors as floats or signed integers")
    # TIFF writers spread a vector over samples or pages as they please, so the shape must tell.
    return replace(stored, layout=None, picture=None) if stored.picture else stored


def _settled_by_values(stored: Stored) -> Stored:
    """Name the axes where both readings give the same field, as for a 2×2×2 array of zeros."""
    if stored.layout or (layout := _CUBES.get(stored.shape)) is None:
        return stored
    values = stored.load()
    other = np.moveaxis(values, int("N" in layout), -1)
    return replace(stored, layout=layout) if values.tobytes() == other.tobytes() else stored


def _arrange(stored: Stored, part: str, layout: str, axes: str) -> Input:
    shape, strides = _layouts.rearrange(stored.shape, layout, axes, stored.order)
    return Input(stored.dtype, shape, strides, part, layout, axes, stored, stored.dtype)
