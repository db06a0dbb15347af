"""What a request will need outside shared memory, estimated from its headers.

The figures are upper bounds on what the codecs and kernels were measured to take, and
tests/service/test_footprint.py holds them to that.
"""

import math
from collections.abc import Collection, Sequence

from gridwarp._schemas import PaddedOptions, ResizeOptions, SplatOptions
from gridwarp_service._formats import Input
from gridwarp_service._plans import sum_dtype
from gridwarp_service._products import Gradients, Result
from gridwarp_service._request import Item, Source

# Pillow and its libraries keep several canvases of four bytes a pixel, whatever the channels.
_DECODER_BYTES_PER_PIXEL = {"webp": 20, "avif": 20, "gif": 12, "bmp": 12, "png": 4}
_ENCODER_BYTES_PER_PIXEL = {"webp": 40}
_HDF5_READER_BYTES = 64 * 2**20
_RESIZE_TABLE_BYTES_PER_PIXEL = 300
# The reference backend holds indices, weights and values for whole images at once.
_REFERENCE_COPIES, _REFERENCE_GRADIENT_COPIES = 16, 40
_SCATTER_COPIES = 5
_ENCODER_COPIES = 4


def decoding(data: memoryview, input: Input) -> int:
    """The heap that decoding a file takes."""
    pixels = input.batch * math.prod(input.size)
    per_pixel = _DECODER_BYTES_PER_PIXEL.get(input.format, 0)
    if input.format == "hdf5":
        return _HDF5_READER_BYTES + 2 * len(data) + 4 * input.nbytes
    return len(data) + 3 * input.nbytes + per_pixel * pixels


def drawing(data: memoryview, flow: Input) -> int:
    """The heap that drawing a flow takes: its values, its colours and their PNG."""
    return decoding(data, flow) + flow.nbytes + 12 * math.prod(flow.size)


def of_request(
    items: Sequence[Item],
    to_decode: Collection[Source],
    host_backend: str | None,
    reply_copies: int,
) -> int:
    """The most that a request takes at any one of its stages.

    `host_backend` is that of a worker which computes in the host's memory, if there is one.
    """
    decode = max((decoding(source.data, source.input) for source in to_decode), default=0)
    compute = sum(_computing(item, host_backend) for item in items) if host_backend else 0
    encode = sum(_encoding(item.product) + reply_copies * _nbytes(item.product) for item in items)
    return max(decode, compute, encode)


def _computing(item: Item, backend: str) -> int:
    image, output = item.sources[0].input, item.product.output
    options = output.options
    is_exact = isinstance(options, PaddedOptions) and options.deterministic
    itemsize = 8 if is_exact else sum_dtype(image.dtype, output.dtype).itemsize
    size = output.shape[2:]
    pixels, tables = math.prod(image.size) + math.prod(size), 0
    if isinstance(options, ResizeOptions):
        tables = _RESIZE_TABLE_BYTES_PER_PIXEL * (sum(size) + sum(image.size))
        # Between its passes an image has some axes at their old size and some at their new.
        pixels += max(math.prod((*image.size[:k], *size[k:])) for k in range(1, len(size)))
    sums = output.shape[0] * pixels * (image.channels + 1) * itemsize
    is_backward = isinstance(item.product, Gradients)
    if backend != "cpu":
        return tables + sums * (_REFERENCE_GRADIENT_COPIES if is_backward else _REFERENCE_COPIES)
    if is_backward or isinstance(options, SplatOptions):
        return tables + sums * _SCATTER_COPIES
    if isinstance(options, ResizeOptions) or getattr(options, "antialias", False):
        return tables + sums
    # A plain warp copies only an input whose layout or dtype its loops cannot read.
    return sum(source.input.nbytes for source in item.sources) + output.nbytes


def _encoding(product: Result | Gradients) -> int:
    output = product.output
    is_widened = output.dtype.name == "bfloat16" and output.format != "safetensors"
    is_plain = output.format in ("npy", "safetensors") and not output.is_premultiplied
    if isinstance(product, Result) and is_plain and not is_widened:
        return 0  # The values go out from where they lie.
    pixels = output.shape[0] * math.prod(output.shape[2:])
    copies = _ENCODER_COPIES * (2 if is_widened else 1)
    return copies * _nbytes(product) + _ENCODER_BYTES_PER_PIXEL.get(output.format, 0) * pixels


def _nbytes(product: Result | Gradients) -> int:
    return sum(array.nbytes for array in product.arrays.values())
