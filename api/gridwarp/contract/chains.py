"""A chain's options, and its steps: each is an op with those of its options that move pixels."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Annotated, Any, NamedTuple, Self

from pydantic import BeforeValidator, Field, model_validator

from gridwarp.contract import options
from gridwarp.contract.errors import GridwarpError, InvalidInputError, TooLargeError
from gridwarp.contract.options import Numbers, Options, PastingOptions, Side, Ties
from gridwarp.contract.schema import Schema
from gridwarp.contract.spelling import (
    MovedBoxes,
    MovedPoints,
    rank_of,
    read_list,
    read_name,
    suggest,
)
from gridwarp.contract.suggestions import advise, owners_of

MAX_STEPS, MAX_STEPS_BYTES = 64, 2**20
FIELD_ID = "field_id"
CAMERA_PARTS = ("camera", "to_camera")
CAMERA_AS_TEXT = re.compile(r"\s*(\{|equirect(angular)?\s*$)", re.IGNORECASE)

_ON_VALUES = {*PastingOptions.model_fields, "return_matrix", "shrink_on_load"}
_ON_VALUES -= options.FieldOptions.model_fields.keys()
_OTHER_OPS = {
    **dict.fromkeys(("rotate", "flip", "affine", "warp_affine", "warp_perspective"), "transform"),
    **dict.fromkeys(("crop", "scale", "rescale", "letterbox"), "resize"),
    **dict.fromkeys(("undistort", "rectify"), "reproject"),
}
_IN_A_STEP = re.compile(r"steps\[(\d+)\]\.(\w+)")


class StepKind(NamedTuple):
    schema: type[Options]
    parts: tuple[str, ...] = ()
    """The files that it takes. It needs the first."""

    @property
    def has_field(self) -> bool:
        return bool(self.parts) and self.parts[0] not in CAMERA_PARTS

    @property
    def option_names(self) -> list[str]:
        unused = _ON_VALUES if self.has_field else Options.model_fields.keys() | _ON_VALUES
        return [name for name in self.schema.model_fields if name not in unused]

    @property
    def file_names(self) -> list[str]:
        return [*self.parts, *[FIELD_ID] * self.has_field]


STEP_KINDS: Mapping[str, StepKind] = {
    "warp": StepKind(options.WarpOptions, ("flow", "backward_flow")),
    "remap": StepKind(options.RemapOptions, ("map",)),
    "grid_sample": StepKind(options.GridSampleOptions, ("grid",)),
    "transform": StepKind(options.TransformOptions),
    "resize": StepKind(options.ResizeOptions),
    "reproject": StepKind(options.ReprojectOptions, CAMERA_PARTS),
}
STEP_PARTS = tuple(part for kind in STEP_KINDS.values() for part in kind.parts)


class Step(NamedTuple):
    op: str
    options: Options
    files: Mapping[str, str | bool]
    """What it says of its files: a `field_id`, a camera as text, or whether it takes a part."""

    @classmethod
    def parse(cls, given: object) -> Self:
        kind, values = STEP_KINDS[op := op_of_step(given)], dict(given)  # type: ignore[call-overload]
        del values["op"]
        files = {name: values.pop(name) for name in kind.file_names if name in values}
        known = [*kind.file_names, *kind.option_names]
        if stray := next((str(name) for name in values if read_name(str(name)) not in known), None):
            cure = advise(stray, known, _places_of_names())
            detail = f"{stray[:80]!r} is no option of {op} as a step.{cure}"
            detail += f" The step takes {', '.join(known)}."
            raise InvalidInputError(detail, code="unknown_field")
        files = {
            name: _read_file(name, value) for name, value in files.items() if value is not None
        }
        return cls(op, kind.schema.parse(values), files)

    def as_dict(self) -> dict[str, Any]:
        return {"op": self.op, **self.files, **self.options.given()}


@cache
def names_in_steps() -> Mapping[str, str]:
    """List, for each of the steps' files and options, the ops that take it."""
    kinds = {op.replace("_", "-"): kind for op, kind in STEP_KINDS.items()}
    return owners_of({op: kind.file_names + kind.option_names for op, kind in kinds.items()})


def _places_of_names() -> dict[str, str]:
    """Say where in a chain each of its files and options belongs."""
    places = {name: f"goes in a step of {ops}" for name, ops in names_in_steps().items()}
    for name in (*ChainOptions.model_fields, "image", "labels", "onto"):
        outside = "once, outside the steps"
        places[name] = f"{places[name]}, or {outside}" if name in places else f"goes {outside}"
    return places


def op_of_step(step: object) -> str:
    """Give the name of a step's op, however it is typed."""
    typed = step.get("op") if isinstance(step, Mapping) else None
    if (op := read_name(str(typed))) not in STEP_KINDS:
        ops = ", ".join(STEP_KINDS).replace("_", "-")
        cure = suggest(_OTHER_OPS.get(op, op), STEP_KINDS)
        found = f", not {str(typed)[:80]!r}.{cure}" if typed else "."
        raise InvalidInputError(
            f"It must be an object whose `op` is one of {ops}{found}", code="invalid_option"
        )
    return op


def _read_file(name: str, value: object) -> str | bool:
    if name in CAMERA_PARTS and isinstance(value, Mapping):
        return json.dumps(value)
    is_camera = name in CAMERA_PARTS and isinstance(value, str) and CAMERA_AS_TEXT.match(value)
    if isinstance(value, str) and (is_camera or name == FIELD_ID):
        return value.strip()
    if isinstance(value, bool) and name != FIELD_ID:
        return value
    raise InvalidInputError(
        f"`{name}` cannot stand in a step so. Leave it out and send the file as a part, since the "
        "service reads no paths. A camera may be an object or equirect, and a `field_id` is text.",
        code="invalid_option",
    )


