"""A chain's steps. Each is planned by its own op, for a stand-in of the picture before it."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from gridwarp import InvalidInputError, TooLargeError
from gridwarp.contract.calls import Call, Part, part_label
from gridwarp.contract.chains import (
    FIELD_ID,
    STEP_KINDS,
    STEP_PARTS,
    ChainOptions,
    Step,
    blaming_step,
)
from gridwarp.contract.ops import OPS
from gridwarp.contract.options import FieldOptions, Options, ReprojectOptions
from gridwarp.contract.pictures import Picture
from gridwarp_kernels import geometry
from gridwarp_service.formats import Input, Output, describe_frame, plan_output
from gridwarp_service.ops import checks, reproject, resize, scans, transform, warps
from gridwarp_service.ops.cost import StepWork, with_step
from gridwarp_service.ops.definition import AnyOp, Parts
from gridwarp_service.ops.plan import Cost, Plan, Source

_Size = tuple[int, ...]
_Floats = NDArray[np.float64]

DEFINITIONS: Mapping[str, AnyOp] = {
    "warp": warps.WARP,
    "remap": warps.REMAP,
    "grid_sample": warps.GRID_SAMPLE,
    "transform": transform.TRANSFORM,
    "resize": resize.RESIZE,
    "reproject": reproject.REPROJECT,
}
_READING = *FieldOptions.model_fields, "layout", "exif_orientation"
_SIDES = "width", "height", "depth"
_FOR_THE_LIBRARY = (
    *("flow_scale", "flow_resize", "disparity", "vector_order", "field_nodata", "align_corners"),
    *("map_units", "matrix", "inverse", "in_front", "boxes", "fit", "upscale"),
)
_ANY_TENSOR = Options(format="npy")


def with_parts(options: ChainOptions, parts: Parts) -> list[tuple[Step, Parts]]:
    """Give each step the parts that it takes, in order, and the options for reading them."""
    call, taken, found = parts.call, Counter[str](), []
    reading = {name: vars(options)[name] for name in _READING if name in options.model_fields_set}
    for index, step in enumerate(options.all_steps):
        own = step.options.model_fields_set | (set() if step.op == "remap" else {"map_units"})
        unset = {k: v for k, v in reading.items() if k not in own}
        step = step._replace(options=step.options.model_copy(update=unset))
        if call.op.gives != "targets":  # The op's own call is the one step.
            return [(step, parts)]
        with blaming_step(index):
            found.append((step, _parts_of(step, index, parts, taken)))
    for name in STEP_PARTS:
        if (count := len(call.parts.get(name, ()))) > taken[name]:
            raise InvalidInputError(
                f"There are {count} `{name}` parts, and the steps take {taken[name]}. "
                "Send one for each step that needs one.",
                code="batch_mismatch",
            )
    return found


def _parts_of(step: Step, index: int, parts: Parts, taken: Counter[str]) -> Parts:
    own: dict[str, Sequence[Part]] = {}
    labels, field_id = {}, step.files.get(FIELD_ID)
    for position, name in enumerate(STEP_KINDS[step.op].parts):
        said, given = step.files.get(name), parts.call.parts.get(name, ())
        if field_id and not position:
            labels[name] = f"{name}[of steps[{index}]]"
        elif isinstance(said, str):
            own[name] = [said.encode(errors="replace")]
        elif said is not False and taken[name] < len(given):
            own[name], labels[name] = (
                [given[taken[name]]],
                part_label(name, taken[name], len(given)),
            )
            taken[name] += 1
        elif said or not position:
            raise InvalidInputError(
                f"No `{name}` part is left for it. Send one for each step that needs one.",
                code="missing_part",
            )
    call = Call(OPS[step.op], own, step.options, str(field_id) if field_id else None)
    return Parts.of(call, parts.limits, parts.store, labels)


class _Stage(NamedTuple):
    """One step, as its op has planned it."""

    op: str
    source_size: _Size
    read: tuple[Any, ...]
    """What the op's `read` gives: sources, or for a reprojection its views."""
    plan: Plan
    """Its `matrices` are set for a transform or a resize."""

    def reversed(self) -> "_Stage":
        """Swap its two frames, as far as a picture's metadata and the cost are concerned."""
        matrices = self.plan.matrices
        matrices = None if matrices is None else np.linalg.inv(matrices).astype(np.float64)
        read = self.read
        if self.op == "reproject":
            read = tuple(view.reversed() for view in read[0]), None
        plan = self.plan._replace(size=self.source_size, matrices=matrices)
        return _Stage(self.op, self.plan.size, read, plan)

    def concerns(self, picture: Picture) -> bool:
        """Tell whether it may change this metadata, or add to it."""
        makes_panorama = self.op == "reproject" and self.read[0][0].target.part
        return bool(picture.has_measures or picture.scan or makes_panorama)

    def describe(self, output: Output, label: str) -> Output:
        """Give the metadata that is true of its result, from that of its source."""
        frame = describe_frame(label, self.source_size, output.picture)
        output = replace(output, image_size=self.source_size)
        if output.picture.scan:
            output = scans.with_header(output, frame)
        described = DEFINITIONS[self.op].describe(output, self.plan, frame, *self.read).output
        if self.plan.matrices is not None and len(self.plan.matrices) != 1:
            return replace(described, picture=described.picture.unmeasured())
        return described


