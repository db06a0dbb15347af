"""Splats in which a pixel's say depends on what else lands with it: `softmax` and `max`.

The scatter kernel weighs a pixel alike at all of its taps. Here they differ, so each goes alone.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from gridwarp_kernels._backends.reference.coordinates import locate
from gridwarp_kernels._backends.reference.gather import all_taps, weigh, weight_of
from gridwarp_kernels._dtypes import as_indexable
from gridwarp_kernels._ops.gather import scatter
from gridwarp_kernels._ops.library import pack
from gridwarp_kernels._plans import SplatPlan

# exp(±600) is far from both of fp64's ends.
LOGIT_RANGE = 600


class _Landing(NamedTuple):
    """One tap of every pixel. Tensors are N×pixels."""

    target: Tensor
    """The flat index of the result's pixel that it reaches, or the count of them if none."""
    share: Tensor
    at: list[Tensor]
    """That pixel along each axis, x first, in the image's shape."""


def softmax_sums(plan: SplatPlan, backend: str) -> Tensor:
    """As `splat.weighted_values` scattered, but with each result pixel's greatest logit as 0."""
    assert plan.weight is not None
    logits, landings = plan.weight.double().flatten(1), list(_landings(plan))
    finite = logits.detach().where(logits.isfinite(), -math.inf)
    peaks = _greatest([(each, finite.where(each.share != 0, -math.inf)) for each in landings])
    image = plan.image.double()
    values = torch.cat([image, torch.ones_like(image[:, :1])], dim=1)
    copying = pack(
        plan.sampling._replace(source="map", mode="nearest", scale=(1.0,) * len(plan.size))
    )
    sums = torch.zeros_like(values)
    for target, share, at in landings:
        # Only a tap of no share can be above its pixel's peak. It still counts in the derivative.
        lead = (logits - peaks.gather(1, target).nan_to_num(neginf=0.0)).clamp(max=LOGIT_RANGE)
        weight = weigh(share, lead.exp()).view_as(plan.weight)
        place = torch.stack(at, dim=-1)
        sums = sums + scatter(
            weigh(weight, values), place, plan.size, copying, torch.float64, False, backend
        )
    return sums


def winners(plan: SplatPlan) -> tuple[Tensor, Tensor]:
    """The pixel that wins each of the result's, in the image's dtype; and where there is one.

    It has the greatest weight, then the greatest share, and then comes last in the image.
    """
    assert plan.weight is not None
    weight = plan.weight.detach().double().flatten(1)
    order = torch.arange(weight.shape[1], device=weight.device).expand_as(weight).double()
    landings = list(_landings(plan._replace(flow=plan.flow.detach())))
    in_the_race = [each.share != 0 for each in landings]
    weight = weight.where(~weight.isnan(), -math.inf)
    for keys in (
        [weight] * len(landings),
        [each.share for each in landings],
        [order] * len(landings),
    ):
        keys = [key.where(is_in, -math.inf) for key, is_in in zip(keys, in_the_race, strict=True)]
        best = _greatest(list(zip(landings, keys, strict=True)))
        in_the_race = [
            (key == best.gather(1, each.target)) & (key != -math.inf)
            for each, key in zip(landings, keys, strict=True)
        ]
    winner = best[:, None, :-1]
    pixels = as_indexable(plan.image).flatten(2)
    taken = pixels.gather(2, winner.clamp(min=0).long().expand_as(pixels))
    return taken.view(plan.image.shape), (winner >= 0).view(plan.weight.shape)


def _landings(plan: SplatPlan) -> Iterator[_Landing]:
    positions = locate(plan.sampling, plan.flow, plan.size, plan.size)
    for tap in all_taps(plan.sampling, positions, plan.size):
        lands, target = positions.known, torch.zeros_like(tap[0].at)
        for axis, side in zip(tap[::-1], plan.size, strict=True):
            lands, target = lands & ~axis.outside, target * side + axis.at
        yield _Landing(
            target.where(lands, math.prod(plan.size)).flatten(1),
            weight_of(tap).where(lands, 0).flatten(1),
            [axis.at for axis in tap],
        )


def _greatest(keys: list[tuple[_Landing, Tensor]]) -> Tensor:
    """For each result pixel, and one more for what misses them all. Order cannot change it."""
    best = torch.nn.functional.pad(torch.full_like(keys[0][1], -math.inf), (0, 1), value=-math.inf)
    for landing, key in keys:
        best = best.scatter_reduce(1, landing.target, key, "amax")
    return best
