"""One spec for each op. The routes, OpenAPI, gRPC methods and commands all follow from these."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal

from pydantic.alias_generators import to_pascal

from gridwarp.contract import options
from gridwarp.contract.chains import CAMERA_PARTS as CAMERA_PARTS
from gridwarp.contract.chains import FIELD_ID as FIELD_ID
from gridwarp.contract.chains import STEP_PARTS, ChainOptions, names_in_steps
from gridwarp.contract.errors import InvalidInputError
from gridwarp.contract.schema import Schema
from gridwarp.contract.suggestions import advise, owners_of

OpName = Literal["warp", "remap", "grid_sample", "transform", "resize", "splat", "reproject"]
FlowOpName = Literal["flow_compose", "flow_invert", "flow_resize"]


@dataclass(frozen=True)
class Op:
    """Something that the service does."""

    name: str
    summary: str
    description: str
    parts: Mapping[str, str]
    """The files or arrays that it takes, each with what it holds."""
    options: type[Schema]
    gives: Literal["image", "targets", "flow", "gradients", "field_id", "drawing"] = "image"
    field: str | None = None
    """The part that holds its coordinates, for which `field_id` can stand."""
    optional_parts: tuple[str, ...] = ()

    def __hash__(self) -> int:
        return hash(self.name)  # The generated hash would fail on `parts`.

    @property
    def is_backward(self) -> bool:
        return self.gives == "gradients"

    @property
    def has_results(self) -> bool:
        """Whether a worker runs it."""
        return self.gives not in ("field_id", "drawing")

    @property
    def subject(self) -> str:
        """The name of its first part, such as `image`. Each part of that name gives a result."""
        return next(iter(self.parts))

    @property
    def route(self) -> str:
        """Its path after `/v1/`, and its name in metrics and logs."""
        if self.gives == "field_id":
            return "fields"
        return self.name.replace("_", "-") + ("/backward" if self.is_backward else "")

    @property
    def method(self) -> str:
        """Its gRPC method, whose request message is named after it."""
        return "Backward" if self.is_backward else to_pascal(self.name)

    @property
    def required_parts(self) -> list[str]:
        return [part for part in self.parts if part not in self.optional_parts]

    def takes_option(self, name: str) -> bool:
        return self.options.takes(name) or (name == FIELD_ID and self.field is not None)

    @property
    def option_names(self) -> list[str]:
        return sorted(filter(self.takes_option, (*self.options.model_fields, FIELD_ID)))

    def places_of_names(self) -> dict[str, str]:
        """Say where each part and option of any op belongs, for a caller of this one."""
        places = {name: f"is for {ops}" for name, ops in _ops_by_name().items()}
        if self.gives == "targets":
            places |= {name: f"goes in a step of {ops}" for name, ops in names_in_steps().items()}
        return places

    def unknown_name(self, name: str) -> InvalidInputError:
        """Build the error for a name that is neither a part nor an option of this op."""
        if self.is_backward and name == "onto":
            detail = "The service has no gradients with `onto`. The PyTorch library has them."
            return InvalidInputError(detail, code="unknown_field")
        known = self.option_names
        advice = advise(name, [*self.parts, *known], self.places_of_names())
        return InvalidInputError(
            f"Unknown field {name[:80]!r}.{advice} "
            f"{self.route} takes the parts {', '.join(self.parts)} "
            f"and the options {', '.join(known)}.",
            code="unknown_field",
        )


_IMAGE = {"image": "A picture or a tensor; repeat the part to get a ZIP of results"}
_FLOW = {"flow": "A (u, v[, w]) offset in pixels for each pixel of the image"}
_MAP = {"map": "An (x, y[, z]) position in the image for each pixel of the result"}
_GRID = {"grid": "An (x, y[, z]) position from -1 to 1 for each pixel of the result"}
_WEIGHT = {"weight": "A number for each pixel of the image, for `linear`, `softmax` and `max`"}
_BACKWARD_FLOW = {"backward_flow": "The flow the other way, which tells what is occluded"}
_CAMERAS = {
    "camera": "The image's camera: a calibration file, or the word equirect",
    "to_camera": "The camera to see with, likewise",
}
_ONTO = {"onto": "An image to lay the results on, in order, by their masks and alpha"}
_FIRST_FLOW = {"flow": "The flow from frame 1 to frame 2"}
_GRAD = {"grad": "The gradient of a loss by the op's result, shaped as that result"}

OPS: Mapping[str, Op] = {
    op.name: op
    for op in (
        Op(
            "warp",
            "Warp an image by an optical flow",
            "The result is out[y, x] = image[y + v, x + u].",
            _IMAGE | _FLOW | _BACKWARD_FLOW,
            options.WarpOptions,
            field="flow",
            optional_parts=("backward_flow",),
        ),
        Op(
            "remap",
            "Sample an image at pixel coordinates",
            "The result has the map's size.",
            _IMAGE | _MAP,
            options.RemapOptions,
            field="map",
        ),
        Op(
            "grid_sample",
            "Sample an image at normalised coordinates",
            "The coordinates run from -1 to 1, as in PyTorch.",
            _IMAGE | _GRID,
            options.GridSampleOptions,
            field="grid",
        ),
        Op(
            "transform",
            "Warp an image by a matrix",
            "Give a source-to-destination matrix, pairs of points, or an angle.",
            _IMAGE | _ONTO,
            options.TransformOptions,
            optional_parts=("onto",),
        ),
        Op(
            "resize",
            "Resize an image",
            "Give a width, a height or both, or else a scale. N boxes give N results.",
            _IMAGE,
            options.ResizeOptions,
        ),
        Op(
            "splat",
            "Push an image's pixels along an optical flow",
            "Each pixel moves from image[y, x] to out[y + v, x + u].",
            _IMAGE | _FLOW | _WEIGHT,
            options.SplatOptions,
            field="flow",
            optional_parts=("weight",),
        ),
        Op(
            "reproject",
            "See an image through another camera",
            "It undistorts, rectifies, and takes views from a fisheye or a panorama.",
            _IMAGE | _CAMERAS | _ONTO,
            options.ReprojectOptions,
            optional_parts=("to_camera", "onto"),
        ),
    )
}
FLOW_OPS: Mapping[str, Op] = {
    op.name: op
    for op in (
        Op(
            "flow_compose",
            "Chain two flows",
            "The flows from frame 1 to 2 and from 2 to 3 give the flow from 1 to 3.",
            _FIRST_FLOW | {"then": "The flow from frame 2 to frame 3"},
            options.FlowResultOptions,
            gives="flow",
            field="flow",
        ),
        Op(
            "flow_invert",
            "Reverse a flow",
            "The result is the flow from frame 2 to frame 1. It is unknown where no vector lands.",
            _FIRST_FLOW,
            options.FlowResultOptions,
            gives="flow",
            field="flow",
        ),
        Op(
            "flow_resize",
            "Resize a flow, and its vectors with it",
            "With no size, it only converts the file.",
            _FIRST_FLOW,
            options.FlowResizeOptions,
            gives="flow",
            field="flow",
        ),
    )
}
BACKWARD: Mapping[str, Op] = {
    name: replace(
        op,
        summary=f"The gradients of {op.route}",
        description="There is a gradient for each input, in that input's shape.",
        parts={part: text for part, text in op.parts.items() if part != "onto"} | _GRAD,
        gives="gradients",
    )
    for name, op in OPS.items()
}
_CHAIN_PARTS = {
    "image": "A picture or a tensor, which is filtered by `mode`",
    "labels": "Classes, instances or depth, of the image's size and never blended; it may repeat",
    **_ONTO,
    **{
        part: f"For the next step that takes one: {text[0].lower()}{text[1:]}"
        for part, text in (_FLOW | _BACKWARD_FLOW | _MAP | _GRID | _CAMERAS).items()
    },
}
CHAIN = Op(
    "chain",
    "Move an image, its labels, points and boxes through several steps",
    "The steps apply in order, but the image is sampled once. Each of the four is optional.",
    _CHAIN_PARTS,
    ChainOptions,
    gives="targets",
    optional_parts=tuple(_CHAIN_PARTS),
)
STORE_FIELD = Op(
    "store_field",
    "Store a field, for later requests to name by `field_id`",
    "The store is a cache: when a request gets `field_not_stored`, store the field again.",
    {"field": "A flow, map or grid"},
    options.FieldOptions,
    gives="field_id",
)
FLOW_VIEW = Op(
    "flow_view",
    "Draw a flow in colour",
    "On the Middlebury colour wheel hue is direction, saturation is length, and unknown is black.",
    _FLOW,
    options.FlowViewOptions,
    gives="drawing",
)
ALL_OPS = (*OPS.values(), CHAIN, *FLOW_OPS.values(), *BACKWARD.values(), STORE_FIELD, FLOW_VIEW)


@cache
def _ops_by_name() -> Mapping[str, str]:
    """List, for each part and option, the ops that take it."""
    names = {op.route: (*op.parts, *op.option_names) for op in ALL_OPS if not op.is_backward}
    names["chain"] = tuple(name for name in names["chain"] if name not in STEP_PARTS)
    return owners_of(names | {"an op's gradients": _GRAD})
