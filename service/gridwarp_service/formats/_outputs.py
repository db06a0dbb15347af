"""Chooses a result's format, dtype and strides before it is computed, and encodes it after."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gridwarp import InvalidInputError
from gridwarp.contract import npy, pictures
from gridwarp.contract.calls import Arrays, File
from gridwarp.contract.formats import AnyFormat
from gridwarp.contract.options import Options
from gridwarp.contract.pictures import Picture, Writer, colour, exr, notes, unwritable, white_of
from gridwarp_service.formats import _layouts
from gridwarp_service.formats._coding import Coding
from gridwarp_service.formats._format import BFLOAT16, ArrayWriter
from gridwarp_service.formats._inputs import WIDENED, Input
from gridwarp_service.formats._registry import FORMATS
from gridwarp_service.protocol import name_of

PRECISIONS: dict[str, np.dtype[Any]] = {
    "fp16": np.dtype(np.float16),
    "bf16": BFLOAT16,
    "fp32": np.dtype(np.float32),
    "fp64": np.dtype(np.float64),
}
_FP16_MAX = 65_504
# The SDK reads these formats' alpha, palette and profile with Pillow, so they need no note.
_NEED_NO_NOTE = ("png", "jpeg", "webp")


@dataclass(frozen=True)
class Output(_layouts.Strided):
    """The N×C×[D×]H×W result that a kernel must produce, and the file that it will become.

    Any strides can be encoded; these are the ones that need no copy.
    """

    format: AnyFormat
    writer: Writer | ArrayWriter
    layout: str
    options: Options
    source_dtype: np.dtype[Any]
    """The image's, as it was sent."""
    final_dtype: np.dtype[Any]
    """What the caller gets, where the kernel works in another: for `coding`, or for uint32."""
    coding: Coding | None
    """Set if the kernel's values are not yet the caller's."""
    picture: Picture
    nodata: float | None = None
    is_of_a_picture: bool = False
    """Whether the image's file had metadata that an array format would lose."""
    image_size: tuple[int, ...] = ()
    goes_with_pictures: bool = False
    """Whether each of its N belongs to one of a batch of pictures in the same reply."""

    @property
    def channels(self) -> int:
        """The number of channels after `finish`. Until then, a result with a `coding` has all."""
        return len(self.options.channels or range(self.shape[1]))

    @property
    def is_widened(self) -> bool:
        """Whether its bf16 values are written as float32."""
        holds_bfloat16 = isinstance(self.writer, ArrayWriter) and self.writer.holds_bfloat16
        return self.final_dtype == BFLOAT16 and not holds_bfloat16

    @property
    def is_written_in_place(self) -> bool:
        """Whether encoding only puts a header before the values, and never touches them."""
        is_in_place = isinstance(self.writer, ArrayWriter) and self.writer.is_in_place
        return (
            is_in_place and self.dtype == self.final_dtype and not (self.coding or self.is_widened)
        )

    @property
    def encoding_bytes(self) -> int:
        """The heap that the format's library takes, beyond a few copies of the result."""
        per_pixel = self.writer.heap_per_pixel if isinstance(self.writer, Writer) else 0
        frames = 1 if self.format == "avif" else self.shape[0]  # Those are written one by one.
        return per_pixel * frames * math.prod(self.shape[2:])

    @property
    def written_picture(self) -> Picture:
        """The tags to write, where the result is one picture with no mask."""
        assert isinstance(self.writer, Writer)
        profile = pictures.profile_for(self.writer, self.picture, self.shape[1])
        return replace(self.picture, profile=profile)

    @cached_property
    def checks_values(self) -> bool:
        """Whether the image may have integers that the result's dtype would make infinite."""
        is_wide = name_of(self.source_dtype) in ("uint16", "int32", "uint32", "int64", "uint64")
        return self.final_dtype == np.float16 and is_wide and not self.options.normalises

    def check_values(self, image: NDArray[Any]) -> None:
        """Refuse a decoded image whose integers are too large for an fp16 result."""
        if not self.checks_values:
            return
        if self.coding:
            image = self.coding.restore(np.moveaxis(image, 1, -1), self.options, np.dtype("f"))
        if image.max() > _FP16_MAX or image.min() < -_FP16_MAX:
            raise InvalidInputError(
                f"`precision=fp16` cannot hold the image's values beyond {_FP16_MAX:,}. Use fp32.",
                code="invalid_option",
            )

    def finish(self, result: NDArray[Any], mask: NDArray[np.bool_] | None = None) -> Arrays:
        """Convert what a kernel wrote to the caller's dtype and layout, as `image` and `mask`.

        The arrays may be views of the kernel's.
        """
        if self.coding:
            pixels = self.coding.restore(np.moveaxis(result, 1, -1), self.options, self.final_dtype)
            result = np.moveaxis(pixels, -1, 1)
        elif self.dtype != self.final_dtype:
            top = min(np.iinfo(self.final_dtype).max, np.iinfo(self.dtype).max)
            result = result.clip(0, top).astype(self.final_dtype)
        image = _layouts.to_layout(result, _layouts.image_axes(self.layout), self.layout)
        if mask is None:
            return {"image": image}
        return {"image": image, "mask": mask if "N" in self.layout else mask[0]}

    def npy_header(self) -> bytes | None:
        """Return the header that makes the kernel's memory an npy file, if a header is enough."""
        if (
            self.format != "npy"
            or not (self.is_written_in_place and self.nbytes)
            or self.is_of_a_picture
        ):
            return None
        extents = dict(zip(_layouts.image_axes(self.layout), self.shape, strict=True))
        return npy.header_for(self.dtype, tuple(extents[axis] for axis in self.layout))

    @property
    def is_split(self) -> bool:
        """Whether it is a batch that takes a file for each result, as pictures do."""
        are_pictures = isinstance(self.writer, Writer) and not self.picture.is_series
        return "N" in self.layout and (are_pictures or self.goes_with_pictures)

    def split(self, arrays: Arrays) -> Iterator[Arrays]:
        """Yield the arrays of each file to write."""
        if not self.is_split:
            return iter([arrays])
        return ({name: each[n] for name, each in arrays.items()} for n in range(self.shape[0]))

    def encode(self, arrays: Arrays, *, as_draft: bool = False, with_note: bool = False) -> File:
        """Write a finished result, or gradients, as a file.

        Where a resize has several boxes, `arrays` also holds this box's `matrix`, by which the
        picture's resolution and place are updated.
        """
        keeps_batch = isinstance(self.writer, ArrayWriter) or self.picture.is_series
        layout = self.layout if keeps_batch else self.layout.removeprefix("N")
        picture = replace(self.picture, layout=layout, nodata=self._rounded_nodata())
        if isinstance(self.writer, ArrayWriter):
            pieces = self.writer.encode(arrays)
            with_note &= self.is_of_a_picture
        else:
            if "matrix" in arrays:
                picture = picture.resized(arrays["matrix"], self.image_size, self.shape[2:])
            pixels, picture = pictures.arrange(arrays["image"], picture)
            how = arrays.get("mask"), self.options.range
            pixels, picture = pictures.as_pixels(self.writer, pixels, picture, *how)
            write = (as_draft and self.writer.draft) or self.writer.encode
            pieces = [write(pixels, picture, self.options)]
            has_tags = picture.has_measures or bool(picture.png_colour or picture.timing)
            with_note &= has_tags or self.format not in _NEED_NO_NOTE
        return File(self.format, [*pieces, notes.write(picture)] if with_note else pieces)

    def _rounded_nodata(self) -> float | None:
        """Round `nodata` to the result's dtype."""
        if self.nodata is None:
            return None
        with np.errstate(over="ignore"):
            return float(self.final_dtype.type(self.nodata))