@contextmanager
def blaming_step(index: int | None) -> Iterator[None]:
    """Start a refusal with the index of the step that it is about, if the call has steps."""
    try:
        yield
    except GridwarpError as error:
        if index is None:
            raise
        raise type(error)(f"`steps[{index}]`: {error}", code=error.code) from None


def list_steps(given: object) -> Sequence[Any]:
    """Give the steps as a list, from JSON if need be, without looking into any."""
    if isinstance(given, str | bytes):
        if len(given) > MAX_STEPS_BYTES:
            raise steps_too_long()
        try:
            given = json.loads(given)
        except (ValueError, RecursionError) as error:
            fault = "it is nested too deeply" if isinstance(error, RecursionError) else error
            raise _not_steps(f"is not JSON: {fault}") from None
    steps = [given] if isinstance(given, Mapping) else given
    if not isinstance(steps, list | tuple) or not steps:
        raise _not_steps("lists no step")
    if len(steps) > MAX_STEPS:
        raise TooLargeError(f"There are {len(steps):,} steps, and a chain may have {MAX_STEPS}.")
    return steps


def _read_steps(given: object) -> tuple[Step, ...]:
    steps = []
    for index, step in enumerate(list_steps(given)):
        with blaming_step(index):
            steps.append(Step.parse(step))
    return tuple(steps)


def _not_steps(fault: str) -> InvalidInputError:
    example = '[{"op": "transform", "rotate": 12}, {"op": "resize", "width": 640}]'
    return InvalidInputError(f"`steps` {fault}. Give a list like {example}.", code="invalid_option")


def steps_too_long() -> TooLargeError:
    return TooLargeError(f"`steps` is longer than {MAX_STEPS_BYTES:,} bytes. Send fewer at a time.")


def label_targets(count: int) -> list[str]:
    """Give the names by which so many `labels` parts come back."""
    return ["labels"] if count == 1 else [f"labels_{index}" for index in range(count)]


def in_step(index: int, name: str) -> str:
    """Name an option or a file of one step."""
    return f"steps[{index}].{name}"


def moved_into_steps(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Put each argument whose name is from `in_step` into its step."""
    steps = [dict(s) if isinstance(s, Mapping) else s for s in list_steps(arguments.get("steps"))]
    rest = {}
    for name, value in arguments.items():
        if place := _IN_A_STEP.fullmatch(name):
            steps[int(place[1])][place[2]] = value
        else:
            rest[name] = value
    return rest | {"steps": steps}


class ChainOptions(PastingOptions):
    """Options of `chain`. Those on values stand here, once for all the steps."""

    steps: Annotated[tuple[Any, ...], BeforeValidator(_read_steps)] | None = None
    """A JSON list. Each step has an `op` and that op's geometric options."""
    points: MovedPoints | None = None
    """[N×]K×2 points to move, with pixel centres at integers."""
    boxes: MovedBoxes | None = None
    """[N×]K×4 boxes to move: the left, top, right and bottom edges."""
    label_fill: Annotated[Numbers, Field(min_length=1)] = (0.0,)
    """The `fill` of the labels: one value, or one for each `labels` part."""
    source_size: (
        Annotated[tuple[Side, ...], BeforeValidator(read_list), Field(min_length=2, max_length=3)]
        | None
    ) = None
    """The source's width and height, where no image shows them."""
    reverse: bool = False
    """Takes the targets from the result's frame back to the source's."""
    antialias: bool | None = None  # type: ignore[assignment]
    """Filters over the whole chain's footprint. Left out, it does unless all steps are fields."""
    ties: Ties = "even"
    """How `nearest` rounds a half: to `even`, or `up`. With a resize among the steps, `up`."""
    return_matrix: bool = Field(False, description=options.RETURN_MATRIX)

    @classmethod
    def rank_of_one(cls, name: str) -> int | None:
        return 2 if name in ("points", "boxes") else None

    @classmethod
    def of_one_step(cls, op: str, given: Schema) -> Self:
        """Express an op's options as those of a chain."""
        kind, values = STEP_KINDS[op], given.given()
        own = {name: values.pop(name) for name in kind.option_names if name in values}
        return cls.unchecked(steps=(Step(op, kind.schema.unchecked(**own), {}),), **values)

    @property
    def all_steps(self) -> tuple[Step, ...]:
        return self.steps or ()

    @property
    def returns_matrix(self) -> bool:
        return self.return_matrix

    @property
    def leaves_pages_open(self) -> bool:
        return not self.layout and any(step.options.leaves_pages_open for step in self.all_steps)

    def given(self) -> dict[str, Any]:
        return super().given() | {"steps": json.dumps([step.as_dict() for step in self.all_steps])}

    def batched(self) -> dict[str, tuple[Any, ...]]:
        own = {"points": self.points, "boxes": self.boxes}
        return self.batched_steps() | {k: v for k, v in own.items() if v and rank_of(v) > 2}

    def batched_steps(self) -> dict[str, tuple[Any, ...]]:
        """Give the steps' options that hold N arrays, each of which makes a result."""
        return {
            in_step(index, name): array
            for index, step in enumerate(self.all_steps)
            for name, array in step.options.batched().items()
        }

    def with_values(self, values: Mapping[str, Any]) -> Self:
        return self.parse(moved_into_steps({**self.given(), **values}))

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.steps is None:
            raise _not_steps("is missing")
        return self
