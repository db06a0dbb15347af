"""Where pixels that are pushed along a flow land, one tap at a time, and which of them wins."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from gridwarp_kernels._tasks.sampling import NO_ARRIVAL, Rank, Sampling
from .coordinates import locate, pixels
from .gather import all_taps, weight_of


class Landing(NamedTuple):
    """One tap of every pixel. Tensors are N×pixels."""

    target: Tensor
    """The flat index of the result's pixel that it reaches, or the count of them if none."""
    share: Tensor
    at: list[Tensor]
    """That pixel along each axis, x first, in the image's shape."""


def rank(sampling: Sampling, task: Rank) -> None:
    weight, size = task.weight.double().flatten(1), task.weight.shape[2:]
    order = torch.arange(weight.shape[1], device=weight.device).expand_as(weight).double()
    taps = list(landings(sampling, task.field, size))
    in_the_race = [each.share != 0 for each in taps]
    weight = weight.where(~weight.isnan(), -math.inf)
    for keys in ([weight] * len(taps), [each.share for each in taps], [order] * len(taps)):
        keys = [key.where(is_in, -math.inf) for key, is_in in zip(keys, in_the_race, strict=True)]
        best = greatest(list(zip(taps, keys, strict=True)))
        in_the_race = [
            (key == best.gather(1, each.target)) & (key != -math.inf)
            for each, key in zip(taps, keys, strict=True)
        ]
    winner = best[:, :-1].unflatten(1, size)
    places = pixels(size, weight.device).flatten(0, -2)[winner.clamp(min=0).long()]
    empty = task.records.fill_(NO_ARRIVAL).view(torch.int32)[..., : len(size)]
    empty.copy_(places.where(winner[..., None] >= 0, empty))


def landings(sampling: Sampling, flow: Tensor, size: Sequence[int]) -> Iterator[Landing]:
    positions = locate(sampling, flow, size, size)
    for tap in all_taps(sampling, positions, size):
        lands, target = positions.known, torch.zeros_like(tap[0].at)
        for axis, side in zip(tap[::-1], size, strict=True):
            lands, target = lands & ~axis.outside, target * side + axis.at
        yield Landing(
            target.where(lands, math.prod(size)).flatten(1),
            weight_of(tap).where(lands, 0).flatten(1),
            [axis.at for axis in tap],
        )


def greatest(keys: list[tuple[Landing, Tensor]]) -> Tensor:
    """Find the greatest key that lands on each result pixel. A last entry takes what misses."""
    best = torch.nn.functional.pad(torch.full_like(keys[0][1], -math.inf), (0, 1), value=-math.inf)
    for landing, key in keys:
        best = best.scatter_reduce(1, landing.target, key, "amax")
    return best
