"""A chain's steps taken as one: where its pixels lie in the source, and where points go."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple, Self, cast

import torch
from torch import Tensor

from gridwarp_kernels import geometry, rules
from gridwarp_kernels._ops import reduced
from gridwarp_kernels._ops.antialias import run as run_gather
from gridwarp_kernels._ops.checks import (
    ArgumentError,
    check_image,
    check_size,
    one_of,
    one_or_each,
    result_dtype,
    shape_text,
)
from gridwarp_kernels._ops.edges import ANY, HALF, WHOLE, Cover
from gridwarp_kernels._ops.fields import GatherPlan, plan_gather
from gridwarp_kernels._ops.places import Places, Window, edges_of
from gridwarp_kernels._ops.registration import is_interleaved, new_image
from gridwarp_kernels._ops.steps import CUT, Field, Matrices, Paddings, Step, Views, plan_steps
from gridwarp_kernels._options import Backend, Mode, Padding, Ties
from gridwarp_kernels._tasks.progress import between_steps

# Up to this side, fp32 places are within a thousandth of a pixel.
_FP32_SIDE = 2**13
_CUTTING = "constant", "zeros"


class Located(NamedTuple):
    """Where the pixels of a chain's result lie in its source."""

    places: Places
    """Their cover says how much of each pixel is not `fill`."""
    padding: Paddings
    """For the kernel. It is border where the source's edge cuts, since the cover says so."""
    inside: Cover
    """If it was asked for, how much of each pixel is neither `fill` nor padding."""

    def skipping(self) -> "Located":
        """Put NaN in place of the pixels that have no cover, so that the kernels skip them."""
        if self.places.cover.is_whole:
            return self
        places = self.places.worked_out()
        count, *_ = places.cover.ramps.shape
        positions = places.positions().expand(count, -1, *places.size).clone()
        return self._replace(
            places=places._replace(base=places.cover.fade(positions, [math.nan], ANY))
        )