def plan_output(
    image: Input,
    options: Options,
    *,
    size: tuple[int, ...],
    batch: int | None = None,
    dtype: np.dtype[Any] | None = None,
    is_batch: bool = False,
    may_split: bool = False,
) -> Output:
    """Choose the result's format, dtype and strides, or refuse what the format cannot hold.

    Args:
        image: The image that the result comes from.
        options: Those about the result are read.
        size: The result's ([depth,] height, width).
        batch: The result's N, where a field's makes it larger than the image's.
        dtype: What `precision=auto` stands for, where that is not the image's dtype.
        is_batch: Whether the result has an N axis even if that is 1.
        may_split: Whether a batch may become several pictures.
    """
    is_deep_jpeg = image.format == "jpeg" and image.file_dtype != np.uint8
    format = options.result_format(None if is_deep_jpeg else image.format, image.is_animated)
    writer, batch = FORMATS[format].writer, image.batch if batch is None else batch
    assert writer
    channels, picture = _count_channels(image, options), _picture_of_result(image, options)
    _check_options(format, writer, options)
    # A series that came in one file goes back in one, where the format can hold it.
    holds_series = isinstance(writer, Writer) and writer.holds_series(picture)
    if picture.is_series and ((is_batch and not picture.timing) or not holds_series):
        picture = replace(picture, is_series=False)
    if isinstance(writer, Writer):
        files = 1 if may_split or picture.is_series else batch
        pictures.check_fits(format, files, size, channels, f"Use {_tensor_format(options)}")

    if options.range:
        # Values that `range` will stretch must not be rounded on their way there.
        final = np.promote_types(image.file_dtype, np.float32)
    elif isinstance(writer, Writer) and writer.dtypes:
        final = image.file_dtype
    elif options.precision != "auto":
        final = PRECISIONS[options.precision]
    elif options.normalises:
        final = np.dtype(np.float32)
    else:
        final = image.file_dtype if dtype is None or dtype == image.dtype else dtype

    if isinstance(writer, Writer):
        pictures.check_meaning(format, final, picture, channels, options.range)
        if not options.range:
            pictures.check_levels(format, image.file_dtype, picture, f"`{image.part}`")
        layout = f"{_layouts.spatial_axes(image.layout)}C"
    else:
        layout = _tensor_layout(image, options, channels)
    layout = f"N{layout.removeprefix('N')}" if batch != 1 or is_batch else layout
    axes = _layouts.image_axes(layout)
    # A worker turns light of 16 bits back into levels of 8 itself.
    is_restored = image.recolouring and (image.recolouring.dtype, final.name) == ("uint16", "uint8")
    coding = None if is_restored else image.coding
    # A result with a `coding` is only a step on the way, with every channel and those last.
    written = f"N{axes[2:]}C" if coding else layout
    counts = batch, image.channels if coding else channels, *size
    extents = dict(zip(axes, counts, strict=True))
    shape, strides = _layouts.rearrange(tuple(extents[axis] for axis in written), written, axes)
    own = image.dtype if name_of(final) in WIDENED else final
    return Output(
        np.promote_types(image.dtype, np.float32) if coding else own,
        shape,
        strides,
        format,
        writer,
        layout,
        options,
        source_dtype=image.file_dtype,
        final_dtype=final,
        coding=coding,
        picture=picture if final == np.uint8 else replace(picture, palette=None),
        is_of_a_picture=image.encoded.picture is not None or picture.has_data_channels,
        image_size=image.size,
    )


