"""Describe an uploaded file or array as an image or a field."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gridwarp import InvalidInputError
from gridwarp.contract.calls import Part
from gridwarp.contract.options import FieldOptions, Options
from gridwarp.contract.pictures import Picture, Scan, Writer
from gridwarp.contract.pictures.tags import swaps_sides
from gridwarp_service.formats import _layouts, _maps, _tags
from gridwarp_service.formats._coding import Coding, Recolouring, recode
from gridwarp_service.formats._format import Encoded, filled_by, unsupported
from gridwarp_service.formats._registry import (
    ARRAY_FORMAT,
    FIELD_CURE,
    FORMATS,
    IMAGE_CURE,
    probe,
    unknown_unless,
)
from gridwarp_service.protocol import name_of

WIDENED = ("uint32", "uint64")
"""The kernels take these as int64."""

_DEFAULTS = Options()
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
    encoded: Encoded
    file_dtype: np.dtype[Any]
    """The dtype that the caller sent. `dtype` may be wider, or a float."""
    coding: Coding | None = None
    """Set if a kernel's result needs converting, as when this is premultiplied or is light."""
    recolouring: Recolouring | None = None
    """Set if a worker converts its colours, before the kernel."""
    origin: tuple[int, int] | None = None
    """If its file has pixels beyond its frame, the frame's left and top among them all."""
    turned_by: int = 1
    """The EXIF orientation that was applied."""
    nodata: float | None = None
    """The value that an image's file says its holes have."""
    coded_bytes: int = 0
    """The size of all that its file's library decodes, where that may be more than it."""
    contradicts_layout: bool = False
    """Whether the option `layout` disagrees with the file's own axes, which were used instead."""

    @property
    def format(self) -> str:
        return self.encoded.format

    @property
    def batch(self) -> int:
        return self.shape[0]

    @property
    def channels(self) -> int:
        """The number of an image's channels, or of the components of a field's vectors."""
        return self.shape[self.axes.index("C")]

    @cached_property
    def size(self) -> tuple[int, ...]:
        """([depth,] height, width)."""
        return tuple(self.shape[self.axes.index(a)] for a in _layouts.spatial_axes(self.layout))

    @property
    def offset(self) -> int | None:
        """Where the values lie ready and aligned in the probed buffer; None if they do not."""
        return self.encoded.offset

    @property
    def is_animated(self) -> bool:
        return bool(self.encoded.picture and self.encoded.picture.timing)

    @property
    def scan(self) -> Scan | None:
        """The geometry in its NIfTI header, if any. A field that has one is in millimetres."""
        return self.encoded.picture.scan if self.encoded.picture else None

    def decoding_bytes(self, file_bytes: int) -> int:
        """Estimate the peak heap use of decoding it, from factors measured for each format."""
        format = FORMATS[self.format]
        if format.subprocess_bytes:  # The file and the values pass through pipes.
            return format.subprocess_bytes + 2 * file_bytes + 4 * self.nbytes
        pixels = math.prod(self.size) * (1 if self.is_animated else self.batch)
        copies = 3 * self.nbytes + 4 * self.coded_bytes
        return file_bytes + copies + format.heap_per_pixel * pixels

    def decode_into(self, buffer: memoryview) -> None:
        """Write the values to the first `nbytes` of `buffer`, where `view` finds them."""
        self.encoded.decode(buffer[: self.nbytes])

    def detached(self, offset: int | None = 0) -> "Input":
        """Drop the decoder, which keeps the file's memory in use. The values lie at `offset`."""
        return replace(self, encoded=replace(self.encoded, decode=_already_decoded, offset=offset))

    def load(self) -> NDArray[Any]:
        """Decode into a new array."""
        buffer = np.empty(self.nbytes, np.uint8).data
        self.decode_into(buffer)
        return self.view(buffer)

    def fill(self, values: tuple[float, ...]) -> tuple[float, ...]:
        """Return the `fill` option's values, converted as the decoded image is."""
        return self.coding.fill(values, self.channels) if self.coding and any(values) else values

    def in_file_layout(self, array: NDArray[Any]) -> NDArray[Any]:
        """View an array of this input's shape, such as its gradient, in the file's layout."""
        return _layouts.to_layout(array, self.axes, self.layout)


