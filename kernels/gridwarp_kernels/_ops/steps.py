"""The steps of a chain: each is checked as its own op would check it, and becomes a `Step`.

Like a warp, a step leads backward: it says where a point of its result lies in its source. Points
are N×A×K in fp64, for A axes with x first, and are NaN where they have no place.
"""

import inspect
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from gridwarp_kernels import geometry, rules
from gridwarp_kernels._ops import gather
from gridwarp_kernels._ops.cameras import kept_map, plan_cameras
from gridwarp_kernels._ops.checks import (
    ArgumentError,
    as_array,
    check_size,
    one_or_each,
    shape_text,
)
from gridwarp_kernels._ops.fields import GatherPlan, plan_grid_sample, plan_remap, plan_warp
from gridwarp_kernels._ops.flows import without_occluded
from gridwarp_kernels._ops.inversion import Inverter
from gridwarp_kernels._ops.matrices import choose_matrix, invert, plan_transform
from gridwarp_kernels._ops.places import Edges, Places, scaling
from gridwarp_kernels._ops.resize import plan_framing
from gridwarp_kernels._options import Backend, Fit, Padding
from gridwarp_kernels._tasks.dtypes import sum_dtype
from gridwarp_kernels._tasks.progress import between_steps
from gridwarp_kernels.geometry import MARK, View, ViewMap

Batch = TypeVar("Batch", Tensor, Edges)
Size = tuple[int, ...]
Paddings = tuple[Padding, ...]

CUT: Paddings = ("constant",)
"""The padding of an axis whose edges cut the picture."""
_HOST_CHUNK = 2**14


@dataclass(frozen=True)
class Step(ABC):
    source_size: Size
    size: Size

    @abstractmethod
    def __len__(self) -> int:
        """Count its results."""

    @abstractmethod
    def pick(self, index: int) -> "Step":
        """Keep one of its results. A step that has only one serves every index."""

    @abstractmethod
    def reversed(self) -> "Step":
        """Give the step that undoes it."""

    @abstractmethod
    def move_back(self, points: Tensor) -> Tensor:
        """Take points of its result to its source."""

    @abstractmethod
    def locate(self, places: Places) -> Places:
        """Do the same for all pixels of a chain's result."""

    def padding(self, asked: Paddings) -> Paddings:
        """Say what lies beyond its source's edges, given the chain's `padding`."""
        return asked


@dataclass(frozen=True)
class Matrices(Step):
    """A transform or a resize."""

    to_source: Tensor
    """N square matrices, in fp64 on the host. A point is in front where its depth is positive."""
    is_resize: bool = False
    edges: Edges | None = None
    """The part of the result that shows the source, if not all of it may."""
    source_edges: Edges | None = None
    """Likewise, the part of the source that is shown."""

    def __len__(self) -> int:
        return len(self.to_source)

    def pick(self, index: int) -> "Matrices":
        edges, source_edges = (
            None if each is None else _one_of(each, index)
            for each in (self.edges, self.source_edges)
        )
        to_source = _one_of(self.to_source, index)
        return replace(self, to_source=to_source, edges=edges, source_edges=source_edges)

    def reversed(self) -> "Matrices":
        sizes, edges = (self.size, self.source_size), (self.source_edges, self.edges)
        return Matrices(*sizes, invert(self.to_source), self.is_resize, *edges)

    def move_back(self, points: Tensor) -> Tensor:
        matrices = self.to_source.to(points.device)
        moved = (matrices[..., :-1, None] * points[:, None]).sum(dim=2) + matrices[..., -1:]
        return (moved[:, :-1] / moved[:, -1:]).where(moved[:, -1:] > 0, math.nan)

    def locate(self, places: Places) -> Places:
        if self.edges is not None:
            places = places.cut(self.edges, range(len(self.size)))
        return places.through(self.to_source)

    def padding(self, asked: Paddings) -> Paddings:
        return CUT * len(asked) if self.is_resize else asked