def _picture_of_result(image: Input, options: Options) -> Picture:
    """Return the image's tags, without those that new channels or values make untrue."""
    picture, format = image.encoded.picture or Picture(), FORMATS[image.format]
    # A format that is written as a picture marks its alpha, and one of arrays cannot.
    marks_alpha = isinstance(format.writer, Writer)
    picture = replace(
        picture,
        white=None if options.normalises else picture.white or white_of(image.file_dtype),
        orientation=1,
        panorama=picture.panorama if image.turned_by == picture.orientation else None,
        is_series=(format.holds_series or image.is_animated) and "N" in image.layout,
        has_plain_pages=picture.has_plain_pages and options.leaves_pages_open,
        has_data_channels=marks_alpha and not (picture.alpha or options.channels),
    )
    if (options.linear_light or options.colorspace) and not (
        picture.profile or picture.png_colour or picture.exr
    ):
        picture = replace(picture, png_colour=colour.SRGB)
    if picture.exr and options.channels:
        names = [picture.exr.channels[index] for index in options.channels]
        is_in_order = names == exr.in_order(set(names))
        picture = replace(picture, exr=picture.exr._replace(channels=(*names,) * is_in_order))
    colours = tuple(range(min(image.channels - picture.alpha, 3)))
    if options.normalises or (options.channels or colours)[: len(colours)] != colours:
        picture = replace(picture, profile=None, png_colour=b"")
    if options.channels and options.channels[-1] != image.channels - 1:
        picture = replace(picture, alpha=False, is_premultiplied=False)
    return picture


def _count_channels(image: Input, options: Options) -> int:
    if options.channels and (last := max(options.channels)) >= image.channels:
        raise _invalid(
            f"`channels` asks for {last}, and `{image.part}` has {image.channels}, counted from 0."
        )
    channels = len(options.channels or range(image.channels))
    for name, values in {"mean": options.mean, "std": options.std}.items():
        if values is not None and len(values) not in (1, channels):
            raise _invalid(
                f"`{name}` has {len(values)} values, but the result of `{image.part}` has "
                f"{channels} channels. Give one value, or one for each, or pick `channels`."
            )
    return channels


def _tensor_layout(image: Input, options: Options, channels: int) -> str:
    if (layout := options.out_layout) is None:
        return image.layout if "C" in image.layout or channels == 1 else f"{image.layout}C"
    if ("D" in layout) != ("D" in image.layout) or ("C" not in layout and channels > 1):
        raise InvalidInputError(
            f"`out_layout={layout}` does not fit the result of `{image.part}`, whose axes are "
            f"{_layouts.spatial_axes(image.layout)} and {channels} channels. Name those.",
            code="invalid_layout",
        )
    return layout


def _check_options(format: str, writer: Writer | ArrayWriter, options: Options) -> None:
    if options.mask and not writer.holds_mask:
        other = "png" if format == "jpeg" else "npz"
        raise unwritable(format, "a mask", f"Use `format={other}`, or leave `mask` out")
    is_archive = isinstance(writer, ArrayWriter) and writer.holds_mask
    if options.returns_matrix and not is_archive:
        raise unwritable(format, "a matrix", "Use `format=npz`, or leave `return_matrix` out")
    if isinstance(writer, ArrayWriter):
        if options.range:
            raise InvalidInputError(
                f"`range` scales values into a picture, and {format} keeps them as they are. "
                "Leave it out, or use `format=png`.",
                code="invalid_option",
            )
        return

    cure = f"Use {_tensor_format(options)}"
    if options.out_layout:
        raise unwritable(format, f"the axes of `out_layout={options.out_layout}`", cure)
    if writer.dtypes and options.normalises and not options.range:
        raise unwritable(format, "the floats that `mean` and `std` give", cure)


def _tensor_format(options: Options) -> str:
    return "`format=npz`" if options.mask else "`format=npy`"


def _invalid(detail: str) -> InvalidInputError:
    return InvalidInputError(detail, code="invalid_option")