def probe_image(
    data: Part,
    part: str = "image",
    options: Options = _DEFAULTS,
    *,
    plain: bool = False,
    layout: str | None = None,
    shrink: int = 1,
    is_layer: bool = False,
    with_overscan: bool = False,
) -> Input:
    """Describe an image from its headers.

    Args:
        data: The file, or an array.
        part: What refusals call it.
        options: How to read it. `mode` and the result's format decide about alpha and palettes.
        plain: Takes a picture's channels as plain data: not premultiplied, and never indices.
        layout: Names the axes in place of `options.layout`.
        shrink: Divides the sides by 2, 4 or 8, if the format can decode it so.
        is_layer: Whether it is laid on another image, or another on it.
        with_overscan: Includes any pixels beyond its frame.
    """
    key, key_option = (options.image_key, "image_key") if part.startswith("image") else (None, None)
    encoded = probe(
        data,
        part,
        IMAGE_CURE,
        key=key,
        key_option=key_option,
        may_be_none=part.startswith("labels"),
    )
    if plain and (options.linear_light or options.colorspace):
        detail = "`linear_light` and `colorspace` are not for gradients or sums. Leave them out."
        raise InvalidInputError(detail, code="invalid_option")
    coded_bytes, overscan = encoded.coded_bytes, encoded.overscan
    if with_overscan and overscan:
        encoded = overscan[2]
    if shrink > 1 and encoded.shrunk:
        encoded = encoded.shrunk(shrink)
    if encoded.indices and options.copies_pixels and not plain and _can_return_indices(options):
        encoded = encoded.indices
    if not (format := FORMATS[encoded.format]).holds_images:
        raise unsupported(part, f"a {format.title} file, which holds a flow", IMAGE_CURE)

    encoded = _with_layout(encoded, layout := layout or options.layout, part)
    contradicts_layout = bool(layout and not _agrees(layout, encoded.layout or layout))
    if encoded.picture and encoded.dtype == np.bool_ and not plain:
        encoded = _bilevel(encoded, options)
    file_dtype, turned_by, nodata = encoded.dtype, 1, encoded.nodata
    encoded = _widened(encoded, part)
    # `nodata` is compared with the file's own values, so those must not be premultiplied.
    plain |= options.nodata_or(nodata) is not None
    if picture := encoded.picture:
        turned_by = picture.orientation if options.exif_orientation else 1
        encoded = _tags.upright(encoded, turned_by)
        plain |= options.copies_pixels or file_dtype not in (np.uint8, np.uint16)
    weighs = bool(picture and picture.alpha and options.premultiply and not (plain or is_layer))
    encoded = replace(encoded, nodata=nodata) if nodata != encoded.nodata else encoded
    encoded, coding, recolouring = recode(
        encoded, options, part, weighs_by_alpha=weighs, is_layer=is_layer
    )
    assert encoded.layout
    image = _arrange(encoded, part, encoded.layout, _layouts.image_axes(encoded.layout))
    return replace(
        image,
        file_dtype=file_dtype,
        coding=coding,
        recolouring=recolouring,
        coded_bytes=coded_bytes,
        origin=overscan[:2] if overscan else None,
        turned_by=turned_by,
        nodata=nodata,
        contradicts_layout=contradicts_layout,
    )


def probe_labels(
    data: Part, part: str, options: Options, size: tuple[int, ...] | None, is_batch: bool
) -> Input:
    """Describe labels. An array's axes follow from `size`, which is that of their image.

    An axis before the rows is a stack of masks, or if the call `is_batch` its N.
    """
    encoded, layout = probe(data, part, IMAGE_CURE, may_be_none=True), None
    if size and (not encoded.layout or FORMATS[encoded.format].suggests_layout):
        layout = _layouts.layout_around(encoded.shape, size, is_batch)
    if layout is None and len(options.layout or "") == len(encoded.shape) and not encoded.layout:
        layout = options.layout
    return probe_image(data, part, options.model_copy(update={"layout": layout}))


def probe_canvas(data: Part, part: str, options: Options) -> Input:
    """Describe `onto`. The option `layout` is the image's, and serves only where there is doubt."""
    layout = (options.layout or "").removeprefix("N")
    if "D" not in layout:
        try:
            return probe_image(
                data, part, options.model_copy(update={"layout": None}), is_layer=True
            )
        except InvalidInputError as error:
            if error.code != "ambiguous_layout" or not layout:
                raise
    has_batch = len(probe(data, part, IMAGE_CURE).shape) > len(layout)
    return probe_image(data, part, options, layout="N" * has_batch + layout, is_layer=True)


