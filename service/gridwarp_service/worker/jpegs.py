"""Decodes and encodes JPEG in the worker, for `codecs=device`: nvJPEG on a GPU, else libjpeg."""

import contextlib
import io
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from gridwarp_service.protocol import FILE_LENGTH, JpegInput
from gridwarp_service.worker.causes import is_out_of_memory

# Decoders may round the inverse DCT differently, and the change to RGB magnifies that.
_MOST_LEVELS = 8


class CodecError(Exception):
    """The device's codec failed on a file. The front then tries again with its own codec."""


def decode(files: Sequence[Tensor], device: torch.device) -> list[Tensor]:
    """Decode the files in one launch, each to 1×3×H×W.

    On a GPU, the current stream must have no work pending: the results' memory is allocated on that
    stream, and may be written on another.
    """
    from torchcodec.decoders import decode_jpeg  # Only this setting needs it to load.

    with _as_codec_errors():
        return [image[None] for image in decode_jpeg(list(files), device=device)]


def upright(image: Tensor, file: JpegInput) -> Tensor:
    """Apply the file's orientation to its decoded pixels."""
    turned = image.mT if file.swaps_sides else image
    axes = ["NCHW".index(axis) for axis in file.flipped_axes]
    return turned.flip(axes) if axes else turned


def encode(image: Tensor, quality: int, place: Tensor) -> None:
    """Encode 1×3×H×W pixels into the host bytes `place`: the file's length, and then the file."""
    from torchcodec.encoders import JpegEncoder

    with _as_codec_errors():
        file = JpegEncoder(image[0]).to_tensor(quality=quality)
    if (end := FILE_LENGTH.size + len(file)) > len(place):
        raise CodecError("The file is larger than its pixels.")
    FILE_LENGTH.pack_into(place.numpy().data, 0, len(file))
    place[FILE_LENGTH.size : end] = file


def check(device: torch.device) -> None:
    """Raise unless the device's codec agrees with libjpeg. This also does nvJPEG's slow set-up."""
    ramp = torch.linspace(0, 255, 3 * 64 * 80, device=device).byte().view(1, 3, 64, 80)
    encode(ramp, 95, place := torch.zeros(ramp.numel(), dtype=torch.uint8))
    written = _with_libjpeg(place[FILE_LENGTH.size :].numpy().tobytes())
    if (error := (written - ramp.cpu()).abs().mean().item()) > 2:
        raise ArithmeticError(f"an encoded picture is {error:.3g} grey levels off")
    # nvJPEG reads a baseline file in hardware if it can, and a progressive one in software.
    for file in (_colour_edges(progressive=False), _colour_edges(progressive=True)):
        [decoded] = decode([torch.frombuffer(bytearray(file), dtype=torch.uint8)], device)
        if (error := (decoded.cpu() - _with_libjpeg(file)).abs().max().item()) > _MOST_LEVELS:
            raise ArithmeticError(f"a decoded picture is {error:.3g} grey levels from libjpeg's")


def _colour_edges(*, progressive: bool) -> bytes:
    """Make a JPEG of small, saturated squares. Like those that workers get, it is 4:4:4."""
    squares = 255 * np.random.default_rng(0).integers(0, 2, (13, 17, 3), np.uint8)
    picture = Image.fromarray(squares.repeat(5, axis=0).repeat(5, axis=1))
    picture.save(file := io.BytesIO(), "JPEG", quality=95, subsampling=0, progressive=progressive)
    return file.getvalue()


def _with_libjpeg(file: bytes) -> Tensor:
    """Decode a file on the host, to 3×H×W floats."""
    return torch.from_numpy(np.array(Image.open(io.BytesIO(file)), np.float32)).movedim(-1, 0)


@contextlib.contextmanager
def _as_codec_errors() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise
        raise CodecError(str(error)) from None
