"""The table of ops: each one's parts, its options, and how they become a kernel call."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from gridwarp import _schemas as schemas
from gridwarp._errors import InvalidInputError
from gridwarp_service import _plans

FIELD_ID = "field_id"
FIELD_PARTS = ("flow", "map", "grid")
"""The parts for which `field_id` can stand."""


@dataclass(frozen=True)
class Form:
    """The files and options that one route takes."""

    name: str
    summary: str
    options: type[schemas.Schema]
    parts: Mapping[str, str]
    """The files' names, each with what it holds."""

    @property
    def route(self) -> str:
        return self.name.replace("_", "-")

    @property
    def storable_part(self) -> str | None:
        """The part for which `field_id` can stand, if there is one."""
        return None

    def takes_option(self, name: str) -> bool:
        return self.options.takes(name) or (name == FIELD_ID and self.storable_part is not None)

    def refuse_name(self, name: str) -> InvalidInputError:
        """The error for a name that is neither a part nor an option here."""
        options = sorted(filter(self.takes_option, (*self.options.model_fields, FIELD_ID)))
        return InvalidInputError(
            f"Unknown field {name[:80]!r}.{schemas.suggest(name, [*self.parts, *options])} "
            f"{self.route} takes the parts {', '.join(self.parts)} "
            f"and the options {', '.join(options)}.",
            code="unknown_field",
        )


@dataclass(frozen=True)
class Op(Form):
    """One operation, as every transport sees it. Its name is that of its kernel function."""

    options: type[schemas.Options]
    plan: Callable[..., _plans.Plan]
    """Takes the options, the image and the fields; refuses those that do not fit together."""
    is_backward: bool = False

    @property
    def route(self) -> str:
        return f"{super().route}/backward" if self.is_backward else super().route

    @property
    def storable_part(self) -> str | None:
        return next((part for part in self.parts if part in FIELD_PARTS), None)

    @property
    def required_parts(self) -> list[str]:
        return [part for part in self.parts if part != "weight"]


_IMAGE = {"image": "A picture or a tensor; repeat the part to get a ZIP of results"}
_FLOW = {"flow": "A (u, v[, w]) offset in pixels for each pixel of the image"}
_MAP = {"map": "An (x, y[, z]) position in the image for each pixel of the result"}
_GRID = {"grid": "An (x, y[, z]) position from -1 to 1 for each pixel of the result"}
_WEIGHT = {"weight": "A number for each pixel of the image, for `linear` and `softmax`"}
_GRAD = {"grad": "The gradient of a loss by the op's result, shaped as that result"}

OPS: Mapping[str, Op] = {
    op.name: op
    for op in (
        Op(
            "warp",
            "Warp an image by an optical flow",
            schemas.WarpOptions,
            _IMAGE | _FLOW,
            _plans.warp,
        ),
        Op(
            "remap",
            "Sample an image at pixel coordinates",
            schemas.RemapOptions,
            _IMAGE | _MAP,
            _plans.remap,
        ),
        Op(
            "grid_sample",
            "Sample an image at normalised coordinates",
            schemas.GridSampleOptions,
            _IMAGE | _GRID,
            _plans.grid_sample,
        ),
        Op(
            "transform",
            "Warp an image by a matrix",
            schemas.TransformOptions,
            _IMAGE,
            _plans.transform,
        ),
        Op("resize", "Resize an image", schemas.ResizeOptions, _IMAGE, _plans.resize),
        Op(
            "splat",
            "Push an image's pixels along an optical flow",
            schemas.SplatOptions,
            _IMAGE | _FLOW | _WEIGHT,
            _plans.splat,
        ),
    )
}

BACKWARD: Mapping[str, Op] = {
    name: replace(
        op, summary=f"The gradients of {op.route}", parts={**op.parts, **_GRAD}, is_backward=True
    )
    for name, op in OPS.items()
}

STORE_FIELD = Form(
    "fields",
    "Store a field, for later requests to name by `field_id`",
    schemas.FieldOptions,
    {"field": "A flow, map or grid"},
)
VIEW_FLOW = Form("flow_view", "Draw a flow in colour", schemas.FlowViewOptions, _FLOW)