@dataclass(frozen=True)
class Field(Step):
    """A flow, a map or a grid: a position is `gains · vector + shifts`, plus a flow's own."""

    vectors: Tensor
    """N×A×[D×]H×W, with `MARK` for those that are unknown. A flow's may be of any size."""
    gains: tuple[float, ...]
    shifts: tuple[float, ...]
    is_flow: bool
    has_unknown: bool
    backend: Backend

    def __len__(self) -> int:
        return len(self.vectors)

    def pick(self, index: int) -> "Field":
        return replace(self, vectors=_one_of(self.vectors, index))

    def reversed(self) -> Step:
        return _Inverted(self.size, self.source_size, self)

    def move_back(self, points: Tensor) -> Tensor:
        """Beyond its edges a flow stays as it is there, and a map runs straight on."""
        nodes = points.new_tensor(self.vectors.shape[:1:-1])[:, None]
        at = (points + 0.5) * nodes / points.new_tensor(self.size[::-1])[:, None] - 0.5
        vectors = self._vectors_at(at)
        if not self.is_flow:
            edge = at.clamp(nodes * 0, nodes - 1)
            if (distance := (at - edge).detach().abs().amax(dim=1, keepdim=True)).any():
                inward = self._vectors_at(edge - (at - edge) / distance.clamp(min=1))
                vectors = vectors + (vectors - inward) * distance.clamp(min=1)
        return self._scaled(vectors) + points if self.is_flow else self._scaled(vectors)

    def locate(self, places: Places) -> Places:
        nodes, to_nodes = self.vectors.shape[2:], None
        if nodes != self.size:
            gains = [old / new for old, new in zip(nodes[::-1], self.size[::-1], strict=True)]
            to_nodes = scaling(gains, [(gain - 1) / 2 for gain in gains])
        if places.base is not None:
            places = places.worked_out()
        vectors = places.read(self.vectors, to_nodes)
        positions = self._scaled(vectors)
        if self.has_unknown and 0 in self.gains:  # That would hide a mark.
            positions = positions.where(~_is_marked(vectors)[:, None], MARK)
        if not self.is_flow:
            return places.at(positions)
        places = places.worked_out()
        return places.at(places.positions() + positions)

    def _vectors_at(self, at: Tensor) -> Tensor:
        map = at.mT.view(len(at), *[1] * (len(self.size) - 1), -1, len(self.size))
        plan = plan_remap(self.vectors, map, padding="border", fill=MARK, out_dtype=at.dtype)
        vectors = gather.sample(plan, False, False, self.backend)[0].flatten(2)
        return vectors.masked_fill(_is_marked(vectors)[:, None], math.nan)

    def _scaled(self, vectors: Tensor) -> Tensor:
        if set(self.gains) == {1} and not any(self.shifts):
            return vectors
        column = -1, *[1] * (vectors.ndim - 2)
        gains, shifts = (
            vectors.new_tensor(each).view(column) for each in (self.gains, self.shifts)
        )
        return shifts.addcmul(vectors, gains)


@dataclass(frozen=True)
class _Inverted(Step):
    """The way back through a field."""

    field: Field

    def __len__(self) -> int:
        return len(self.field)

    def pick(self, index: int) -> "_Inverted":
        return replace(self, field=self.field.pick(index))

    def reversed(self) -> Field:
        return self.field

    def move_back(self, points: Tensor) -> Tensor:
        def invert_one(index: int, own: Tensor) -> Tensor:
            field = self.field.pick(index)
            sizes = field.size, field.source_size, field.vectors.shape[2:]
            return Inverter(lambda places: field.move_back(places[None])[0], *sizes)(own)

        return _for_each(len(self), points, invert_one)

    def locate(self, places: Places) -> Places:
        places = places.worked_out()
        found = self.move_back(places.positions().flatten(2).double()).unflatten(2, places.size)
        return places.at(found.to(places.dtype))


@dataclass(frozen=True)
class Views(Step):
    """A reprojection. Points take the exact geometry, and pixels a map that is kept."""

    all_views: tuple[View, ...]
    map: Tensor | None = None
    """The `ViewMap` of them all that `locate` will need, if the caller keeps it."""
    chosen: int | None = None
    """The one that was picked."""

    def __len__(self) -> int:
        return len(self.views)

    @property
    def views(self) -> tuple[View, ...]:
        return self.all_views if self.chosen is None else (self.all_views[self.chosen],)

    def pick(self, index: int) -> "Views":
        chosen = index % len(self) if self.chosen is None else self.chosen
        return replace(self, chosen=chosen)

    def reversed(self) -> "Views":
        views = tuple(view.reversed() for view in self.all_views)
        return Views(self.size, self.source_size, views, self.map, self.chosen)

    def move_back(self, points: Tensor) -> Tensor:
        return _for_each(len(self), points, lambda n, own: _seen_at(self.views[n % len(self)], own))

    def locate(self, places: Places) -> Places:
        table = self.table(places.window is None, places.device, places.cover.backend)
        if places.window:
            return places.at(places.read(table))
        if places.base is not None:
            places = places.worked_out()
        spacing = ViewMap(self.all_views, True).spacing
        positions = places.read(table, scaling((1 / spacing,) * 2, (1, 1)))
        if positions.detach()[:, 1].amax() > rules.UNKNOWN_FLOW:
            places, positions = places.worked_out(), positions.contiguous()
            rough = _is_marked(positions[:, 1:]).flatten(1)
            wanted = places.positions().expand_as(positions).flatten(2)
            for n, (own, where) in enumerate(zip(wanted, rough, strict=True)):
                exact = _seen_at(self.views[n % len(self)], own[:, where].double())
                positions.flatten(2)[n, :, where] = exact.to(places.dtype)
        return places.at(positions)

    def table(self, is_interpolated: bool, device: torch.device, backend: Backend) -> Tensor:
        """Give its map, as N×2×H×W."""
        which = ViewMap(self.all_views, is_interpolated)
        maps = (kept_map(which, device, backend) if self.map is None else self.map).movedim(-1, 1)
        return maps if self.chosen is None else _one_of(maps, self.chosen)

    def padding(self, asked: Paddings) -> Paddings:
        return self.views[0].padding or asked


