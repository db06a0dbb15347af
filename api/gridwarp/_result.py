"""What an op returns."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gridwarp import _files, _pictures
from gridwarp._inputs import Upload
from gridwarp.contract.calls import Reply
from gridwarp.contract.errors import InvalidInputError
from gridwarp.contract.formats import FILE_TYPES, Format
from gridwarp.contract.options import Options

if TYPE_CHECKING:
    import PIL.Image
    import torch

_PIL_FORMATS = ("png", "jpeg", "webp")
_PICTURE_FORMATS = (*_PIL_FORMATS, "tiff")


class _Answer:
    def __init__(self, content: bytes, headers: Reply | Mapping[str, str]) -> None:
        if not isinstance(reply := headers, Reply):  # As the released constructors take them.
            from gridwarp._transports.http import read_headers

            reply = read_headers(reply)
        self.content = content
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


class Result(_Answer):
    """One image from the server, to be taken in whichever form suits. Clients create these.

    Attributes:
        content: The reply's file, as the server wrote it.
        timing: Milliseconds that the server spent on `decode`, `queue`, `compute` and `encode`.
        backend: The kernels that ran: `triton`, `cpu` or `reference`.
        batch_size: How many jobs shared the launch that ran this one.
        request_id: The server's name for the request.
        warnings: A `RequestWarning` for each option that probably did not do what was meant.
    """

    def __init__(
        self, content: bytes, headers: Reply | Mapping[str, str], options: Options, source: Upload
    ) -> None:
        super().__init__(content, headers)
        assert options.format, "clients always name one"
        self._options, self._format = options, options.format
        self._source_dtype = source.picture_dtype
        self._source_shape = source.shape

    def __repr__(self) -> str:
        return f"<gridwarp.Result: {self._format}, {len(self.content):,} bytes>"

    def numpy(self) -> NDArray[Any]:
        """A new array in the image's layout: H×W or H×W×C for a picture. bf16 comes as float32."""
        return _files.read_image(self._format, self.content)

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
        if range is None and (picture := self._picture()):
            return picture.copy()
        pixels = self._integers(self._pixels(), range)
        if pixels.dtype == np.uint16 and pixels.shape[2] > 1:
            raise _range_required("colour of 16 bits", "a PIL image")
        return _pictures.to_pil(pixels)

    @property
    def mask(self) -> NDArray[np.bool_] | None:
        """Which pixels came from inside the image, [N×][D×]H×W; None without `mask=True`."""
        if not self._options.mask:
            return None
        if self._format in _PICTURE_FORMATS:
            return self._pixels(volume=True)[..., -1].astype(np.bool_)
        return _files.read_entries(self.content)["mask"]

    def save(
        self, path: str | os.PathLike[str], *, range: tuple[float, float] | None = None
    ) -> None:
        """Write the result in the format that the name asks for.

        That is .png, .jpg, .webp, .tiff, .npy, .npz or .safetensors. A mask becomes a picture's
        alpha or the entry `mask`; .jpg and .npy hold the image alone.

        Args:
            path: The file to write, which appears whole or not at all.
            range: The values that become black and white in a picture, as for `pil`.
        """
        path = Path(path)
        format = _files.format_of(path)
        if format not in _PICTURE_FORMATS and range is not None:
            detail = f"`range` scales values into a picture, not into {format}. Leave it out."
            raise InvalidInputError(detail, code="invalid_option")

        if format == self._format and range is None:
            content = self.content
        elif format in _PICTURE_FORMATS:
            content = self._as_picture(format, range)
        else:
            mask = {} if self.mask is None else {"mask": self.mask}
            content = _files.encode_tensor(format, {"image": self.numpy(), **mask})
        _files.write_whole(path, content)

    def _repr_png_(self) -> bytes | None:
        """What a notebook shows: a volume's middle slice, and floats from least to greatest."""
        if self._format == "png":
            return self.content
        try:
            pixels = self._pixels(volume=True)
        except InvalidInputError:
            return None
        if pixels.ndim == 4:
            pixels = pixels[len(pixels) // 2]
        has_white = self._source_dtype or pixels.dtype in (np.uint8, np.bool_)
        pixels = self._integers(pixels, None if has_white else _pictures.extent(pixels))
        return _files.encode_picture("png", pixels)

    def _as_picture(self, format: Format, range: tuple[float, float] | None) -> bytes:
        pixels = self._pixels(volume=format == "tiff")
        if format != "tiff" or range is not None or pixels.dtype == np.bool_:
            pixels = self._integers(pixels, range)
        if format in ("jpeg", "webp") and pixels.dtype == np.uint16:
            raise _range_required("16 bits deep", f"a {FILE_TYPES[format].suffix} file")
        if format != "jpeg" and (mask := self.mask) is not None:
            is_scaled = self._source_dtype is not None and pixels.dtype.kind == "f"
            white = _pictures.white(self._source_dtype if is_scaled else pixels.dtype)
            pixels = _pictures.mask_into_alpha(pixels, mask, white)
        profile = picture.info.get("icc_profile") if (picture := self._picture()) else None
        if format == "tiff":
            return _files.encode_tiff(pixels, profile)
        quality = self._options.quality if "quality" in self._options.model_fields_set else None
        return _files.encode_picture(format, pixels, quality, profile)

    def _picture(self) -> "PIL.Image.Image | None":
        is_picture = self._format in _PIL_FORMATS
        return _files.open_picture(self._format, self.content) if is_picture else None

    def _pixels(self, *, volume: bool = False) -> NDArray[Any]:
        """The result as H×W×C, or where a volume will do as [D×]H×W×C."""
        if (picture := self._picture()) and picture.mode == "P":
            return np.array(picture.convert("RGBA" if picture.has_transparency_data else "RGB"))
        array = self.numpy()
        return _pictures.channels_last(array, self._layout(array.shape), volume=volume)

    def _integers(self, pixels: NDArray[Any], range: tuple[float, float] | None) -> NDArray[Any]:
        """`pixels` as uint8 or uint16."""
        if range is not None:
            return _pictures.quantise(pixels, *range, np.uint8)
        if pixels.dtype in (np.uint8, np.uint16):
            return pixels
        if pixels.dtype == np.bool_:
            return _pictures.quantise(pixels, 0, 1, np.uint8)
        if self._source_dtype is not None:
            # Values keep their scale, so floats that came from a picture have a known white.
            white = _pictures.white(self._source_dtype)
            return _pictures.quantise(pixels, 0, white, self._source_dtype)
        raise _range_required(pixels.dtype.name, "a picture")

    def _layout(self, shape: tuple[int, ...]) -> str | None:
        if self._format in _PICTURE_FORMATS or self._source_dtype is not None:
            axes = "DHW" if "D" in (self._options.layout or "") else "HW"
            return axes if len(shape) == len(axes) else f"{axes}C"
        return self._options.layout or _pictures.guess_layout(self._source_shape or shape)


def _range_required(what: str, target: str) -> InvalidInputError:
    return InvalidInputError(
        f"The result is {what}, which {target} cannot hold. "
        "Give `range=(lo, hi)`, the values that become black and white.",
        code="range_required",
    )
