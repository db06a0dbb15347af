"""What the edges of a chain's frames leave of its result.

A pixel's *cover* is the share of it that lies inside them all. An edge is given as a *ramp*: a
linear function that rises from 0 to 1 across the pixels that it crosses. Those pixels are few, so
they are listed, and the rest take one bool each.

Comparing, searching and filling by a mask are several times quicker in NumPy than in torch's CPU
kernels. So on the CPU those three run on NumPy's view of the tensors.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gridwarp_kernels._tasks.dtypes import as_indexable, convert, sum_dtype

# A pixel's centre is inside where it has this much cover: half, less a margin for rounding.
_HALF = 0.5 - 2.0**-10


class Cover(NamedTuple):
    is_gone: Tensor
    """N×[D×]H×W: where the cover is 0."""
    pixels: Tensor
    """The flat indices of the pixels that have some cover, but not all."""
    shares: Tensor
    """Their covers."""

    @classmethod
    def without(cls, is_gone: Tensor) -> Self:
        """Make the cover of all pixels but these."""
        pixels = torch.empty(0, dtype=torch.int64, device=is_gone.device)
        return cls(is_gone, pixels, pixels.double())

    @classmethod
    def of_values(cls, least: Tensor) -> Self:
        """Make a cover from the least of its ramps' values at each pixel."""
        is_gone = is_at_most(least, 0)
        pixels = _indices(is_at_most(least, 1 - 2.0**-24) ^ is_gone)
        return cls(is_gone, pixels, least.flatten()[pixels].double())

    @classmethod
    def of_ramps(cls, ramps: Sequence[Tensor], size: Sequence[int], device: torch.device) -> Self:
        """Make a cover from groups of ramps, each N×E×(A+1), of the pixels' own positions.

        They leave one run of each row, so the work grows with the rows, and not with the pixels.
        """
        width, runs = size[-1], [_runs(each.numpy(force=True), size) for each in ramps]
        starts, stops = np.max(runs, axis=0)[::2], np.min(runs, axis=0)[1::2]
        start, stop = starts[0], np.maximum(stops[0], starts[0])
        whole_start = starts[1].clip(start, stop)
        whole_stop = stops[1].clip(whole_start, stop)

        first = np.arange(len(start)) * width
        begins = np.stack([start, whole_stop], axis=1) + first[:, None]
        lengths = np.stack([whole_start - start, stop - whole_stop], axis=1).ravel()
        flat = np.repeat(begins.ravel() - lengths.cumsum() + lengths, lengths)
        flat += np.arange(len(flat))
        item, *position = np.unravel_index(flat, (len(ramps[0]), *size))
        places = torch.from_numpy(np.stack([*position[::-1], np.ones(len(flat))], axis=1))
        shares = _least_at(ramps, torch.from_numpy(item), places)

        x, ends = np.arange(width, dtype=np.int32), np.array([start, stop], np.int32)[..., None]
        if device.type == "cpu":
            is_gone = torch.from_numpy((x < ends[0]) | (x >= ends[1]))
        else:
            columns, (left, right) = (torch.from_numpy(each).to(device) for each in (x, ends))
            is_gone = (columns < left) | (columns >= right)
        return cls(is_gone.view(-1, *size), torch.from_numpy(flat).to(device), shares.to(device))

    def joined(self, other: "Cover | None") -> "Cover":
        """Give each pixel the lesser of two covers."""
        if other is None:
            return self
        is_gone = self.is_gone | other.is_gone
        pixels, slots = torch.cat([self.pixels, other.pixels]).unique(return_inverse=True)
        shares = torch.cat([self.shares, other.shares])
        shares = shares.new_ones(len(pixels)).scatter_reduce(0, slots, shares, "amin")
        is_kept = ~is_gone.flatten()[pixels]
        return Cover(is_gone, pixels[is_kept], shares[is_kept])

    def hardened(self) -> "Cover":
        """Give all of its cover to each pixel whose centre is inside, and none to the others."""
        return self._replace(shares=(self.shares >= _HALF).double())

    def is_whole(self) -> Tensor:
        """Find the pixels that have all of their cover."""
        mask = ~self.is_gone
        mask.view(-1)[self.pixels] = self.shares >= 1
        return mask

    def spelt_out(self, dtype: torch.dtype) -> Tensor:
        """Give every pixel's cover."""
        cover = (~self.is_gone).view(torch.uint8).to(dtype)
        return cover.view(-1).index_put_((self.pixels,), self.shares.to(dtype)).view_as(cover)

    def fade(self, result: Tensor, fills: Sequence[float]) -> None:
        """Blend the listed pixels of N×C×[D×]H×W results with `fills`, in place."""
        listed = self.shares < 1
        item, *position = _unravelled(self.pixels[listed], self.is_gone.shape)
        items = slice(None) if len(self.is_gone) == 1 else item
        pixels = as_indexable(result).movedim(1, -1)
        sums = sum_dtype(result.dtype)
        values = pixels[items, *position]
        values = (values if pixels.dtype == result.dtype else values.view(result.dtype)).to(sums)
        shares = self.shares[listed, None].to(sums)
        fill = torch.tensor(fills, dtype=sums, device=result.device)
        blend = (values * shares + fill * (1 - shares)).where(shares > 0, fill)
        pixels[items, *position] = as_indexable(convert(blend, result.dtype))


