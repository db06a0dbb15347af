"""What an op returns."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gridwarp import _files, _pictures
from gridwarp._errors import InvalidInputError
from gridwarp._schemas import Options
from gridwarp._uploads import Upload

if TYPE_CHECKING:
    import PIL.Image
    import torch

_PICTURE_FORMATS = ("png", "jpeg")
_SERVER_TIMING = re.compile(r"([\w-]+)\s*;[^,]*?\bdur=([^,;\s]+)")


class Result:
    """One image from the server, to be taken in whichever form suits. Clients create these.

    Attributes:
        content: The reply's file, as the server wrote it.
        timing: Milliseconds that the server spent on `decode`, `queue`, `compute` and `encode`.
        backend: The kernels that ran: `triton`, `cpu` or `reference`.
        batch_size: How many jobs shared the launch that ran this one.
        request_id: The server's name for the request.
    """

    def __init__(
        self, content: bytes, headers: Mapping[str, str], options: Options, source: Upload
    ) -> None:
        headers = {name.lower(): value for name, value in headers.items()}
        stages = _SERVER_TIMING.findall(headers.get("server-timing", ""))
        self.content = content
        self.timing = {stage: float(duration) for stage, duration in stages}
        self.backend = headers.get("x-backend", "")
        self.batch_size = int(headers.get("x-batch-size", 1))
        self.request_id = headers.get("x-request-id", "")
        self._options = options
        self._is_picture = options.format in _PICTURE_FORMATS
        self._source_dtype = source.picture_dtype
        self._source_shape = source.shape

    def __repr__(self) -> str:
        return f"<gridwarp.Result: {self._options.format}, {len(self.content):,} bytes>"

    def numpy(self) -> NDArray[Any]:
        """A new array in the image's layout: H×W or H×W×C for a picture. bf16 comes as float32."""
        read = _files.read_picture if self._is_picture else _files.read_tensor
        return read(self.content)

    def torch(self) -> "torch.Tensor":
        """A new CPU tensor, shaped as `numpy` is. A bf16 result comes as bf16."""
        try:
            import torch
        except ModuleNotFoundError:
            message = "`.torch()` needs PyTorch: pip install 'gridwarp[kernels]'"
            raise ModuleNotFoundError(message, name="torch") from None

        tensor = torch.from_numpy(self.numpy())
        is_bfloat16 = self._options.precision == "bf16" and not self._is_picture
        return tensor.bfloat16() if is_bfloat16 else tensor

    def pil(self, *, range: tuple[float, float] | None = None) -> "PIL.Image.Image":
        """The result as a PIL image.

        Args:
            range: The values that become black and white, for a result that PIL cannot hold as it
                is: floats or wide integers that came from an array, or colour of 16 bits.
        """
        pixels = self._pixels(range)
        if pixels.dtype == np.uint16 and pixels.shape[2] > 1:
            raise _range_required("colour of 16 bits", "a PIL image")
        return _pictures.to_pil(pixels)

    @property
    def mask(self) -> NDArray[np.bool_] | None:
        """Which pixels came from inside the image, [N×]H×W; None unless called with `mask=True`."""
        if not self._options.mask:
            return None
        if self._is_picture:
            return self.numpy()[..., -1].astype(np.bool_)
        return _files.read_tensor(self.content, "mask")

    def save(
        self, path: str | os.PathLike[str], *, range: tuple[float, float] | None = None
    ) -> None:
        """Write the result in the format that the name asks for: .png, .jpg, .npy or .npz.

        A mask becomes a PNG's alpha or an npz's `mask` entry; the other two hold the image alone.

        Args:
            path: The file to write, which appears whole or not at all.
            range: The values that become black and white in a picture, as for `pil`.
        """
        path = Path(path)
        format = _files.format_of(path)
        if format not in _PICTURE_FORMATS and range is not None:
            detail = f"`range` scales values into a picture, not into {format}. Leave it out."
            raise InvalidInputError(detail, code="invalid_option")

        if format == self._options.format and range is None:
            content = self.content
        elif format in _PICTURE_FORMATS:
            pixels = self._pixels(range)
            if format == "jpeg" and pixels.dtype == np.uint16:
                raise _range_required("16 bits deep", "a JPEG")
            if format == "png" and (mask := self.mask) is not None:
                pixels = _pictures.mask_into_alpha(pixels, mask)
            content = _files.encode_picture(format, pixels, self._options.quality)
        else:
            content = _files.encode_tensor(format, self.numpy(), self.mask)
        _files.write_whole(path, content)

    def _pixels(self, range: tuple[float, float] | None) -> NDArray[Any]:
        """The result as H×W×C of uint8 or uint16."""
        array = self.numpy()
        array = _pictures.channels_last(array, self._layout(array.shape))
        if range is not None:
            return _pictures.quantise(array, *range, np.uint8)
        if array.dtype in (np.uint8, np.uint16):
            return array
        if array.dtype == np.bool_:
            return _pictures.quantise(array, 0, 1, np.uint8)
        if self._source_dtype is not None:
            # Values keep their scale, so floats that came from a picture have a known white.
            white = np.iinfo(self._source_dtype).max
            return _pictures.quantise(array, 0, white, self._source_dtype)
        raise _range_required(array.dtype.name, "a picture")

    def _layout(self, shape: tuple[int, ...]) -> str | None:
        if self._is_picture or self._source_dtype is not None:
            return "HW" if len(shape) == 2 else "HWC"
        return self._options.layout or _pictures.guess_layout(self._source_shape or shape)


def _range_required(what: str, target: str) -> InvalidInputError:
    return InvalidInputError(
        f"The result is {what}, which {target} cannot hold. "
        "Give `range=(lo, hi)`, the values that become black and white.",
        code="range_required",
    )