@dataclass(frozen=True)
class Route:
    """The steps of one image, or of all a call's targets, and what the worker needs for them."""

    stages: Sequence[_Stage]
    """In the order in which the targets pass them."""
    keywords: dict[str, Any]
    """For the library. Each field is an index into `fields` and then `maps`, counted from 1."""
    fields: tuple[Source, ...]
    maps: tuple[Source, ...]
    """The cameras' maps, which points and boxes do without."""
    batch: int
    is_batch: bool
    """Whether results have an N axis even if that is 1."""

    @property
    def start(self) -> _Size:
        return self.stages[0].source_size

    @property
    def size(self) -> _Size:
        return self.stages[-1].plan.size

    @property
    def is_straight(self) -> bool:
        return all(stage.plan.matrices is not None for stage in self.stages)

    def keywords_for(self, first: int = 1, with_maps: bool = True) -> dict[str, Any]:
        """Give `keywords` for a kernel call whose inputs have the fields from index `first` on."""
        if first == 1 and (with_maps or not self.maps):
            return self.keywords  # Targets that get the same object share the worker's effort.
        steps = [
            {
                name: value + first - 1 if name in STEP_PARTS else value
                for name, value in step.items()
                if with_maps or (step["op"], name) != ("reproject", "map")
            }
            for step in self.keywords["steps"]
        ]
        return self.keywords | {"steps": steps}

    def matrices(self) -> _Floats:
        """Give the N matrices from the first frame to the last."""
        each = [stage.plan.matrices for stage in self.stages if stage.plan.matrices is not None]
        if not self.is_straight:
            detail = "`return_matrix` is for chains of transforms and resizes alone. Leave it out."
            raise InvalidInputError(detail, code="invalid_option")
        product = reduce(np.matmul, each[::-1])
        return np.asarray(product / np.where(product[:, -1:, -1:] == 0, 1, product[:, -1:, -1:]))

    def describe(self, output: Output, image: Input) -> Output:
        """Give a result the metadata that the steps in turn would leave true."""
        for stage in self.stages:
            if stage.concerns(output.picture):
                output = stage.describe(output, image.part)
        return replace(output, image_size=image.size)

    @cached_property
    def shrink(self) -> float | None:
        """Bound the shrink. None if that depends on a field's values."""
        total = 1.0
        for stage in self.stages:
            if stage.op == "reproject":
                total *= max(map(geometry.shrink_of_view, stage.read[0]))
            elif stage.plan.matrices is not None:
                total *= transform.greatest_shrink(stage.plan.matrices, stage.plan.size)
            elif len(self.size) == 2:
                return None
        return total

    def cost(self, sampling: Cost, size: _Size, pads: bool = False) -> Cost:
        """Add the cost of the steps, for results of this size, or for a 1-D list of points."""
        is_inverted = (len(size) == 1) != self.keywords["reverse"]  # Pixels are looked up backward.
        for stage in self.stages:
            fields = [each.input for each in stage.read if isinstance(each, Source)]
            view = stage.read[0][0] if stage.op == "reproject" else None
            step = StepWork(fields, stage.plan.size, view, is_inverted, pads)
            sampling = with_step(sampling, step, size, self.batch, len(self.size))
        return sampling


