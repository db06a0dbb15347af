"""What a request will need outside shared memory, estimated from its headers.

The figures are upper bounds on what the codecs and kernels were measured to take, and
tests/service/test_footprint.py holds them to that.
"""

import math
from collections.abc import Collection, Sequence

from gridwarp_service.ops._items import Item, Source, are_stacked

# The reference backend holds indices, weights and values for whole images at once.
_REFERENCE_COPIES, _REFERENCE_GRADIENT_COPIES = 16, 40
_SCATTER_COPIES = 5
_ENCODER_COPIES = 4
# An antialiased pixel's gradient is first five vectors, perhaps in fp64.
_FOOTPRINT_GRADIENT_BYTES = 80


def scratch_bytes(
    items: Sequence[Item],
    to_decode: Collection[Source],
    host_backend: str | None,
    reply_copies: int,
) -> int:
    """The most that a request takes at any one of its stages.

    `host_backend` is that of a worker which computes in the host's memory, if there is one.
    """
    decode = max((each.input.decoding_bytes(len(each.data)) for each in to_decode), default=0)
    compute = sum(_computing(item, host_backend) for item in items) if host_backend else 0
    is_stacked = are_stacked(items)
    encode = sum(_encoding(item, is_stacked) + reply_copies * item.result_bytes for item in items)
    return max(decode, compute, encode)


def _computing(item: Item, backend: str) -> int:
    image, output, cost = item.image, item.result.output, item.plan.cost
    batch, is_summed = output.shape[0], bool(item.grad or cost.scatters)
    # An image that serves N results is read where it lies, unless each of them adds to it.
    images = batch if is_summed or backend != "cpu" else image.batch
    results = batch * math.prod(item.plan.size)
    pixels = images * (math.prod(image.size) + cost.extra_pixels) + results
    each = (max(image.channels, output.shape[1]) + 1) * item.sum_itemsize
    around_kernel = cost.sum_arrays if cost.passes else 0
    copies: float
    if backend != "cpu":
        copies = (_REFERENCE_GRADIENT_COPIES if item.grad else _REFERENCE_COPIES) + around_kernel
    else:
        copies = _SCATTER_COPIES + around_kernel if is_summed else cost.sum_arrays
    around = cost.result_arrays * results * each + cost.pixel_bytes * batch * math.prod(image.size)
    if item.grad and any(cost.footprint_taps):
        around += _FOOTPRINT_GRADIENT_BYTES * results
    if copies:
        return around + cost.table_bytes + math.ceil(copies * pixels * each)
    # A plain warp copies only an input whose layout or dtype its loops cannot read.
    return around + sum(source.input.nbytes for source in item.sources) + output.nbytes


def _encoding(item: Item, is_stacked: bool) -> int:
    output = item.result.output
    if item.is_written_in_place:
        return item.result_bytes if is_stacked else 0
    copies = _ENCODER_COPIES * (2 if output.is_widened else 1) + is_stacked
    return copies * item.result_bytes + output.encoding_bytes
