"""Finds the pixel of a warp's result that shows a given point of its source.

A flow or a map says only the reverse, so the place is solved for by Newton's method. Where the
first guess leads nowhere, as beside a motion boundary, it starts again from pixels of the result
that show something nearby. Points here are A×K in fp64, for A axes with x first.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from gridwarp_kernels._ops.matrices import determinant_of

Warp = Callable[[Tensor], Tensor]
"""Takes points of the result to the source. It gives NaN where it does not know."""

_NEWTON_STEPS, _NUDGE, _MOST_MISS = 10, 2.0**-12, 2.0**-14
_DAMPED_STEPS = 12
_CHUNK = 2**16
# Each search for a nearby pixel looks this many times further than the one before.
_SEARCHES, _WIDENING = 4, 4


class Inverter:
    """Inverts one warp.

    Args:
        warp: The function to invert.
        size: The result's size.
        source_size: The source's.
        nodes: The size of the lattice over the result on which the warp is given.
    """

    def __init__(
        self, warp: Warp, size: Sequence[int], source_size: Sequence[int], nodes: Sequence[int]
    ) -> None:
        self._warp = warp
        self._sides, self._source_sides, self._nodes = size[::-1], source_size[::-1], nodes[::-1]
        self._tables: list[Tensor] = []

    def __call__(self, points: Tensor) -> Tensor:
        """Give each point's place in the result, or NaN. One inside the result is preferred."""
        return torch.cat([self._invert(chunk) for chunk in points.split(_CHUNK, dim=1)], dim=1)

    def closest(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Give the closest place that is found for each point, and whether it leads to the point.

        The result and the source must have one size. A place may lie outside the result.
        """
        places, distances = _approach(self._warp, points, points)
        for level, offset in self._searches():
            if not len(which := (distances > _MOST_MISS).nonzero()[:, 0]):
                break
            guesses = self._pixel_near(points[:, which], level, offset)
            guesses = guesses.where(guesses.isfinite(), places[:, which])
            found, least = _approach(self._warp, points[:, which], guesses)
            is_closer = least < distances[which]
            which = which[is_closer]
            places[:, which], distances[which] = found[:, is_closer], least[is_closer]
        return places, distances <= _MOST_MISS

    def _invert(self, points: Tensor) -> Tensor:
        with torch.no_grad():
            sides, source_sides = _column(self._sides, points), _column(self._source_sides, points)
            places = self._solve(points, (points + 0.5) * sides / source_sides - 0.5)
            is_open = _is_inside(points, source_sides) & ~_is_inside(places, sides)
            for level, offset in self._searches():
                if not len(which := is_open.nonzero()[:, 0]):
                    break
                guesses = self._pixel_near(points[:, which], level, offset)
                found = self._solve(points[:, which], guesses)
                is_found = _is_inside(found, sides)
                places[:, which[is_found]], is_open[which[is_found]] = found[:, is_found], False
        return self._with_derivative(points, places) if torch.is_grad_enabled() else places

    def _solve(self, points: Tensor, guesses: Tensor) -> Tensor:
        """Run Newton's method. Each point leaves as soon as it has arrived, or is lost."""
        places = torch.full_like(points, math.nan)
        which = torch.arange(points.shape[1], device=points.device)
        is_open = guesses.isfinite().all(dim=0)
        for _ in range(_NEWTON_STEPS):
            which, points, guesses = which[is_open], points[:, is_open], guesses[:, is_open]
            if not len(which):
                break
            reached, slopes = _with_slopes(self._warp, guesses)
            has_arrived = (reached - points).abs().amax(dim=0) <= _MOST_MISS
            places[:, which[has_arrived]] = guesses[:, has_arrived]
            guesses = guesses - _divided(reached - points, slopes)
            is_open = ~has_arrived & guesses.isfinite().all(dim=0)
        return places

    def _with_derivative(self, points: Tensor, places: Tensor) -> Tensor:
        """Take one more Newton step, of zero length, which carries the derivative."""
        is_found = places.isfinite().all(dim=0)
        places = places.where(is_found, 0)
        miss = self._warp(places) - points
        if miss.requires_grad:
            slopes = [each.detach() for each in _with_slopes(self._warp, places)[1]]
            is_usable = is_found & (determinant_of(slopes).abs() > 0)
            slopes = [each.where(is_usable, axis) for each, axis in _beside_axes(slopes)]
            places = places - _divided((miss - miss.detach()).where(is_usable, 0), slopes)
        return places.where(is_found, math.nan)

    def _searches(self) -> Iterator[tuple[int, tuple[float, ...]]]:
        """List where to look for a nearby pixel: the cells around a point, then larger cells."""
        axes = len(self._sides)
        yield from ((0, offset) for offset in itertools.product((-0.5, 0.5), repeat=axes))
        yield from ((level, (0.0,) * axes) for level in range(1, _SEARCHES))

    def _pixel_near(self, points: Tensor, level: int, offset: Sequence[float]) -> Tensor:
        """Give the place of a node that shows something in each point's cell, or NaN."""
        if not self._tables:
            self._tables = self._tabulate(points.device)
        nodes = self._tables[level][self._cells(points, level, offset)]
        return self._places_of(nodes).where(nodes >= 0, math.nan)

    def _tabulate(self, device: torch.device) -> list[Tensor]:
        """For each size of cell in the source, list a node that shows something in each cell."""
        counts = (math.prod(self._cell_counts(level)) for level in range(_SEARCHES))
        tables = [torch.full((count,), -1, device=device) for count in counts]
        for nodes in torch.arange(math.prod(self._nodes), device=device).split(4 * _CHUNK):
            shown = self._warp(self._places_of(nodes))
            nodes = nodes.where(_is_inside(shown, _column(self._source_sides, shown)), -1)
            for level, table in enumerate(tables):
                table.scatter_reduce_(0, self._cells(shown, level), nodes, "amax")
        return tables

    def _cell_counts(self, level: int) -> list[int]:
        pairs = zip(self._nodes, self._source_sides, strict=True)
        return [max(1, min(pair) // _WIDENING**level) for pair in pairs]

    def _cells(self, points: Tensor, level: int, offset: Sequence[float] = (0, 0, 0)) -> Tensor:
        index = points.new_zeros((), dtype=torch.int64)
        axes = zip(points, self._cell_counts(level), self._source_sides, offset, strict=False)
        for position, count, side, shift in axes:
            cell = ((position + 0.5) * (count / side) + shift).nan_to_num(0).clamp(0, count - 1)
            index = index * count + cell.long()
        return index

    def _places_of(self, nodes: Tensor) -> Tensor:
        places = []
        for count, side in zip(self._nodes, self._sides, strict=True):
            places.append(((nodes % count).double() + 0.5) * (side / count) - 0.5)
            nodes = nodes // count
        return torch.stack(places)


def _approach(warp: Warp, points: Tensor, guesses: Tensor) -> tuple[Tensor, Tensor]:
    """Run Newton's method with a line search. Give the best places, and how far each misses.

    A step that brings a point no closer is tried again at a part of its length.
    """
    places, distances = torch.empty_like(guesses), torch.empty_like(points[0])
    which = torch.arange(points.shape[1], device=points.device)
    steps, lengths = torch.zeros_like(guesses), torch.ones_like(distances)
    least = torch.full_like(distances, math.inf)
    for _ in range(_DAMPED_STEPS):
        reached, slopes = _with_slopes(warp, trials := guesses - lengths * steps)
        found = (misses := reached - points).square().sum(dim=0).sqrt()
        is_closer = found < least
        guesses, least = trials.where(is_closer, guesses), found.where(is_closer, least)
        steps = _towards(misses, slopes).where(is_closer, steps)
        lengths = (2 * lengths).clamp(max=1).where(is_closer, lengths / 4)
        places[:, which], distances[which] = guesses, least
        if not len(left := ((least > _MOST_MISS) & least.isfinite()).nonzero()[:, 0]):
            break
        if len(left) < len(which):
            state = which, points, guesses, steps, lengths, least
            which, points, guesses, steps, lengths, least = (each[..., left] for each in state)
    return places, distances


def _towards(misses: Tensor, slopes: list[Tensor]) -> Tensor:
    """Give Newton's step, or the miss itself where the warp is flat."""
    steps = _divided(misses, slopes)
    return steps.where(steps.isfinite().all(dim=0), misses)


def _with_slopes(warp: Warp, places: Tensor) -> tuple[Tensor, list[Tensor]]:
    """Warp the places, and give the derivative along each axis too."""
    nudges = torch.eye(len(places), dtype=places.dtype, device=places.device) * _NUDGE
    nudged = torch.cat([places, *(places + nudge[:, None] for nudge in nudges)], dim=1)
    reached, *beside = warp(nudged).chunk(len(places) + 1, dim=1)
    return reached, [(each - reached) / _NUDGE for each in beside]


def _divided(vectors: Tensor, columns: list[Tensor]) -> Tensor:
    """Solve each point's small linear system by Cramer's rule."""
    replaced = ([*columns[:k], vectors, *columns[k + 1 :]] for k in range(len(columns)))
    return torch.div(torch.stack(list(map(determinant_of, replaced))), determinant_of(columns))


def _beside_axes(columns: list[Tensor]) -> Iterator[tuple[Tensor, Tensor]]:
    """Pair each column of the points' matrices with that of the identity."""
    identity = torch.eye(len(columns), dtype=columns[0].dtype, device=columns[0].device)
    return zip(columns, identity[..., None], strict=True)


def _column(sides: Sequence[int], like: Tensor) -> Tensor:
    return like.new_tensor(sides)[:, None]


def _is_inside(points: Tensor, sides: Tensor) -> Tensor:
    return ((points >= -0.5) & (points <= sides - 0.5)).all(dim=0)
