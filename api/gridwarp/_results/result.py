"""What a call returns: an image, a flow or gradients."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from gridwarp._results import files
from gridwarp._results.conversion import PictureArray, as_input_file, fitting_layout, guess_layout
from gridwarp._results.rows import move_rows
from gridwarp._results.saving import write_whole
from gridwarp.contract import flow_files, npy
from gridwarp.contract.calls import UPRIGHT, Reply
from gridwarp.contract.errors import InvalidInputError
from gridwarp.contract.formats import PICTURE_FORMATS, AnyFormat
from gridwarp.contract.options import FlowResultOptions, Layout, Options
from gridwarp.contract.pictures import WRITERS, Picture, exr, nifti, notes, png
from gridwarp.contract.pictures.colour import check_colours, profile_for
from gridwarp.contract.pictures.png import Draft

if TYPE_CHECKING:
    import PIL.Image
    import torch

_PIL_FORMATS = ("png", "jpeg", "webp")
_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PNG_DEPTH = slice(24, 25)
_JPEG_WEBP_GIF_OR_BMP = re.compile(rb"\xff\xd8\xff|RIFF....WEBP|GIF8|BM", re.DOTALL)


class Traits(NamedTuple):
    """What is known of an input, apart from its values. It shapes the call and the result."""

    picture_bits: int = 0
    """The depth of a PNG, JPEG, WebP, GIF or BMP file, as its first bytes tell. Otherwise 0."""
    white: int | None = None
    """The value of white in an array, and so in a float result."""
    shape: tuple[int, ...] | None = None
    """The shape of an array or tensor."""
    bfloat16: bool = False
    """Whether the values were bf16, which travel as float32."""
    layout: Layout | None = None
    """The axes of a tensor that was a result, where its shape might leave doubt."""
    orientation: int = UPRIGHT
    """An EXIF orientation that the server is not told, and that the SDK adds to the result."""
    png_colour: bytes = b""
    """PNG colour chunks that the server is not told, and that the SDK adds to the result."""
    is_nifti: bool = False
    """Whether it is a NIfTI file, as its first bytes tell."""

    @classmethod
    def of_file(cls, content: bytes) -> Self:
        if content.startswith(_PNG_SIGNATURE):
            return cls(16 if content[_PNG_DEPTH] == b"\x10" else 8)
        is_nifti = bool(re.match(nifti.SIGNATURE, content))
        return cls(8 if _JPEG_WEBP_GIF_OR_BMP.match(content) else 0, is_nifti=is_nifti)


class _Answer:
    """The attributes that every reply has."""

    def __init__(self, content: bytes, reply: Reply) -> None:
        self._pieces: tuple[bytes | memoryview, ...] = (content,)
        """The reply's file; or in a `LentResult`, its npy header and a view of its values."""
        self.timing = {stage: round(duration, 2) for stage, duration in reply.timing.items()}
        self.backend = reply.backend
        self.batch_size = reply.batch_size
        self.request_id = reply.request_id
        self.warnings = list(reply.warnings)

    @property
    def _file(self) -> bytes:
        self._pieces = (file := b"".join(self._pieces),)
        return file