def plan_route(
    options: ChainOptions, parts: Parts, source: Input, canvas: _Size | None, has_pixels: bool
) -> Route:
    """Plan the steps from a source. The last one's result has by default the size of `canvas`."""
    steps, is_chain = with_parts(options, parts), parts.call.op.gives == "targets"
    stages, frame, picture = list[_Stage](), source, source.encoded.picture or Picture()
    for index, (step, own) in enumerate(steps):
        with blaming_step(index if is_chain else None):
            last_canvas = canvas if index == len(steps) - 1 else None
            stages.append(stage := _plan_stage(step, own, frame, last_canvas))
            if (
                sum(len(each.read[0]) for each in stages if each.op == "reproject")
                > geometry.MAX_VIEWS
            ):
                raise TooLargeError(f"A chain may have {geometry.MAX_VIEWS} views in all.")
            if stage.concerns(picture):
                output = plan_output(frame, _ANY_TENSOR, size=stage.plan.size)
                picture = stage.describe(output, source.part).picture
            frame = describe_frame(f"the result of steps[{index}]", stage.plan.size, picture)

    fields = tuple(each for stage in stages for each in stage.read if isinstance(each, Source))
    for field in fields:
        checks.check_input(field.input, parts.limits)
    arrays = {name: len(array) for name, array in options.batched_steps().items()}
    batch = checks.common_batch({"": 1} | {f.input.part: f.input.batch for f in fields} | arrays)

    slots, maps = iter(range(1, len(fields) + 1)), list[Source]()
    for_library = [_for_the_library(stage, slots) for stage in stages]
    passed = [stage.reversed() for stage in stages[::-1]] if options.reverse else stages
    in_passing = for_library[::-1] if options.reverse else for_library
    for stage, keywords in zip(passed, in_passing, strict=True):
        if stage.op == "reproject" and has_pixels:
            which = geometry.ViewMap(stage.read[0], is_interpolated=stage is not passed[-1])
            maps.append(reproject.find_map(which, parts))
            keywords["map"] = len(fields) + len(maps)
    keywords = {"steps": for_library, "source_size": source.size, "reverse": options.reverse}
    return Route(passed, keywords, fields, tuple(maps), batch, bool(arrays))


def _plan_stage(step: Step, parts: Parts, frame: Input, canvas: _Size | None) -> _Stage:
    definition, options = DEFINITIONS[step.op], step.options
    if step.op == "reproject":
        views = reproject.read_views(cast(ReprojectOptions, options), parts, frame, canvas)
        return _Stage(
            step.op, frame.size, (views, None), Plan("reproject", {}, views[0].size, Cost(0))
        )
    if step.op == "transform" and canvas:
        sides = zip(_SIDES, canvas[::-1], strict=False)
        options = options.model_copy(update={k: v for k, v in sides if not vars(options)[k]})
    if step.op == "resize":
        options = options.model_copy(update={"return_matrix": True})
    read = definition.read(options, parts, frame)
    plan = definition.plan(options, frame, *read)
    if step.op == "transform":
        plan = plan._replace(matrices=transform.to_result(plan))
    return _Stage(step.op, frame.size, read, plan)


def _for_the_library(stage: _Stage, slots: Iterator[int]) -> dict[str, Any]:
    """Write a step as the library takes it, with the next of `slots` for each of its fields."""
    plan = stage.plan
    if stage.op == "reproject":
        return {"op": stage.op, "views": stage.read[0]}
    step = {k: v for k, v in plan.keywords.items() if k in _FOR_THE_LIBRARY and v is not None}
    if plan.matrices is not None:
        step |= dict(zip(_SIDES, plan.size[::-1], strict=False))
    if scale := plan.keywords.get("scale"):
        step["scale"] = scale[::-1]
    names = zip(STEP_KINDS[plan.kernel].parts, stage.read, strict=False)
    return {"op": plan.kernel, **step, **{name: next(slots) for name, field in names if field}}
