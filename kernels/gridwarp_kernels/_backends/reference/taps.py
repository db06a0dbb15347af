"""The pixels that a filter reads along one axis, and their weights."""

from typing import NamedTuple

import torch
from torch import Tensor

from gridwarp_kernels._options import Mode, Padding
from gridwarp_kernels._sampling import CUBIC_A, LANCZOS_WINDOW
from gridwarp_kernels.rules import TAPS


class Tap(NamedTuple):
    at: Tensor
    """Always inside the image."""
    weight: Tensor
    outside: Tensor
    """Where the padding, and not the image, gives the value."""


def axis_taps(
    mode: Mode, padding: Padding, whole: Tensor, fraction: Tensor, size: int, ties_up: bool
) -> list[Tap]:
    if mode == "bilinear" and padding in ("border", "reflection", "symmetric"):
        # On an edge pixel these paddings have a kink, where torch takes the derivative as 0.
        index = fold(whole, padding, size)
        kink = (fraction == 0) & ((index == 0) | (index == size - 1))
        fraction = torch.where(kink, fraction.detach(), fraction)
    if mode == "nearest":
        # torch mirrors a position before it rounds, which under `symmetric` changes its parity.
        odd = (fold(whole, padding, size) if padding == "symmetric" else whole) % 2 == 1
        first = whole + ((fraction > 0.5) | ((fraction == 0.5) & (odd | ties_up)))
    else:
        first = whole + 1 - TAPS[mode] // 2
    return [tap(first + k, w, padding, size) for k, w in enumerate(_weights(mode, fraction))]


def tap(index: Tensor, weight: Tensor, padding: Padding, size: int) -> Tap:
    folded = fold(index, padding, size)
    return Tap(folded, weight, (folded != index) & (padding in ("zeros", "constant")))


def fold(index: Tensor, padding: Padding, size: int) -> Tensor:
    """Bring an index into [0, size)."""
    if padding == "wrap":
        return index % size
    if padding == "symmetric":
        index = index % (2 * size)
        return torch.minimum(index, 2 * size - 1 - index)
    if padding == "reflection" and size > 1:
        index = index % (2 * size - 2)
        return torch.minimum(index, 2 * size - 2 - index)
    return index.clamp(0, size - 1)


def _weights(mode: Mode, f: Tensor) -> list[Tensor]:
    """At f = 0 each filter gives exactly one 1 among zeros."""
    g = 1 - f
    if mode == "nearest":
        return [torch.ones_like(f)]
    if mode == "bilinear":
        return [g, f]
    if mode == "bicubic":
        a = CUBIC_A
        near = [((a + 2) * d - (a + 3)) * d * d + 1 for d in (f, g)]
        return [a * f * g * g, *near, a * f * f * g]
    # sinc(f - k) is ±sin(πf) / (π(f - k)). Normalising cancels the sine, so f·g can stand in
    # for it, and that removes the 0/0 at the two middle taps.
    lobes = [f * g / (f + 2), -f * g / (f + 1), g, f, -f * g / (g + 1), f * g / (g + 2)]
    weights = [lobe * window(f + 2 - k) for k, lobe in enumerate(lobes)]
    total = torch.stack(weights).sum(dim=0)
    return [weight / total for weight in weights]


def window(distance: Tensor) -> Tensor:
    """sinc(distance / 3). Unlike torch.sinc, the series has a second derivative at 0."""
    total = torch.zeros_like(distance)
    for coefficient in reversed(LANCZOS_WINDOW):
        total = total * distance * distance + coefficient
    return total
