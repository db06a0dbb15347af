"""JPEG on the worker's own device, for `codecs=device`: nvJPEG on a GPU, and else libjpeg."""

import contextlib
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from gridwarp_service.protocol import FILE_LENGTH, JpegInput
from gridwarp_service.worker.causes import is_out_of_memory


class CodecError(Exception):
    """The device cannot take a file, which the host's codec may yet do."""


def decode(files: Sequence[Tensor], device: torch.device) -> list[Tensor]:
    """1×3×H×W for each, from one launch. On a GPU, the current stream must have no work pending.

    That is since their memory comes from that stream, and may be written on another.
    """
    from torchcodec.decoders import decode_jpeg  # Only this setting needs it to load.

    with _blaming_the_codec():
        return [image[None] for image in decode_jpeg(list(files), device=device)]


def upright(image: Tensor, file: JpegInput) -> Tensor:
    turned = image.mT if file.swaps_sides else image
    axes = ["NCHW".index(axis) for axis in file.flipped_axes]
    return turned.flip(axes) if axes else turned


def encode(image: Tensor, quality: int, place: Tensor) -> None:
    """Write 1×3×H×W pixels to bytes on the host: the file's length, and then the file."""
    from torchcodec.encoders import JpegEncoder

    with _blaming_the_codec():
        file = JpegEncoder(image[0]).to_tensor(quality=quality)
    if (end := FILE_LENGTH.size + len(file)) > len(place):
        raise CodecError("The file is larger than its pixels.")
    FILE_LENGTH.pack_into(place.numpy().data, 0, len(file))
    place[FILE_LENGTH.size : end] = file


def check(device: torch.device) -> None:
    """Raises unless a picture survives both ways. This also sets nvJPEG up, which is slow."""
    image = torch.linspace(0, 255, 3 * 64 * 80, device=device).byte().view(1, 3, 64, 80)
    encode(image, 95, place := torch.zeros(image.numel(), dtype=torch.uint8))
    [decoded] = decode([place[FILE_LENGTH.size :]], device)
    if (error := (decoded.float() - image).abs().mean().item()) > 2:
        raise ArithmeticError(f"a picture came back {error:.3g} grey levels off")


@contextlib.contextmanager
def _blaming_the_codec() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise
        raise CodecError(str(error)) from None
