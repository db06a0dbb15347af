"""What an op returns."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import NDArray

from gridwarp import _files
from gridwarp._conversion import Pixels, fitting_layout, guess_layout
from gridwarp._inputs import Reusable, Upload, to_upload
from gridwarp._saving import write_whole
from gridwarp.contract.calls import Reply
from gridwarp.contract.errors import InvalidInputError, RequestWarning
from gridwarp.contract.formats import PICTURE_FORMATS, AnyFormat
from gridwarp.contract.options import Layout, Options
from gridwarp.contract.pictures import Picture, notes, png, white_of
from gridwarp.contract.pictures.png_stream import Draft

if TYPE_CHECKING:
    import PIL.Image
    import torch

_PIL_FORMATS = ("png", "jpeg", "webp")


class _Answer:
    def __init__(self, content: bytes, headers: Reply | Mapping[str, str]) -> None:
        if not isinstance(reply := headers, Reply):  # As the released constructors take them.
            from gridwarp._transports.http import read_headers

            reply = read_headers(reply)
        self._file = content
        self.timing = {stage: round(duration, 2) for stage, duration in reply.timing.items()}
        self.backend = reply.backend
        self.batch_size = reply.batch_size
        self.request_id = reply.request_id
        self.warnings = list(reply.warnings)


class Gradients(_Answer, Mapping[str, NDArray[Any]]):
    """What `backward` gives: an array for each of the op's inputs, shaped as that input was.

    The keys are `image` and, as the op has them, `flow`, `map`, `grid`, `matrix` and `weight`.
    The attributes are those of `Result`.
    """

    def __init__(self, content: bytes, headers: Reply | Mapping[str, str]) -> None:
        super().__init__(content, headers)
        self.content = content
        entries = _files.read_entries(content)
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


class Result(_Answer, Reusable):
    """One image from the server, to be taken in whichever form suits. Clients create these.

    Attributes:
        timing: Milliseconds that the server spent on `decode`, `queue`, `compute` and `encode`.
        backend: The kernels that ran: `triton`, `cpu` or `reference`.
        batch_size: How many jobs shared the launch that ran this one.
        request_id: The server's name for the request.
        warnings: A `RequestWarning` for each option that probably did not do what was meant.
    """

    def __init__(
        self, content: bytes, headers: Reply | Mapping[str, str], options: Options, source: Upload
    ) -> None:
        content, self._note = notes.split(content)
        super().__init__(content, headers)
        assert options.format, "clients always name one"
        self._options, self._source = options, source
        self._format: AnyFormat = options.format
        self._content: bytes | None = None
        if source.lost_orientation and options.exif_orientation:
            self.warnings.append(_orientation_ignored(source.lost_orientation))

    @property
    def content(self) -> bytes:
        """The result as a file. A PNG that came uncompressed is compressed at the first reading."""
        if self._content is None:
            self._content = draft.finish() if (draft := self._draft()) else self._file
        return self._content

    @content.setter
    def content(self, file: bytes) -> None:
        self._content = self._file = file

    def __repr__(self) -> str:
        return f"<gridwarp.Result: {self._format}, {len(self.content):,} bytes>"

    def numpy(self) -> NDArray[Any]:
        """A new array in the image's layout: H×W or H×W×C for a picture. bf16 comes as float32."""
        if draft := self._draft():
            return np.array(draft.pixels[..., 0] if draft.pixels.shape[2] == 1 else draft.pixels)
        return _files.read_image(self._format, self._file)

    def torch(self) -> "torch.Tensor":
        """A new CPU tensor, shaped as `numpy` is. A bf16 result comes as bf16."""
        try:
            import torch
        except ModuleNotFoundError:
            message = "`.torch()` needs PyTorch: pip install 'gridwarp[kernels]'"
            raise ModuleNotFoundError(message, name="torch") from None

        tensor = torch.from_numpy(self.numpy())
        is_bfloat16 = self._options.precision == "bf16" and tensor.is_floating_point()
        return tensor.bfloat16() if is_bfloat16 else tensor

    def pil(self, *, range: tuple[float, float] | None = None) -> "PIL.Image.Image":
        """The result as a PIL image.

        Args:
            range: The values that become black and white, for a result that PIL cannot hold as it
                is: floats or wide integers that came from an array, or colour of 16 bits.
        """
        format, file = self._format, self._file
        if range is not None or format not in _PIL_FORMATS:
            format, file = "png", png.draft(*self._pixels().for_format("png", None, range))
        if format == "png" and _files.is_deep_colour(file):
            raise InvalidInputError(
                "The result is colour of 16 bits, which a PIL image cannot hold. "
                "Give `range=(lo, hi)`, the values that become black and white.",
                code="range_required",
            )
        return _files.open_picture(format, file).copy()

    @property
    def mask(self) -> NDArray[np.bool_] | None:
        """Which pixels came from inside the image, [N×][D×]H×W; None without `mask=True`."""
        if not self._options.mask:
            return None
        if self._format in PICTURE_FORMATS:
            return self._pixels().values[..., -1].astype(np.bool_)
        return _files.read_entries(self._file)["mask"]

    @property
    def matrix(self) -> NDArray[np.float64] | None:
        """N×3×3, from the image's pixel centres to each result's; None without `return_matrix`."""
        if not getattr(self._options, "return_matrix", False):
            return None
        return _files.read_entries(self._file)["matrix"]

    def save(
        self, path: str | os.PathLike[str], *, range: tuple[float, float] | None = None
    ) -> None:
        """Write the result in the format that the name asks for.

        That is .png, .jpg, .webp, .tiff, .nii, .nii.gz, .npy, .npz or .safetensors. A mask becomes
        a picture's alpha or the entry `mask`; .jpg, .nii and .npy hold the image alone.

        Args:
            path: The file to write, which appears whole or not at all. A symbolic link is
                followed, and an older file's permissions are kept.
            range: The values that become black and white in a picture, as for `pil`.
        """
        path = Path(path)
        format = _files.format_of(path)
        if format not in PICTURE_FORMATS and range is not None:
            detail = f"`range` scales values into a picture, not into {format}. Leave it out."
            raise InvalidInputError(detail, code="invalid_option")

        if format == self._format and range is None:
            content = self.content
        elif format in PICTURE_FORMATS:
            mask = None if self._format in PICTURE_FORMATS else self.mask  # Alpha has it already.
            content = self._pixels().for_format(format, mask, range).encode(format, self._options)
        else:
            content = _files.encode_tensor(format, self._entries())
        write_whole(path, _files.as_named(path, format, content))

    def _entries(self) -> dict[str, NDArray[Any]]:
        entries = {"image": self.numpy(), "mask": self.mask, "matrix": self.matrix}
        return {name: array for name, array in entries.items() if array is not None}

    def _as_upload(self) -> Upload:
        if self._format in PICTURE_FORMATS:
            return to_upload(self._file, "image")
        array = self.numpy()
        picture = self._picture()
        has_alpha = picture.alpha and white_of(array.dtype)
        has_more = picture.scan or picture.palette or picture.nodata is not None or has_alpha
        if has_more and not self._options.out_layout:  # An array could not say it.
            format = "nifti" if picture.scan else "tiff"
            return Upload(self._pixels().for_format(format, None, None).encode(format, Options()))
        return replace(
            to_upload(array, "image", copy=False),
            white=picture.white,
            bfloat16=self._options.precision == "bf16",
            layout=cast(Layout | None, fitting_layout(picture.layout, array.ndim)),
        )

    def _repr_png_(self) -> bytes | None:
        """What a notebook shows."""
        if self._format == "png":
            return self.content
        try:
            return png.encode(*self._pixels().for_a_glance())
        except InvalidInputError:
            return None

    def _draft(self) -> Draft | None:
        return Draft.read(self._file) if self._format == "png" else None

    def _pixels(self) -> Pixels:
        return Pixels.of(self.numpy(), self._picture())

    def _picture(self) -> Picture:
        """The server's note, the file's own account, or what can be told from the call."""
        if self._note:
            return self._note
        if self._format in _PIL_FORMATS:
            return _files.describe_picture(self._format, self._file)
        options, source = self._options, self._source
        depth = white_of(np.dtype(source.picture_dtype)) if source.picture_dtype else None
        if self._format in PICTURE_FORMATS or depth:
            layout = "DHWC" if "D" in (options.layout or "") else "HWC"
        else:
            layout = options.layout or guess_layout(source.shape or self.numpy().shape)
            layout += "C" * ("C" not in layout and len(options.channels or ()) > 1)
        white = None if options.normalises else depth or source.white
        return Picture(alpha=bool(depth), white=white, layout=options.out_layout or layout)


def _orientation_ignored(orientation: int) -> RequestWarning:
    return RequestWarning(
        "orientation_ignored",
        f"`image` is a PIL image with the EXIF orientation {orientation}, and was taken as its "
        "pixels lie. To turn it, pass the file's path or `ImageOps.exif_transpose(image)`.",
    )