class Gradients(_Answer, Mapping[str, NDArray[Any]]):
    """What `backward` gives: an array for each of the op's inputs, shaped as that input was.

    The keys are `image` and, as the op has them, `flow`, `map`, `grid`, `matrix` and `weight`.
    The attributes are those of `Result`.
    """

    def __init__(self, content: bytes, reply: Reply) -> None:
        super().__init__(content, reply)
        self.content = content
        entries = files.read_entries(content)
        self._arrays = {name.removeprefix("grad_"): array for name, array in entries.items()}

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self._arrays[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    def __repr__(self) -> str:
        shapes = ", ".join(f"{name} {array.shape}" for name, array in self.items())
        return f"<gridwarp.Gradients: {shapes}>"


class Result(_Answer):
    """One image from the server, to be taken in whichever form suits. Clients create these.

    Attributes:
        timing: Milliseconds that the server spent on `decode`, `queue`, `compute` and `encode`.
        backend: The kernels that ran: `triton`, `cpu` or `reference`.
        batch_size: How many jobs shared the launch that ran this one.
        request_id: The server's name for the request.
        warnings: A `RequestWarning` for each option that had no effect.
        labels: From a chain that was given labels: their `Result`, or for several a list of those.
        points: From a chain that was given points, [N×]K×2 in fp64; and `boxes`, [N×]K×4.
    """

    labels: Any = None
    points: NDArray[np.float64] | None = None
    boxes: NDArray[np.float64] | None = None

    def __init__(
        self, content: bytes, reply: Reply, options: Options, source: Traits, entry: str = "image"
    ) -> None:
        content, self._note = notes.split(content)
        super().__init__(content, reply)
        assert options.format, "clients always name one"
        self._options, self._source, self._entry = options, source, entry
        self._format: AnyFormat = options.format
        self._content: bytes | None = None
        self._orientation = source.orientation if options.exif_orientation else UPRIGHT

    @property
    def content(self) -> bytes:
        """The result as a file. A PNG that came uncompressed is compressed at the first reading."""
        if self._content is None:
            draft = self._draft()
            self._content = self._oriented(draft.finish() if draft else self._file)
        return self._content

    def __repr__(self) -> str:
        return f"<gridwarp.Result: {self._format}, {len(self.content):,} bytes>"

    def numpy(self) -> NDArray[Any]:
        """Give a new array in the image's layout: H×W[×C] for a picture. bf16 comes as float32."""
        if len(pieces := self._pieces) > 1:
            header = npy.read_header(bytes(pieces[0]))
            return np.ndarray(header.shape, header.dtype, pieces[1]).copy()
        if draft := self._draft():
            return np.array(draft.pixels[..., 0] if draft.pixels.shape[2] == 1 else draft.pixels)
        return files.read_image(self._format, self._file, self._entry)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.numpy(), dtype)

    def torch(self) -> "torch.Tensor":
        """Give a new CPU tensor with the shape of `numpy()`. A bf16 result comes as bf16."""
        try:
            import torch
        except ModuleNotFoundError:
            message = "`.torch()` needs PyTorch: pip install 'gridwarp[kernels]'"
            raise ModuleNotFoundError(message, name="torch") from None

        tensor = torch.from_numpy(self.numpy())
        is_bfloat16 = self._options.precision == "bf16" and tensor.is_floating_point()
        return tensor.bfloat16() if is_bfloat16 else tensor

    def pil(self, *, range: tuple[float, float] | None = None) -> "PIL.Image.Image":
        """Give the result as a PIL image. That of an animation can `seek` its frames.

        Args:
            range: The values that become black and white, for a result that PIL cannot hold as it
                is: floats or wide integers that came from an array, or colour of 16 bits.
        """
        format, picture = self._format, self._picture()
        check_colours(picture, "a PIL image", "Use `.numpy()`, or save it as .png")
        if range is None and format in _PIL_FORMATS:
            file = self._oriented(self._file)
        else:
            pixels, picture = self._pixels().for_format("png", None, range)
            format, file = "png", png.draft(pixels, picture)
        if format == "png" and files.is_deep_colour(file):
            raise InvalidInputError(
                "The result is colour of 16 bits, which a PIL image cannot hold. "
                "Give `range=(lo, hi)`, the values that become black and white.",
                code="range_required",
            )
        image = files.open_picture(format, file)
        image = image if picture.timing else image.copy()  # A copy has only the first frame.
        # Pillow drops a PNG's colour chunks when it saves, but keeps an ICC profile.
        if picture.png_colour and (
            icc := profile_for(WRITERS["tiff"], picture, len(image.getbands()))
        ):
            image.info["icc_profile"] = icc
        return image

    @property
    def mask(self) -> NDArray[np.bool_] | None:
        """Which pixels came from inside the image, [N×][D×]H×W; None without `mask=True`."""
        if not self._options.mask:
            return None
        if self._format in PICTURE_FORMATS:
            return self._pixels().values[..., -1].astype(np.bool_)
        return files.read_entries(self._file)["mask"]

    @property
    def matrix(self) -> NDArray[np.float64] | None:
        """N×3×3, from the image's pixel centres to each result's; None without `return_matrix`."""
        if not self._options.returns_matrix:
            return None
        return files.read_entries(self._file)["matrix"]

    def to_source(
        self,
        *,
        points: ArrayLike | None = None,
        boxes: ArrayLike | None = None,
        index: int | None = None,
    ) -> Any:
        """Take points or boxes from the result back to the source by `matrix`, with no call.

        Args:
            points: K×2, with pixel centres at integers. For a batch, one such for each result.
            boxes: K×4 pixel edges, likewise. Each becomes the bounds of its four corners.
            index: Which result of a batch they are in, if they are all in one.

        Returns:
            An array for each that was given, so perhaps a pair. A list of arrays gives a list.
        """
        if (matrices := self.matrix) is None:
            detail = "The result has no `matrix`. Ask with `return_matrix=True`, or use `reverse`."
            raise InvalidInputError(detail, code="invalid_option")
        if points is None and boxes is None:
            raise TypeError("`to_source` takes `points`, `boxes` or both.")
        back = np.linalg.inv(matrices if index is None else matrices[[index]])
        given = {"points": points, "boxes": boxes}
        moved = [move_rows(name, rows, back) for name, rows in given.items() if rows is not None]
        return moved[0] if len(moved) == 1 else tuple(moved)

    def save(
        self, path: str | os.PathLike[str], *, range: tuple[float, float] | None = None
    ) -> None:
        """Write the result in the format that the name asks for.

        That is .png, .jpg, .webp, .avif, .gif, .tiff, .exr, .nii, .nii.gz, .npy, .npz or
        .safetensors. A mask becomes a picture's alpha or the entry `mask`; .jpg, .nii and .npy hold
        the image alone. Only .npz and .safetensors also hold a chain's other targets.

        Args:
            path: The file to write, which appears whole or not at all. A symbolic link is
                followed, and an older file's permissions are kept.
            range: The values that become black and white in a picture, as for `pil`.
        """
        path = Path(path)
        format = files.format_of(path)
        if format not in PICTURE_FORMATS and range is not None:
            detail = f"`range` scales values into a picture, not into {format}. Leave it out."
            raise InvalidInputError(detail, code="invalid_option")

        if format == self._format and range is None:
            content = self.content
        elif format in PICTURE_FORMATS:
            mask = None if self._format in PICTURE_FORMATS else self.mask  # Alpha has it already.
            content = self._pixels().for_format(format, mask, range).encode(format, self._options)
        else:
            content = files.encode_tensor(format, self._entries())
        write_whole(path, files.as_named(path, format, content))

    def _entries(self) -> dict[str, NDArray[Any]]:
        entries = {self._entry: self.numpy(), "mask": self.mask, "matrix": self.matrix}
        return {name: array for name, array in entries.items() if array is not None}

    def _as_input(self) -> tuple[bytes | NDArray[Any], Traits]:
        """Give the result to another call: as an array, or as a file if it has tags to keep."""
        if self._format in PICTURE_FORMATS:
            return self._file, Traits.of_file(self._file)._replace(orientation=self._orientation)
        array, picture = self.numpy(), self._picture()
        traits = Traits(
            white=picture.white,
            bfloat16=self._options.precision == "bf16",
            orientation=self._orientation,
            png_colour=picture.png_colour,
        )
        # `out_layout` asks for a bare array, but labels must never be blended.
        is_bare = self._options.out_layout and not (picture.scan and picture.scan.holds_labels)
        if not is_bare and (file := as_input_file(array, replace(picture, orientation=UPRIGHT))):
            return file, traits._replace(is_nifti=bool(picture.scan))
        layout = cast(Layout | None, fitting_layout(picture.layout, array.ndim))
        return array, traits._replace(shape=array.shape, layout=layout)

    def _oriented(self, file: bytes) -> bytes:
        """Add the orientation of a PIL image, which the server never saw, to the reply's file."""
        writer = WRITERS.get(self._format)
        if self._orientation == UPRIGHT or not (writer and writer.is_for_viewing):
            return file
        if writer.orient:
            return writer.orient(file, self._picture())
        return (
            self._pixels().for_format(self._format, None, None).encode(self._format, self._options)
        )

    def _repr_png_(self) -> bytes | None:
        """Give a preview for a notebook, or None if the result is no single picture."""
        if self._format == "png":
            return self.content
        try:
            return png.encode(*self._pixels().for_a_glance())
        except InvalidInputError:
            return None

    def _draft(self) -> Draft | None:
        return Draft.read(self._file) if self._format == "png" else None

    def _pixels(self) -> PictureArray:
        return PictureArray.of(self.numpy(), self._picture())

    def _picture(self) -> Picture:
        """Describe the result, adding what the SDK knows of its source and the server does not."""
        picture, source = replace(self._as_told(), orientation=self._orientation), self._source
        if self._format == "avif":  # Its writer may have chosen 8 bits.
            return replace(picture, white=None)
        if self._format == "exr" and picture.white:
            return exr.as_written(picture)
        if self._format in PICTURE_FORMATS or self._options.normalises:
            return picture
        colour = picture.png_colour or source.png_colour
        return replace(picture, white=picture.white or source.white, png_colour=colour)

    def _as_told(self) -> Picture:
        """Describe the result by the server's note, or else by its file, or else by the call."""
        if self._note and self._format in ("gif", "webp"):
            return files.as_its_writer_left_it(
                files.open_picture(self._format, self._file), self._note
            )
        if self._note:
            return self._note
        if self._format in _PIL_FORMATS:
            return files.describe_picture(files.open_picture(self._format, self._file), Picture())
        options, source = self._options, self._source
        if self._format in PICTURE_FORMATS or source.picture_bits:
            layout = "DHWC" if "D" in (options.layout or "") else "HWC"
        else:
            layout = options.layout or guess_layout(source.shape or self.numpy().shape)
            layout += "C" * ("C" not in layout and len(options.channels or ()) > 1)
        white = None if options.normalises else 2**source.picture_bits - 1 or source.white
        return Picture(
            alpha=bool(source.picture_bits), white=white, layout=options.out_layout or layout
        )


