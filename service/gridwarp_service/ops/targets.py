"""A chain's targets: which ones a call has, and an item and a format for each."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, cast

import numpy as np

from gridwarp import InvalidInputError
from gridwarp.contract.calls import bytes_in, part_label
from gridwarp.contract.chains import ChainOptions, label_targets
from gridwarp.contract.formats import ARCHIVE_FORMATS, PICTURE_FORMATS, Format
from gridwarp.contract.options import FieldOptions
from gridwarp_kernels import rules
from gridwarp_service.formats import (
    Input,
    Output,
    describe_frame,
    describe_rows,
    plan_output,
    probe_labels,
)
from gridwarp_service.ops import checks
from gridwarp_service.ops.chain import Raster, Steps, plan_raster, read_image
from gridwarp_service.ops.definition import Parts
from gridwarp_service.ops.onto import plan_paste, read_onto
from gridwarp_service.ops.plan import Cost, ImageArrays, Item, Plan, Source
from gridwarp_service.ops.steps import Route

_LOSSY = "jpeg", "webp", "avif", "gif"
# What labels share with the image. The other options are about the image's own values.
_FOR_LABELS = {"steps", "reverse", "layout", "exif_orientation", "padding", "ties"}
_FOR_LABELS |= FieldOptions.model_fields.keys()


def plan_targets(options: ChainOptions, parts: Parts) -> Iterator[Item]:
    """Plan an item for each image or `onto`; or else for each target."""
    given = parts.call.parts
    count, canvases = len(given.get("image", ())), len(given.get("onto", ()))
    has_others = "labels" in given or options.points is not None or options.boxes is not None
    if not count and (canvases or not has_others):
        detail = (
            "`image` is missing. Send it, or without `onto` send `labels`, `points` or `boxes`."
        )
        raise InvalidInputError(detail, code="missing_part")
    if (count > 1 and has_others) or canvases not in (0, 1, count):
        raise InvalidInputError(
            f"There are {count} `image` parts and {canvases} `onto`. Labels, points and boxes go "
            "with one image, and `onto` is one for all images, or one for each.",
            code="batch_mismatch",
        )
    if has_others:
        yield from _Targets(options, parts).plan()
        return
    for index in range(canvases or count):
        if canvases:
            indices = range(count) if canvases == 1 else range(index, index + 1)
            yield plan_paste(options, parts, read_onto(options, parts, index), indices)[0]
        else:
            image = read_image(options, parts, index)
            yield plan_raster(image, parts, Steps(image.options, parts, image.source.input))


class _Targets:
    """Plans a call that has labels, points or boxes. The first target settles the format."""

    def __init__(self, options: ChainOptions, parts: Parts) -> None:
        self._rows = {k: v for k in ("points", "boxes") if (v := vars(options)[k]) is not None}
        self._options = options.model_copy(update=dict.fromkeys(self._rows))
        self._parts, self._given = parts, parts.call.parts
        self._labels = label_targets(len(self._given.get("labels", ())))
        self._is_alone = ("image" in self._given) + len(self._labels) + len(self._rows) == 1
        self._format: Format | None = None
        self._first: Output | None = None
        if self._labels and len(options.label_fill) not in (1, len(self._labels)):
            raise InvalidInputError(
                f"`label_fill` has {len(options.label_fill)} values for {len(self._labels)} "
                "`labels`. Give one for all, or one for each.",
                code="invalid_option",
            )

    def plan(self) -> Iterator[Item]:
        options, parts, steps = self._options, self._parts, None
        if "onto" in self._given:
            canvas = read_onto(options, parts, 0)
            item, steps = plan_paste(self._as_first(options, canvas.input), parts, canvas, range(1))
            steps = steps or Steps(options, parts, None, canvas.input)
            yield self._named(item, "image")
        elif "image" in self._given:
            own, source = read_image(options, parts, 0)
            steps, image = (
                Steps(own, parts, source.input),
                Raster(self._as_first(own, source.input), source),
            )
            yield self._named(plan_raster(image, parts, steps), "image")
        elif options.source_size or not self._labels:
            steps = Steps(options, parts, None)
        for index, name in enumerate(self._labels):
            labels = self._read_labels(index, steps)
            steps = steps or Steps(options, parts, labels.source.input)
            item = self._named(plan_raster(labels, parts, steps), name)
            if item.result.output.is_split and not item.result.output.goes_with_pictures:
                as_npy = labels._replace(
                    options=labels.options.model_copy(update={"format": "npy"})
                )
                item = plan_raster(as_npy, parts, steps)._replace(target=name)
            yield item
        assert steps
        for name, values in self._rows.items():
            yield self._named(
                self._plan_rows(name, np.array(values, np.float64), steps.route), name
            )

    def _named(self, item: Item, target: str) -> Item:
        """If the first target is N pictures, give any other with that N a file for each, too."""
        result = cast(ImageArrays, item.result)
        first = self._first = self._first or result.output
        if first.is_split and result.output.shape[0] == first.shape[0]:
            result = result._replace(output=replace(result.output, goes_with_pictures=True))
        return item._replace(result=result, target=target)

    def _as_first(self, options: ChainOptions, image: Input) -> ChainOptions:
        """Settle the format. Where an image alone would come as npy, several come as one npz."""
        self._format = options.result_format(image.format, image.is_animated)
        if self._format != "npy" or options.format or self._is_alone:
            return options
        self._format = "npz"
        return options.model_copy(update={"format": self._format})

    def _later_format(self, among_pictures: Format) -> Format:
        if self._format in PICTURE_FORMATS:
            return among_pictures
        # A caller that wants notes gets a file for each target, as a note describes one picture.
        is_shared = self._format in ARCHIVE_FORMATS and not self._parts.call.wants_notes
        return self._format if self._format and is_shared else "npy"

    def _read_labels(self, index: int, steps: Steps | None) -> Raster:
        whole, part = self._options, self._given["labels"][index]
        fill, label = (
            whole.label_fill[index % len(whole.label_fill)],
            part_label("labels", index, len(self._labels)),
        )
        shared = {name: vars(whole)[name] for name in whole.model_fields_set & _FOR_LABELS}
        options = ChainOptions.unchecked(**shared, mode="nearest", fill=(fill,))
        size = (steps.route.start if whole.reverse else steps.source.size) if steps else None
        count = self._first.shape[0] if self._first else steps.route.batch if steps else 1
        is_batch = count != 1 or bool(whole.batched_steps()) or "N" in (whole.layout or "")
        labels = probe_labels(part, label, options, size, is_batch)
        if size and labels.size != size:
            frame = describe_frame("the steps' result" if whole.reverse else "the source", size)
            raise checks.size_mismatch(labels, frame, "Send labels of that size")
        if not rules.holds(labels.dtype.name, fill) or (labels.file_dtype.kind == "u" and fill < 0):
            detail = f"`label_fill` is {fill:g}, and `{label}` is {labels.file_dtype}."
            raise InvalidInputError(
                f"{detail} Give a value that it can hold.", code="invalid_option"
            )

        own = options.result_format(None if labels.format in _LOSSY else labels.format)
        if self._format:
            options = options.model_copy(update={"format": self._later_format(own)})
        else:
            is_lossy = (whole.format or labels.format) in (
                *_LOSSY,
                "exr",
            ) and not whole.return_matrix
            asked = {
                "format": own if is_lossy else whole.format,
                "return_matrix": whole.return_matrix,
            }
            options = self._as_first(options.model_copy(update=asked), labels)
        return Raster(options, Source(bytes_in(part), labels))

    def _plan_rows(self, name: str, values: np.ndarray[Any, Any], route: Route) -> Item:
        """Plan points or boxes, which the worker takes as an image of K rows of numbers."""
        axes, whole = len(route.size), self._options
        width = axes * (2 if name == "boxes" else 1)
        values = values if values.size else values.reshape(0, width)
        if values.shape[-1] != width:
            raise InvalidInputError(
                f"`{name}` has shape {values.shape}. Give K×{width} or N×K×{width}, with no "
                "scores or classes.",
                code="invalid_option",
            )
        if self._format:
            options = ChainOptions.unchecked(format=self._later_format("npy"))
        elif whole.format in PICTURE_FORMATS:
            detail = f"`format={whole.format}` cannot hold {name}. Use npz, or send an image too."
            raise InvalidInputError(detail, code="unwritable_result")
        else:
            self._format = whole.format or "npz"
            options = whole.unchecked(format=self._format, return_matrix=whole.return_matrix)

        rows = describe_rows(name, values)
        batch = checks.common_batch({name: rows.batch, "steps": route.batch})
        output = plan_output(rows, options, size=rows.size, batch=batch, is_batch=route.is_batch)
        checks.check_size(f"The result of `{name}`", 0, output.nbytes, self._parts.limits)
        along = 2 if route.is_straight else rules.OUTLINE_POINTS[axes]
        each = along**axes - (along - 2) ** axes if name == "boxes" else 1
        cost = replace(route, batch=batch).cost(Cost(0), (each * rows.size[0],))
        plan = Plan(name, {"route": route.keywords_for(with_maps=False)}, rows.size, cost)
        result = ImageArrays(output, route.matrices() if options.return_matrix else None)
        return Item((Source(memoryview(b""), rows), *route.fields), None, plan, result)