@dataclass(frozen=True)
class Route:
    """The steps from the frame that the targets are in to the one that they go to."""

    steps: Sequence[Step]
    backend: Backend

    @classmethod
    def plan(
        cls,
        steps: Sequence[Mapping[str, Any]],
        source_size: Sequence[int],
        device: torch.device,
        backend: Backend,
        *,
        reverse: bool = False,
        canvas: Sequence[int] | None = None,
    ) -> Self:
        """Plan the steps for a source of this size, and with `reverse` the way back from them."""
        size = check_size(source_size, "source_size")
        default = tuple(canvas) if canvas and not reverse else None
        route = cls(plan_steps(steps, size, default, device, backend), backend)
        return route.reversed() if reverse else route

    def __len__(self) -> int:
        return next((len(step) for step in self.steps if len(step) != 1), 1)

    @property
    def size(self) -> tuple[int, ...]:
        return self.steps[-1].size

    @property
    def is_straight(self) -> bool:
        return all(isinstance(step, Matrices) for step in self.steps)

    def reversed(self) -> Self:
        return replace(self, steps=[step.reversed() for step in reversed(self.steps)])

    def pick(self, index: int) -> Self:
        return replace(self, steps=[step.pick(index) for step in self.steps])

    def count_with(self, name: str, target: Tensor) -> int:
        """Count the results for a target, whose first axis is its N."""
        if (count := rules.common_batch(len(target), len(self))) is None:
            raise ArgumentError(
                f"{name} has N={len(target)} but the steps have N={len(self)}; "
                "they must match or be 1"
            )
        return count

    def check(self, name: str, image: Tensor) -> int:
        """Check that an image is in the first frame, and count its results."""
        check_image(image)
        if image.shape[2:] != (size := self.steps[0].source_size):
            found = shape_text(image.shape[2:])
            raise ArgumentError(f"{name} is {found}, but the steps start from {shape_text(size)}")
        return self.count_with(name, image)

    def matrices(self) -> Tensor:
        """Give the N matrices from the first frame to the last, scaled to end in 1."""
        back = self.reversed().steps
        if not self.is_straight:
            raise ArgumentError("return_matrix is for chains of transforms and resizes alone")
        matrices = reduce(torch.matmul, (cast(Matrices, step).to_source for step in back))
        return matrices / matrices[:, -1:, -1:].where(matrices[:, -1:, -1:] != 0, 1)

    def move_points(self, points: Tensor) -> Tensor:
        """Move N×K×A points, in fp64."""
        count = self.count_with("points", points)
        if not count * points.shape[1]:
            return points.expand(count, -1, -1).double()
        moved = points.double().mT
        for step in self.steps:
            between_steps()
            moved = step.reversed().move_back(moved)
        return moved.mT

    def move_boxes(self, boxes: Tensor) -> Tensor:
        """Move N×K×2A boxes, in fp64: each becomes the bounds of what is known of its outline."""
        axes = len(self.size)
        count = 2 if self.is_straight else rules.OUTLINE_POINTS[axes]
        lattice = itertools.product(range(count), repeat=axes)
        outline = [point for point in lattice if 0 in point or count - 1 in point]
        shares = torch.tensor(outline, dtype=torch.float64, device=boxes.device) / (count - 1)
        low, high = (boxes.double()[:, :, None] - 0.5).split(axes, dim=-1)
        if (high < low).any():
            raise ArgumentError("a box ends before it starts; give its edges, and not its size")
        moved = self.move_points(low.lerp(high, shares).flatten(1, 2)) + 0.5
        moved = moved.reshape(len(moved), boxes.shape[1], len(outline), axes)
        lows, highs = moved.nan_to_num(math.inf).amin(2), moved.nan_to_num(-math.inf).amax(2)
        bounds = torch.cat([lows, highs], dim=-1)
        return bounds.where(bounds.isfinite(), math.nan)

    def locate(
        self,
        image: Tensor,
        padding: Paddings,
        is_wide: bool,
        is_masked: bool,
        window: Window | None = None,
    ) -> Located:
        """Take the pixels of the result, or of a window in it, back through every step."""
        longest = max(side for step in self.steps for side in (*step.size, *step.source_size))
        dtype = torch.float64 if is_wide or longest > _FP32_SIDE else torch.float32
        window = window or tuple(slice(0, side) for side in self.size)
        places = Places.of(len(self), window, dtype, image.device, self.backend)
        uncut = beyond = places.cover
        for step in reversed(self.steps):
            between_steps()
            places, own = step.locate(places), step.padding(padding)
            edges = step.source_edges if isinstance(step, Matrices) else None
            edges = edges_of(step.source_size) if edges is None else edges
            places = places.cut(edges, [k for k, each in enumerate(own) if each in _CUTTING])
            repeating = [k for k, each in enumerate(own) if each not in _CUTTING]
            if not repeating or places.ramps_of(edges, repeating) is None:
                continue
            if is_masked:
                ending = [k for k in repeating if own[k] != "wrap"]
                beyond = places._replace(cover=beyond).cut(edges, ending).cover
            if step is not self.steps[0]:  # There the kernel will pad.
                places = places.worked_out()
                axes = zip(places.positions().unbind(1), own, step.source_size[::-1], strict=True)
                places = places.at(torch.stack([_folded(*axis) for axis in axes], dim=1))
        places = places if places.base is None else places.worked_out()
        for_kernel = tuple("border" if each in _CUTTING else each for each in own)
        inside = places.cover if beyond is uncut else places.cover.joined(beyond)
        return Located(places, for_kernel, inside)

    def plan_filter(
        self, image: Tensor, located: Located, ties: Ties | None, **options: Any
    ) -> GatherPlan:
        """Plan sampling the image at these places, without antialiasing."""
        places, (source, field) = located.places, located.places.as_field()
        resizes = any(isinstance(step, Matrices) and step.is_resize for step in self.steps)
        options |= {"padding": located.padding, "ties": ties or ("up" if resizes else "even")}
        field = field.expand(len(places.cover.ramps), *field.shape[1:])
        return plan_gather(source, image, field, places.size, **options)

    def filter(
        self, image: Tensor, located: Located, antialias: bool | str, **options: Any
    ) -> Tensor:
        """Sample the image once. `antialias` is from `antialias_for`."""
        plan, places = self.plan_filter(image, located, **options), located.places
        if antialias and places.base is not None and len(places.size) == 3:
            shrinks = places.slopes.detach().norm(dim=-1).amax(dim=0).numpy()
            return reduced.sample_blurred_volume(plan, shrinks, is_interleaved(image), self.backend)
        return cast(Tensor, run_gather(plan.with_antialias(antialias), False, self.backend))

    def antialias_for(self, mode: Mode, asked: bool | None, padding: Paddings) -> bool | str:
        """Choose the cheapest antialiasing that is enough. By default, fields alone get none."""
        if asked is None:
            asked = any(isinstance(step, Matrices | Views) for step in self.steps)
        if not asked or one_of("mode", mode, Mode) == "nearest":
            return False
        shrink, is_flat = 1.0, len(self.size) == 2
        for is_straight, run in itertools.groupby(self.steps, lambda s: isinstance(s, Matrices)):
            steps = list(run)
            if is_straight:
                matrices = reduce(torch.matmul, (cast(Matrices, step).to_source for step in steps))
                shrink *= geometry.greatest_shrink(matrices.numpy(force=True), steps[-1].size)
            for step in steps:
                if isinstance(step, Views):
                    shrink *= max(map(geometry.shrink_of_view, step.views))
                elif is_flat and not is_straight:  # A volume is blurred by its matrices alone.
                    return True
        need = rules.antialias_for(shrink, mode, "wrap" in self.steps[0].padding(padding))
        return need if is_flat and 1 not in self.size else bool(need)