def _seen_at(view: View, points: Tensor) -> Tensor:
    """Find where 2×K points of a view lie in its image. The lenses are worked out on the host."""

    def exact(points: Tensor) -> Tensor:
        found = [np.empty((2, 0))]
        for chunk in points.detach().cpu().split(_HOST_CHUNK, dim=1):
            between_steps()
            found += [np.array(geometry.source_positions(view, *chunk.numpy()))] * bool(
                chunk.numel()
            )
        places = torch.from_numpy(np.hstack(found)).to(points.device)
        return places.where(places.isfinite().all(dim=0), math.nan)

    places = here = exact(points)
    if points.requires_grad:  # A term of zero for each axis carries the derivative.
        for axis, nudge in enumerate(2.0**-14 * torch.eye(2).to(points)):
            slope = ((exact(points + nudge[:, None]) - here) / nudge[axis]).nan_to_num(0)
            places = places + slope * (points - points.detach())[axis]
    return places


def _for_each(count: int, points: Tensor, move: Callable[[int, Tensor], Tensor]) -> Tensor:
    """Move each item of a batch by itself. One set of points serves all of a step's results."""
    points = points.expand(count, -1, -1) if len(points) == 1 else points
    return torch.stack([move(index, own) for index, own in enumerate(points)])


def _one_of(batch: Batch, index: int) -> Batch:
    return batch if len(batch) == 1 else batch[index : index + 1]


def _is_marked(vectors: Tensor) -> Tensor:
    """Find where any of the components along the second axis is NaN, or has a share of `MARK`."""
    return ~(vectors.detach().abs().amax(dim=1) <= rules.UNKNOWN_FLOW)


@dataclass(frozen=True)
class _Context:
    """What a step is planned for."""

    frame: Tensor
    """Has the size and the device of the step's source, and no pixels."""
    canvas: Size | None
    """The size that the step's result has by default, because it will be laid on one."""
    backend: Backend

    @property
    def size(self) -> Size:
        return tuple(self.frame.shape[2:])


def _plan_transform(context: _Context, **options: Any) -> Step:
    sides = zip(("width", "height", "depth"), (context.canvas or ())[::-1], strict=False)
    options = dict(sides) | options
    plan = plan_transform(context.frame, **choose_matrix(context.frame, **options))
    return Matrices(context.size, plan.size, plan.field.cpu())


def _plan_resize(
    context: _Context,
    *,
    width: int | None = None,
    height: int | None = None,
    depth: int | None = None,
    scale: float | Sequence[float] | None = None,
    boxes: ArrayLike | None = None,
    fit: Fit = "stretch",
    upscale: bool = True,
    align_corners: bool = False,
) -> Step:
    size, factors = resize_arguments(context.size, width, height, depth, scale, boxes, fit)
    framing = plan_framing(context.frame, size, factors, boxes, fit, upscale, align_corners)
    to_source = torch.from_numpy(np.linalg.inv(framing.matrices))
    return Matrices(context.size, framing.size, to_source, True, framing.windows)


def resize_arguments(
    old: Size,
    width: int | None = None,
    height: int | None = None,
    depth: int | None = None,
    scale: float | Sequence[float] | None = None,
    boxes: ArrayLike | None = None,
    fit: Fit = "stretch",
) -> tuple[Size | None, tuple[float, ...] | None]:
    """Turn a resize step's sides and `scale`, which has x first, into `resize`'s size and scale."""
    if depth is not None and len(old) == 2:
        raise ArgumentError(f"depth is for volumes, but the image is {shape_text(old)}")
    sides = (depth, height, width)[-len(old) :]
    check_size([side for side in sides if side is not None])
    factors = None if scale is None else one_or_each("scale", scale, len(old), "axis")[::-1]
    if not any(sides):
        return None, factors
    if len(old) == 2 and (boxes is not None or fit != "stretch") and not all(sides):
        return geometry.plan_regions((old[0], old[1]), as_array(boxes), sides, None, fit)[
            1
        ], factors
    return rules.resized(old, sides), factors


def _plan_reproject(
    context: _Context, views: tuple[View, ...] = (), map: Tensor | None = None, **options: Any
) -> Step:
    views = views or plan_cameras(context.frame, context.canvas, **options)
    return Views(context.size, views[0].size, views, map)