def _runs(ramps: NDArray[np.float64], size: Sequence[int]) -> NDArray[np.int64]:
    """For each row, find where all ramps are above 0, and where 1: start, stop, start and stop."""
    at_start = ramps[..., -1:]
    for axis in range(len(size) - 1, 0, -1):
        along = ramps[..., axis, None, None] * np.arange(size[-1 - axis])
        at_start = (at_start[..., None] + along).reshape(*ramps.shape[:2], -1)
    is_rising = ramps[..., :1] >= 0
    slope = np.where(is_rising, 1, -1) * np.maximum(abs(ramps[..., :1]), 1e-30)
    crossings = (np.array([2.0**-20, 1]).reshape(2, 1, 1, 1) - at_start) / slope
    starts = np.ceil(np.where(is_rising, crossings, 0).max(axis=2))
    stops = np.floor(np.where(is_rising, math.inf, crossings).min(axis=2)) + 1
    return np.stack([starts, stops], axis=1).reshape(4, -1).clip(0, size[-1]).astype(np.int64)


def _least_at(ramps: Sequence[Tensor], items: Tensor, places: Tensor) -> Tensor:
    """Compute the cover of P pixels, from their items' indices and their P×(A+1) positions."""
    least = places.new_ones(len(places))
    for group in ramps:
        values = (
            group[0] @ places.T if len(group) == 1 else (group[items] * places[:, None]).sum(2).T
        )
        least = least.minimum(values.amin(dim=0))
    return least.clamp(min=0)


def _unravelled(indices: Tensor, shape: Sequence[int]) -> list[Tensor]:
    """Do as `torch.unravel_index` does, without its copy to the device."""
    found = []
    for side in reversed(shape):
        rest = indices // side
        found.append(indices - rest * side)
        indices = rest
    return found[::-1]


def is_at_most(values: Tensor, bound: float) -> Tensor:
    return torch.from_numpy(values.numpy(force=True) <= bound) if values.is_cpu else values <= bound


def _indices(mask: Tensor) -> Tensor:
    if mask.is_cpu:
        return torch.from_numpy(np.flatnonzero(mask.numpy()))
    return mask.flatten().nonzero()[:, 0]


def replaced(positions: Tensor, where: Tensor, value: float) -> Tensor:
    """Copy N×A×[D×]H×W positions, with this value for the pixels of an N×[D×]H×W mask."""
    if positions.requires_grad or not positions.is_cpu:
        return positions.masked_fill(where[:, None], value)
    copy = positions.expand(len(where), *positions.shape[1:]).clone()
    for axis in copy.unbind(1):
        np.copyto(axis.numpy(), value, where=where.numpy())
    return copy
