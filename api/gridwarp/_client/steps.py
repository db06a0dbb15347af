"""A chain's steps in Python: `Steps` builds them, and their files are sent as parts."""

from collections.abc import Mapping, Sequence
from typing import Any, Self, Unpack

from numpy.typing import ArrayLike

from gridwarp._client import keywords
from gridwarp._client.inputs import (
    Calibration,
    LoadedPart,
    Source,
    StoredField,
    load_part,
    with_arrays_read,
)
from gridwarp.contract.chains import (
    FIELD_ID,
    STEP_KINDS,
    STEP_PARTS,
    ChainOptions,
    blaming_step,
    list_steps,
    moved_into_steps,
    op_of_step,
)

StepList = Sequence[Mapping[str, Any]] | str
"""`Steps`, a list of dicts like its own, or that as JSON."""


class Steps(list[dict[str, Any]]):
    """The steps of a chain, as a list of dicts. Each method gives a new list with one more.

    A method takes its op's field or camera, and its geometric options.

    Example::

        undistorted = gridwarp.Steps().reproject("left.yml")
        client.chain("frame.png", undistorted.transform(rotate=12).resize(width=640))
    """

    def warp(
        self,
        flow: Source,
        backward_flow: Source | None = None,
        **options: Unpack[keywords.WarpStep],
    ) -> Self:
        return self._then("warp", flow=flow, backward_flow=backward_flow, **options)

    def remap(self, map: Source, **options: Unpack[keywords.RemapStep]) -> Self:
        return self._then("remap", map=map, **options)

    def grid_sample(self, grid: Source, **options: Unpack[keywords.GridSampleStep]) -> Self:
        return self._then("grid-sample", grid=grid, **options)

    def transform(
        self, matrix: ArrayLike | None = None, **options: Unpack[keywords.TransformStep]
    ) -> Self:
        return self._then("transform", matrix=matrix, **options)

    def resize(self, **options: Unpack[keywords.ResizeStep]) -> Self:
        return self._then("resize", **options)

    def reproject(
        self,
        camera: Calibration,
        to_camera: Calibration | None = None,
        **options: Unpack[keywords.ReprojectStep],
    ) -> Self:
        return self._then("reproject", camera=camera, to_camera=to_camera, **options)

    def _then(self, op: str, **options: Any) -> Self:
        given = {name: value for name, value in options.items() if value is not None}
        return type(self)([*self, {"op": op, **given}])


def load_steps(steps: object, *, copy: bool = True) -> list[dict[str, Any]]:
    """Copy the steps, with each one's files read."""
    loaded = []
    for index, step in enumerate(list_steps(steps)):
        with blaming_step(index):
            names = STEP_KINDS[op_of_step(step)].parts
            loaded.append(own := with_arrays_read(step))
            for name in names:
                if not isinstance(own.get(name), bool | None):
                    own[name] = load_part(own[name], name, copy=copy)
    return loaded


def as_parts(arguments: Mapping[str, Any], *, copy: bool = True) -> dict[str, Any]:
    """Turn a chain's arguments into those of any op: parts beside options.

    An argument may also be named like `steps[1].flow` or `labels[0]`, as the command line does.
    """
    arguments = moved_into_steps(arguments)
    if numbered := [name for name in arguments if name.startswith("labels[")]:
        numbered.sort(key=lambda name: (len(name), name))
        arguments["labels"] = [arguments.pop(name) for name in numbered]
    steps = arguments["steps"] = load_steps(arguments["steps"], copy=copy)
    for step in steps:
        for position, name in enumerate(STEP_KINDS[op_of_step(step)].parts):
            if isinstance(part := step.get(name), LoadedPart):
                arguments[name], step[name] = [*arguments.get(name, ()), part], True
                step |= (part.stored._options.given() if part.stored else {}) | step
            elif position:
                step.setdefault(name, False)
    return arguments


def by_id(
    options: ChainOptions, parts: Mapping[str, Sequence[LoadedPart]], ids: Mapping[StoredField, str]
) -> tuple[ChainOptions, dict[str, Sequence[LoadedPart]]]:
    """Name each stored field in its step, and leave its part out."""
    left = {name: iter(parts.get(name, ())) for name in STEP_PARTS}
    steps, kept = [], dict(parts)
    for step in options.all_steps:
        name = STEP_KINDS[step.op].parts[:1]
        part = next(left[name[0]], None) if name and step.files.get(name[0]) is True else None
        if part and part.stored:
            files = {key: value for key, value in step.files.items() if key != name[0]}
            step = step._replace(files=files | {FIELD_ID: ids[part.stored]})
            kept[name[0]] = [each for each in kept[name[0]] if each.stored not in ids]
        steps.append(step)
    sent = {name: given for name, given in kept.items() if given}
    return options.model_copy(update={"steps": tuple(steps)}), sent
