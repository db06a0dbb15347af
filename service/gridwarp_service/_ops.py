"""The table of ops: each one's parts, its options, and how they become a kernel call."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from gridwarp._errors import InvalidInputError
from gridwarp._schemas import (
    GridSampleOptions,
    Options,
    RemapOptions,
    ResizeOptions,
    SamplingOptions,
    TransformOptions,
    WarpOptions,
)
from gridwarp_service._formats import Input


class Plan(NamedTuple):
    """What the headers and options decide about one kernel call."""

    size: tuple[int, ...]
    """The result's (height, width)."""
    keywords: dict[str, Any]
    scratch_pixels: int = 0
    """The size of an intermediate image, which the limits cover too."""


@dataclass(frozen=True)
class Op:
    """One operation, as every transport sees it."""

    name: str
    """Also the name of its function in the kernel library."""
    summary: str
    options: type[Options]
    fields: Mapping[str, str]
    """The file parts beside `image`, each with what it holds."""
    plan: Callable[..., Plan]
    """Takes the options, the image and the fields; refuses those that do not fit together."""

    @property
    def parts(self) -> tuple[str, ...]:
        return ("image", *self.fields)

    def refuse_name(self, name: str) -> InvalidInputError:
        """The error for a name that is neither a part nor an option of this op."""
        return InvalidInputError(
            f"Unknown field {name[:80]!r}. {self.name} takes the parts {', '.join(self.parts)} "
            f"and the options {', '.join(sorted(self.options.model_fields))}.",
            code="unknown_field",
        )


def _plan_warp(options: WarpOptions, image: Input, flow: Input) -> Plan:
    if flow.size != image.size:
        raise InvalidInputError(
            f"`{flow.part}` is {_spell(flow.size)} but `{image.part}` is {_spell(image.size)}. "
            "Send a flow of the image's size.",
            code="size_mismatch",
        )
    if options.disparity is None:
        _need_vectors(flow, "Set `disparity` to left or right if it is a disparity")
    elif flow.channels != 1:
        raise InvalidInputError(
            f"`disparity` is for one-channel fields; `{flow.part}` holds vectors. Leave it out.",
            code="invalid_option",
        )
    return Plan(image.size, _sampling(options, image, "flow_scale", "disparity"))


def _plan_remap(options: RemapOptions, image: Input, map: Input) -> Plan:
    _need_vectors(map)
    return Plan(map.size, _sampling(options, image))


def _plan_grid_sample(options: GridSampleOptions, image: Input, grid: Input) -> Plan:
    _need_vectors(grid)
    return Plan(grid.size, _sampling(options, image, "align_corners"))


def _plan_transform(options: TransformOptions, image: Input) -> Plan:
    height, width = options.height or image.size[0], options.width or image.size[1]
    keywords = _sampling(options, image, "matrix", "inverse") | {"height": height, "width": width}
    return Plan((height, width), keywords)


def _plan_resize(options: ResizeOptions, image: Input) -> Plan:
    given = (options.height, options.width)
    scale = options.scale or next(
        new / old for new, old in zip(given, image.size, strict=True) if new
    )
    size = tuple(
        new or max(1, math.floor(old * scale + 0.5))
        for new, old in zip(given, image.size, strict=True)
    )
    keywords = _pick(options, "mode", "antialias", "align_corners") | {"size": size}
    # The horizontal pass comes first, and leaves the old height with the new width.
    return Plan(size, keywords, scratch_pixels=image.size[0] * size[1])


def _sampling(options: SamplingOptions, image: Input, *own: str) -> dict[str, Any]:
    if len(options.fill) not in (1, image.channels):
        raise InvalidInputError(
            f"`fill` has {len(options.fill)} values, but `{image.part}` has {image.channels} "
            "channels. Give one value, or one for each channel.",
            code="invalid_option",
        )
    return _pick(options, "mode", "padding", "fill", *own)


def _pick(options: Options, *names: str) -> dict[str, Any]:
    return {name: getattr(options, name) for name in names}


def _need_vectors(field: Input, cure: str = "Send H×W×2") -> None:
    if field.channels != len(field.size):
        detail = f"`{field.part}` has one value for each pixel, not a vector. {cure}."
        raise InvalidInputError(detail, code="invalid_field")


def _spell(size: tuple[int, ...]) -> str:
    return "×".join(map(str, reversed(size)))


OPS: Mapping[str, Op] = {
    op.name: op
    for op in (
        Op(
            "warp",
            "Warp an image by an optical flow",
            WarpOptions,
            {"flow": "A (u, v) offset in pixels for each pixel of the image"},
            _plan_warp,
        ),
        Op(
            "remap",
            "Sample an image at pixel coordinates",
            RemapOptions,
            {"map": "An (x, y) position in the image for each pixel of the result"},
            _plan_remap,
        ),
        Op(
            "grid_sample",
            "Sample an image at normalised coordinates",
            GridSampleOptions,
            {"grid": "An (x, y) position from -1 to 1 for each pixel of the result"},
            _plan_grid_sample,
        ),
        Op("transform", "Warp an image by a matrix", TransformOptions, {}, _plan_transform),
        Op("resize", "Resize an image", ResizeOptions, {}, _plan_resize),
    )
}
