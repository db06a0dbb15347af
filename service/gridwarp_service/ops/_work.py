"""How much work a request is, estimated from its headers.

The unit is a tap: one value read, weighted and added. One core does about two billion a second,
and the other steps count as the taps that they take as long as. The figures are from timings of
unkind inputs, so that an ordinary request takes several times less.
"""

import math
from collections.abc import Sequence

from gridwarp import TooLargeError
from gridwarp_service.ops._items import Item
from gridwarp_service.settings import Settings

# For each pixel of the result: its position, and a cache miss if the field is noisy.
_POSITION = 12
# For each of its rows, which shows where they are a few pixels long.
_ROW = 200
# For each value of the image and the result. Splats and gradients pass over theirs many times.
_VALUE, _SUMMED_VALUE = 1, 30
_SUMMED_TAP = 4
# For each value that a plain torch op reads or writes.
_PASS = 3
# A footprint's taps each need a weight of their own. Their gradients cost some times more.
_FOOTPRINT_WEIGHT, _FOOTPRINT_GRADIENT = 4, 6


def most_work(items: Sequence[Item]) -> float:
    """What the kernels do at worst, whatever the fields hold."""
    return sum(_work(item, item.plan.cost.footprint_taps[1]) for item in items)


def recipe_work(items: Sequence[Item]) -> float:
    """What a front does to make the maps that are not cached. Images may share one."""
    recipes = (source.recipe for item in items for source in item.sources if source.recipe)
    return sum({recipe.id: recipe.work for recipe in recipes}.values())


def check_work(items: Sequence[Item], limits: Settings) -> None:
    expected = sum(_work(item, item.plan.cost.footprint_taps[0]) for item in items)
    expected += recipe_work(items)
    if expected > limits.max_work:
        raise TooLargeError(
            f"The request is about {expected:.2g} taps of work, and `max_work` is "
            f"{limits.max_work:.2g}. Work on something smaller, or with a smaller filter."
        )


def _work(item: Item, footprint_taps: float) -> float:
    cost, channels, pixels = item.plan.cost, item.image.channels, math.prod(item.plan.size)
    sums, batch = item.grad or cost.scatters, item.result.output.shape[0]
    # An image that serves N results is passed over once, unless each of them adds to it.
    share = 1 if sums or cost.pixel_bytes else item.image.batch / batch
    values = (share * math.prod(item.image.size) + pixels) * channels
    rows = pixels // item.plan.size[-1]
    work: float = _POSITION * pixels + _ROW * rows + (_SUMMED_VALUE if sums else _VALUE) * values
    work += _PASS * (cost.passes * values + cost.result_arrays * pixels * channels)
    work += cost.taps * channels * (_SUMMED_TAP if sums else 1)
    if item.grad and footprint_taps:
        footprint_taps = _FOOTPRINT_GRADIENT * (footprint_taps + cost.taps)
    work += footprint_taps * (channels + _FOOTPRINT_WEIGHT)
    return float(batch * work * item.sum_itemsize / 4)