def _plan_warp(context: _Context, **options: Any) -> Step:
    if "backward_flow" in options:
        defaults = dict.fromkeys(_WARP_OPTIONS) | {"flow_scale": 1.0, "vector_order": "xy"}
        options = defaults | options | {"padding": None, "backend": context.backend}
        options = {"flow": without_occluded(context.size, options)["flow"]}
    return _plan_field(plan_warp, context, **options)


def _plan_field(planner: Callable[..., GatherPlan], context: _Context, **options: Any) -> Step:
    _, field, size, sampling, _ = planner(context.frame, **options)
    check_size(size)
    field = field if field.is_floating_point() else field.double()
    ends = (field.detach().amin(), field.detach().amax()) if len(field) else ()
    if has_unknown := not all(abs(end) <= rules.UNKNOWN_FLOW for end in map(float, ends)):
        field = field.to(sum_dtype(field.dtype))
        field = field.where(field.abs() <= rules.UNKNOWN_FLOW, MARK)
    gains, shifts = sampling.scale, (0.0,) * len(size)
    if sampling.source == "grid":
        shifts = tuple((side - 1) / 2 for side in context.size[::-1])
        gains = tuple(shift + (0 if sampling.align_corners else 0.5) for shift in shifts)
    reading = gains, shifts, sampling.is_relative, has_unknown, context.backend
    return Field(context.size, size, field.movedim(-1, 1), *reading)


def _options_of(function: Callable[..., Any], skipped: int) -> tuple[str, ...]:
    return tuple(inspect.signature(function).parameters)[skipped:]


_READING = "vector_order", "field_nodata"
_WARP_OPTIONS = "flow", "backward_flow", "flow_scale", "flow_resize", "disparity", *_READING
OPTIONS_OF: Mapping[str, tuple[str, ...]] = {
    "warp": _WARP_OPTIONS,
    "remap": ("map", "map_units", *_READING),
    "grid_sample": ("grid", "align_corners", *_READING),
    "transform": _options_of(choose_matrix, 1),
    "resize": _options_of(_plan_resize, 1),
    "reproject": _options_of(plan_cameras, 2),
}
"""Each kind of step's options. The first of a field's or a reprojection's is required."""
_PLANNERS: Mapping[str, Callable[..., Step]] = {
    "warp": _plan_warp,
    "remap": partial(_plan_field, plan_remap),
    "grid_sample": partial(_plan_field, plan_grid_sample),
    "transform": _plan_transform,
    "resize": _plan_resize,
    "reproject": _plan_reproject,
}


def read_step(step: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """Give a step's op and the options that it sets, once their names are known to be right."""
    op = str(step.get("op")).replace("-", "_") if isinstance(step, Mapping) else None
    if op not in OPTIONS_OF:
        raise ArgumentError(f'a step is a dict whose "op" is one of {", ".join(OPTIONS_OF)}')
    options = {name: value for name, value in step.items() if name != "op" and value is not None}
    if op == "reproject" and "views" in options:  # The service has planned them.
        return op, options
    known = OPTIONS_OF[op]
    if unknown := sorted(options.keys() - known):
        raise ArgumentError(
            f"{op} takes {', '.join(known)}; got {unknown[0]}. "
            "Options on values, such as mode and fill, stand outside the steps"
        )
    if op not in ("transform", "resize") and known[0] not in options:
        raise ArgumentError(f"{op} needs its {known[0]}")
    return op, options


@contextmanager
def blaming_step(index: int) -> Iterator[None]:
    """Start the message of an error in the caller's arguments with the step's index."""
    try:
        yield
    except (ArgumentError, geometry.GeometryError, TypeError) as error:
        raise type(error)(f"steps[{index}]: {error}") from None


def plan_steps(
    steps: Sequence[Mapping[str, Any]],
    size: Sequence[int],
    canvas: Size | None,
    device: torch.device,
    backend: Backend,
) -> list[Step]:
    """Check the steps, for a source of this size."""
    if isinstance(steps, Mapping) or not 1 <= len(steps) <= rules.MAX_STEPS:
        raise ArgumentError(f"steps must be a list of 1 to {rules.MAX_STEPS} dicts")
    planned: list[Step] = []
    for index, step in enumerate(steps):
        frame = torch.empty((), device=device).expand(1, 1, *size)
        context = _Context(frame, canvas if index == len(steps) - 1 else None, backend)
        with blaming_step(index):
            op, options = read_step(step)
            planned.append(_PLANNERS[op](context, **options))
            if len(counts := {len(each) for each in planned} - {1}) > 1:
                found = " and ".join(map(str, sorted(counts)))
                raise ArgumentError(f"the steps have N={found}; they must match or be 1")
        size = planned[-1].size
    return planned