class FlowResult(Result):
    """A flow. Its unknown vectors are NaN, and false in its `mask`.

    The result of NIfTI fields is in millimetres, and its array is as SimpleITK's.
    """

    def __init__(
        self, content: bytes, reply: Reply, options: FlowResultOptions, source: Traits
    ) -> None:
        super().__init__(content, reply, Options(format="npy", precision=options.precision), source)
        assert options.format, "clients always name one"
        self._format, self._reading = options.format, options

    def numpy(self) -> NDArray[Any]:
        if self._format == "kitti":
            levels = files.read_image("png", self._file)
            return flow_files.from_levels(
                levels,
                np.empty(levels[..., :2].shape if levels.ndim == 3 else levels.shape, np.float32),
            )
        if self._format in flow_files.FORMATS:
            vectors = flow_files.read(self._format, self._file)
            return vectors[..., 0] if vectors.shape[2] == 1 else vectors
        vectors = files.read_image(self._format, self._file, "flow")
        if self._format == "nifti" and vectors.shape[-1] == vectors.ndim:
            return vectors[np.newaxis]  # A volume of one slice.
        return vectors

    @property
    def mask(self) -> NDArray[np.bool_]:
        return np.asarray(~np.isnan(self._vectors()[..., 0]))

    def save(
        self, path: str | os.PathLike[str], *, range: tuple[float, float] | None = None
    ) -> None:
        path = Path(path)
        format = files.format_of(path, is_flow=True)
        if range is not None:
            raise InvalidInputError("`range` is for pictures. Leave it out.", code="invalid_option")
        flow_files.check_units(format, is_in_millimetres=self._source.is_nifti)
        if format == self._format:
            content = files.as_named(path, format, self.content)
        elif format == "nifti":
            raise self._without_a_grid()
        elif format in flow_files.FORMATS:
            vectors = self._vectors()
            vectors = vectors[0] if vectors.ndim == 4 and len(vectors) == 1 else vectors
            is_volume = vectors.shape[-1] == 3
            flow_files.check_fits(format, (1,) * (vectors.ndim == 3 + is_volume) + vectors.shape)
            content = b"".join(flow_files.write(format, vectors))
        else:
            content = files.encode_tensor(format, {"flow": self.numpy()})
        write_whole(path, content)

    def _as_input(self) -> tuple[bytes, Traits]:
        if self._source.is_nifti and self._format != "nifti":
            raise self._without_a_grid()  # Its millimetres would be taken for pixels.
        return self._file, Traits(is_nifti=self._source.is_nifti)

    def _without_a_grid(self) -> InvalidInputError:
        detail = f"The field came as {self._format}, without its grid. Leave `format` out."
        return InvalidInputError(detail, code="unwritable_result")

    def _repr_png_(self) -> None:
        return None

    def _pixels(self) -> PictureArray:
        detail = "The result is a flow, and no picture. Use `.numpy()`, or draw it with flow-view."
        raise InvalidInputError(detail, code="unwritable_result")

    def _vectors(self) -> NDArray[Any]:
        """Give the flow with its components on the last axis, in the order x, y[, z]."""
        array, how = self.numpy(), self._reading
        if array.ndim == 2:
            return array[..., np.newaxis]
        if self._format in flow_files.FORMATS or self._source.is_nifti:
            return array
        if how.vector_axis == "first" or (how.vector_axis is None and array.shape[-1] > 3):
            is_volume = array.ndim > 3 and array.shape[-4] == 3 and array.shape[-3] > 2
            array = np.moveaxis(array, -4 if is_volume or array.ndim == 5 else -3, -1)
        return array[..., ::-1] if how.vector_order == "yx" else array
