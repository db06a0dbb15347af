"""What a request will need outside shared memory, estimated from its headers.

The figures are upper bounds on what the codecs and kernels were measured to take, and
tests/service/test_footprint.py holds them to that.
"""

import math
from collections.abc import Collection, Sequence

from gridwarp_service.ops._validation import Item, Source

# The reference backend holds indices, weights and values for whole images at once.
_REFERENCE_COPIES, _REFERENCE_GRADIENT_COPIES = 16, 40
_SCATTER_COPIES = 5
_ENCODER_COPIES = 4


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
    encode = sum(_encoding(item) + reply_copies * item.result_bytes for item in items)
    return max(decode, compute, encode)


def _computing(item: Item, backend: str) -> int:
    image, output, cost = item.image, item.result.output, item.plan.cost
    pixels = math.prod(image.size) + math.prod(item.plan.size) + cost.extra_pixels
    sums = output.shape[0] * pixels * (image.channels + 1) * item.sum_itemsize
    if backend != "cpu":
        copies = _REFERENCE_GRADIENT_COPIES if item.grad else _REFERENCE_COPIES
    else:
        copies = _SCATTER_COPIES if item.grad or cost.scatters else cost.sum_arrays
    if copies:
        return cost.table_bytes + copies * sums
    # A plain warp copies only an input whose layout or dtype its loops cannot read.
    return sum(source.input.nbytes for source in item.sources) + output.nbytes


def _encoding(item: Item) -> int:
    output = item.result.output
    if item.is_written_in_place:
        return 0
    copies = _ENCODER_COPIES * (2 if output.is_widened else 1)
    return copies * item.result_bytes + output.encoding_bytes