def probe_field(
    data: Part | Encoded,
    part: str,
    options: FieldOptions = _DEFAULTS,
    *,
    image_size: tuple[int, ...] | None,
) -> Input:
    """Describe a flow, map or grid from its headers.

    `image_size` tells how many components a vector has, and settles which axis is the vector's.
    The field may have another size, or a single component: those are the op's to judge. With no
    image yet the axes are provisional: probe the result's `encoded` again when there is one.
    """
    is_flat = image_size is None or len(image_size) == 2
    if isinstance(data, Encoded):
        encoded, valid, coded_bytes = data, None, 0
    else:
        key = options.field_key
        encoded = probe(data, part, FIELD_CURE, key=key, key_option="field_key")
        valid, coded_bytes = encoded.valid, encoded.coded_bytes
        vectors = _maps.as_map(encoded, part, options, is_flat) or _as_vectors(
            encoded, part, is_flat
        )
        encoded = _settled_by_values(_widened(vectors, part))
    units = _maps.units_of(encoded, part, options)
    layout = encoded.layout or _layouts.resolve_field_layout(
        encoded.shape, image_size, options.vector_axis, part, allow_tie=image_size is None
    )
    if valid:
        encoded = unknown_unless(valid(), encoded, layout, part)
    if units:
        encoded = replace(encoded, map_units=units)
    elif _maps.may_be_st(encoded, part):
        encoded = _maps.checked_as_decoded(encoded, part)
    if options.vector_axis:
        encoded = replace(encoded, layout=layout)
    if options.vector_order:
        encoded = replace(encoded, vector_order=options.vector_order)
    if options.field_nodata is not None:
        encoded = replace(encoded, nodata=options.field_nodata)
    if image_size is not None and len(_layouts.spatial_axes(layout)) != len(image_size):
        if is_flat:
            raise unsupported(part, "a 3-D field, but the image is no volume", "Send H×W×2")
        cure = "Send D×H×W×3 as npy, or for pages that are images of their own set `layout=NHW`"
        raise unsupported(part, "a 2-D flow, but the image is a volume", cure)
    field = _arrange(encoded, part, layout, _layouts.field_axes(layout))
    return replace(field, coded_bytes=coded_bytes) if coded_bytes else field