class Sampler:
    """Samples images along a route. An image and its labels share the work of locating."""

    def __init__(self, route: Route) -> None:
        self.route = route
        self._located: dict[tuple[Paddings, bool], tuple[Located, bool]] = {}

    def __call__(
        self,
        image: Tensor,
        *,
        mode: Mode = "bilinear",
        padding: Padding | Sequence[Padding] | None = None,
        fill: float | Sequence[float] = 0.0,
        mask: bool = False,
        antialias: bool | None = None,
        ties: Ties | None = None,
        deterministic: bool = False,
        out_dtype: torch.dtype | None = None,
    ) -> Tensor | tuple[Tensor, Tensor]:
        route = self.route
        count, dtype = route.check("image", image), result_dtype(image, mode, out_dtype)
        fills = one_or_each("fill", fill, image.shape[1], "channel")
        if not count:
            result = new_image(image[:0], route.size, dtype, False)
            return (result, result[:, 0].bool()) if mask else result
        paddings = paddings_of(padding, len(route.size), fills)
        key = paddings, is_wide(image, route, dtype)
        need = route.antialias_for(mode, antialias, paddings)
        located, has_mask = self._located.get(key, (None, False))
        if located is None or (mask and not has_mask):
            located = route.locate(image, *key, is_masked=mask)
            self._located = {key: (located, mask)}

        options: dict[str, Any] = {"mode": mode, "fill": fills, "ties": ties, "out_dtype": dtype}
        options["deterministic"] = deterministic
        # Footprints beyond the image's edge are the kernels' slowest case.
        result = route.filter(image, located.skipping() if need else located, need, **options)
        is_like_itk = padding == rules.VOXEL_EDGES
        result = located.places.cover.fade(
            result, fills, HALF if mode == "nearest" or is_like_itk else None
        )
        return (
            (result, located.inside.mask(result, HALF if is_like_itk else WHOLE))
            if mask
            else result
        )


def paddings_of(
    padding: Padding | Sequence[Padding] | None, axes: int, fills: Sequence[float] = ()
) -> Paddings:
    """Check a chain's `padding`, and spell it out for each axis."""
    if padding is None or padding == rules.VOXEL_EDGES:
        return CUT * axes
    given: Paddings = one_or_each("padding", padding, axes, "axis")
    if "zeros" in given and any(fills):
        raise ArgumentError("a chain has one value beyond all edges: drop padding=zeros, or fill")
    return tuple(one_of("padding", each, Padding) for each in given)


def is_wide(image: Tensor, route: Route, dtype: torch.dtype) -> bool:
    """Tell whether places need fp64, because an input or the result has it."""
    fields = (step.vectors.dtype for step in route.steps if isinstance(step, Field))
    return torch.float64 in (image.dtype, dtype, *fields)


def _folded(position: Tensor, padding: Padding, side: int) -> Tensor:
    """Bring positions into a frame, as the padding repeats it."""
    if padding in _CUTTING:
        return position
    if padding == "wrap":
        return (position + 0.5) % side - 0.5
    if padding == "border" or side == 1:
        return position.clamp(0, side - 1)
    start, length = (0.0, side - 1) if padding == "reflection" else (-0.5, side)
    return start + length - ((position - start) % (2 * length) - length).abs()
