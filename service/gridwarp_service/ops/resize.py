"""`resize`: one side alone keeps the aspect, and two leave a volume's third as it is."""

import math

from gridwarp import TooLargeError
from gridwarp.contract.options import ResizeOptions
from gridwarp_service.formats import Input
from gridwarp_service.ops._checks import given_sides, spell_size
from gridwarp_service.ops._plan import Cost, Plan, kernel_options
from gridwarp_service.ops._rules import rules

# The weight tables take up to this much for each pixel of an axis, which is why sides are limited.
_TABLE_BYTES_PER_PIXEL = 300
_MAX_SIDE = 2**20


def plan(options: ResizeOptions, image: Input) -> Plan:
    sides = list(zip(given_sides(options, image), image.size, strict=True))
    ratios = [new / old for new, old in sides if new]
    scale = options.scale or (ratios[0] if len(ratios) == 1 else 1)
    size = tuple(new or rules.scaled_side(old, scale) for new, old in sides)
    if max(*size, *image.size) > _MAX_SIDE:
        raise TooLargeError(
            f"This resizes {spell_size(image.size)} to {spell_size(size)}, and a resize takes no "
            f"side over {_MAX_SIDE:,}. Work on something smaller."
        )
    cost = Cost(
        sum_arrays=1,
        # Between its passes an image has some axes at their old size and some at their new.
        extra_pixels=max(math.prod((*image.size[:k], *size[k:])) for k in range(1, len(size))),
        table_bytes=_TABLE_BYTES_PER_PIXEL * (sum(size) + sum(image.size)),
    )
    keywords = kernel_options(options, used=("width", "height", "depth", "scale"))
    return Plan("resize", keywords | {"size": size}, size, cost)