def describe_map(part: str, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Input:
    """Describe an N×H×W×2 field that is already in memory and has no file to decode."""
    encoded = Encoded(ARRAY_FORMAT, dtype, shape, _already_decoded, "NHWC")
    return _arrange(encoded, part, "NHWC", "NHWC")


def describe_frame(part: str, size: tuple[int, ...], picture: Picture | None = None) -> Input:
    """Describe an image that has only a size and metadata, as between two steps of a chain."""
    layout = "DHW"[-len(size) :]
    encoded = Encoded(ARRAY_FORMAT, np.dtype(np.float32), size, _already_decoded, layout)
    return _arrange(replace(encoded, picture=picture), part, layout, f"NC{layout}")


def describe_rows(part: str, rows: NDArray[np.float64]) -> Input:
    """Describe [N×]K points or boxes as a one-channel image, with a row for each."""
    layout = "NHW"[-rows.ndim :]
    encoded = filled_by(partial(np.copyto, src=rows), ARRAY_FORMAT, np.float64, rows.shape, layout)
    return _arrange(encoded, part, layout, "NCHW")


def derive_map(part: str, like: Input, fill: Callable[[NDArray[Any]], None]) -> Input:
    """Describe a float64 field of the size of `like`, which `fill` writes as N×[D×]H×W×V."""
    encoded = filled_by(fill, ARRAY_FORMAT, np.float64, like.shape, like.axes, like.encoded.picture)
    return _arrange(encoded, part, like.axes, like.axes)


def probe_weight(
    data: Part, part: str, image_size: tuple[int, ...], options: Options = _DEFAULTS
) -> Input:
    """Describe one value for each pixel, N×[D×]H×W×1, from an array or a grey picture."""
    encoded = _widened(probed := probe(data, part, IMAGE_CURE), part)
    if encoded.picture and encoded.layout and options.exif_orientation:
        encoded = _tags.upright(encoded, encoded.picture.orientation)
    layout = _layouts.resolve_weight_layout(encoded.shape, image_size, part)
    weight = _arrange(encoded, part, layout, _layouts.field_axes(layout))
    return replace(weight, coded_bytes=probed.coded_bytes)


def check_orientation(image: Input, flow: Input, options: Options) -> None:
    """Refuse a flow that has the size of the picture in its other orientation only."""
    picture = image.encoded.picture
    if picture is None or not swaps_sides(picture.orientation):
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


def _widened(encoded: Encoded, part: str) -> Encoded:
    if name_of(encoded.dtype) not in WIDENED:
        return encoded

    def fill(out: NDArray[Any]) -> None:
        np.copyto(out, encoded.load(), casting="unsafe")
        if out.min() < 0:
            raise unsupported(part, "an array with values of 2⁶³ or more", "Convert it to float64")

    wide = filled_by(fill, encoded.format, np.int64, encoded.shape, encoded.layout, encoded.picture)
    return replace(wide, nodata=encoded.nodata)


def _bilevel(encoded: Encoded, options: Options) -> Encoded:
    """Read a 1-bit picture as grey of 0 and 255, so that a filter keeps its thin lines.

    It stays bool where the options show that the values 0 and 1 are wanted.
    """
    assert encoded.picture
    writer = FORMATS[options.format or options.tensor_format or encoded.format].writer
    is_for_display = isinstance(writer, Writer) and not writer.holds_data
    wants_numbers = encoded.picture.white is None or options.precision != "auto"
    has_own_scale = options.range or options.normalises
    if options.copies_pixels or has_own_scale or (wants_numbers and not is_for_display):
        return replace(encoded, picture=replace(encoded.picture, white=None))

    def fill(out: NDArray[Any]) -> None:
        np.multiply(encoded.load(), np.uint8(255), out=out)

    picture = replace(encoded.picture, white=None)
    return filled_by(fill, encoded.format, np.uint8, encoded.shape, encoded.layout, picture)


def _can_return_indices(options: Options) -> bool:
    if options.channels or options.normalises or options.colorspace:
        return False
    writer = FORMATS[options.format or options.tensor_format or "png"].writer
    if isinstance(writer, Writer) and writer.is_for_viewing:
        # A mask would go into alpha, which indices lack.
        return writer.holds_palette and not (options.mask or options.range)
    return not options.range


def _agrees(named: str, own: str) -> bool:
    """Tell whether two layouts differ only in a batch axis, a single channel or planar storage."""
    named, own = named.replace("N", ""), own.replace("N", "")
    space = own.replace("C", "")
    return named in (own, f"{space}C") or (own == space == named.replace("C", ""))


def _may_rename(encoded: Encoded, named: str) -> bool:
    """Tell whether the layout `named` may replace the one that the file suggests."""
    own = encoded.layout or named
    if len(own) != len(named):
        return False
    # tifffile writes any array as plain pages, whose rows and columns are its last two axes.
    is_any_array = "C" not in own and bool(encoded.picture and encoded.picture.has_plain_pages)
    return is_any_array or own.find("HW") == named.index("HW")


def _with_layout(encoded: Encoded, named: str | None, part: str) -> Encoded:
    """Decide the layout: the file's if its format fixes one, else `named`, else by the shape."""
    format = FORMATS[encoded.format]
    if format.suggests_layout and named and named != encoded.layout:
        if encoded.layout and named.replace("N", "D") == encoded.layout.replace("N", "D"):
            return replace(encoded, layout=named)  # Its pages are still pictures.
        if not encoded.layout or _may_rename(encoded, named):
            encoded = replace(encoded, layout=None)
    if encoded.layout:
        return encoded
    if format.suggests_layout and named is None:
        raise InvalidInputError(
            f"`{part}` is a {format.title} of shape {encoded.shape} that does not say which axis "
            "is which. Set `layout`, such as HWC for channels or DHW for a volume.",
            code="ambiguous_layout",
        )
    layout = _layouts.resolve_image_layout(encoded.shape, named, part)
    return replace(encoded, layout=layout, picture=None)


def _as_vectors(encoded: Encoded, part: str, is_flat: bool) -> Encoded:
    """Describe the vectors of a field, even one stored as a picture. Refuse ordinary pictures."""
    if encoded.picture and encoded.picture.timing:
        raise unsupported(part, "an animation", FIELD_CURE)
    if field := FORMATS[encoded.format].as_field(encoded := encoded.with_holes or encoded, part):
        return field
    is_rgb_array = is_flat and encoded.shape[2:] in ((3,), (4,)) and encoded.shape[0] > 2
    if encoded.dtype == np.uint8 and (encoded.picture or is_rgb_array):
        raise unsupported(
            part,
            "an 8-bit picture: a visualisation, from which the vectors cannot be recovered",
            FIELD_CURE,
        )
    if encoded.dtype == np.bool_ or (encoded.picture and encoded.dtype.kind == "u"):
        what = f"{'a picture' if encoded.picture else 'an array'} of {encoded.dtype}"
        raise unsupported(part, what, "Send vectors as floats or signed integers")
    # TIFF writers spread a vector over samples or pages as they please, so the shape must tell.
    return replace(encoded, layout=None, picture=None) if encoded.picture else encoded


def _settled_by_values(encoded: Encoded) -> Encoded:
    """Pick a layout if vectors first and last give the same field, as for 2×2×2 zeros."""
    if encoded.layout or (layout := _CUBES.get(encoded.shape)) is None:
        return encoded
    values = encoded.load()
    other = np.moveaxis(values, int("N" in layout), -1)
    is_settled = values.tobytes() == other.tobytes()
    return replace(encoded, layout=layout if is_settled else None, depends_on_values=True)


def _arrange(encoded: Encoded, part: str, layout: str, axes: str) -> Input:
    shape, strides = _layouts.rearrange(encoded.shape, layout, axes, encoded.order)
    return Input(encoded.dtype, shape, strides, part, layout, axes, encoded, encoded.dtype)
