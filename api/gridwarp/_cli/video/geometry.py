"""What an op's geometry means for a video: its pixels' shape, its projection and its sides."""

import re
from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction
from itertools import product
from typing import Any

import numpy as np

from gridwarp._cli.video.side_data import is_whole_equirect
from gridwarp._client.inputs import load_part
from gridwarp._video.appearance import Appearance
from gridwarp.contract.chains import CAMERA_PARTS, ChainOptions, in_step
from gridwarp.contract.errors import InvalidInputError
from gridwarp.contract.ops import Op

Size = tuple[int, int]
"""A width and a height."""
_Step = dict[str, Any]

_BY_A_FLOW, _BY_A_MAP = ("warp", "splat"), ("remap", "grid_sample")
_SIDES = "width", "height"


class Geometry:
    """An op as a list of steps, of which any but a chain has one."""

    def __init__(self, op: Op, arguments: Mapping[str, Any]) -> None:
        """Take the arguments of the first frame's call."""
        keywords = {k: v for k, v in arguments.items() if op.options.takes(k)}
        options, self._given_steps = op.options.parse(keywords), arguments.get("steps")
        self._is_pasted = "onto" in arguments
        self._steps = [{"op": op.name, **vars(options), **_cameras(arguments)}]
        if isinstance(options, ChainOptions):
            self._steps = [
                {"op": step.op, **vars(step.options)}
                | _cameras(
                    {k: arguments.get(in_step(n, k), step.files.get(k)) for k in CAMERA_PARTS}
                )
                for n, step in enumerate(options.all_steps)
            ]

    @property
    def is_one_whole_resize(self) -> bool:
        return len(self._steps) == 1 and _resizes_all(self._steps[0]) and not self._is_pasted

    @property
    def may_count_stored_pixels(self) -> bool:
        """Whether all steps have a field or a calibration, whose size says what it was made for."""
        return all(step["op"] in (*_BY_A_FLOW, *_BY_A_MAP, "reproject") for step in self._steps)

    @property
    def ends_in_a_map(self) -> bool:
        return self._steps[-1]["op"] in _BY_A_MAP

    def even_sides(self, size: Size, shape: Fraction | None) -> dict[str, Any]:
        """Give the options that make even each odd side that the caller left to the op.

        A whole picture gets those nearest to its `shape`, width over height. Any other grows.
        """
        sizing = [step for step in self._steps if _sets_a_size(step)]
        if self._is_pasted or not sizing or not _chooses_sides(last := sizing[-1]):
            return {}
        choices = (
            [side + 1, side - 1 or 2] if side % 2 and last[name] != side else [side]
            for name, side in zip(_SIDES, size, strict=True)
        )
        sizes = list(product(*choices))
        if shape and (_resizes_all(last) or (last["op"] == "reproject" and not last["fov"])):
            sizes.sort(key=lambda each: abs(Fraction(*each) - shape))
        if sizes[0] == size:
            return {}
        sides = dict(zip(_SIDES, sizes[0], strict=True))
        if self._given_steps:
            return {"steps": [*self._given_steps, {"op": "resize", **sides}]}
        if last["op"] != "resize":
            return sides
        fit = "stretch" if last["fit"] == "contain" else last["fit"]
        upscale = last["fit"] != "pad" or last["upscale"]
        return sides | {"scale": None, "fit": fit, "upscale": upscale}

    def result_of(self, source: Appearance, size: Size, counts_stored: bool) -> Appearance:
        """Describe a result of this stored size, given whether the op saw the stored pixels."""
        aspect, step = Fraction(1), self._steps[0]
        is_stretched = source.square_width != source.size[0]
        is_sized = step["op"] == "resize" and step["width"] and step["height"]
        if self.is_one_whole_resize and is_stretched and (is_sized or counts_stored):
            # As FFmpeg's `scale` does, this keeps the shape in which the clip is shown.
            aspect = source.pixel_aspect * Fraction(
                source.size[0] * size[1], source.size[1] * size[0]
            )
        elif counts_stored and not (self._is_pasted or any(map(_has_a_new_camera, self._steps))):
            aspect = source.pixel_aspect
        result = replace(source, size=size, pixel_aspect=aspect, crop=(0, 0, 0, 0))
        result = result.unstretched() if result.square_width == size[0] else result
        if not self.keeps_the_frame(source, result, or_turns_a_panorama=True):
            flat = {name: data for name, data in source.side_data.items() if name != "SPHERICAL"}
            return replace(result, side_data=flat)
        return result

    def keeps_the_frame(
        self, source: Appearance, result: Appearance, or_turns_a_panorama: bool = False
    ) -> bool:
        """Tell whether the result shows what the source does, from edge to edge."""
        old, new = (each.square_width / each.size[1] for each in (source, result))
        is_same_shape = abs(new / old - 1) <= 2 / min(result.size)

        def keeps(step: _Step) -> bool:
            if step["op"] == "resize":
                return _resizes_all(step) or (step["boxes"] is None and is_same_shape)
            if step["op"] == "transform":
                return is_same_shape and _only_shifts_or_flips(step)
            if step["op"] == "reproject":
                view = step["to_camera"] or (b"" if _has_a_new_camera(step) else step["camera"])
                return or_turns_a_panorama and _is_equirect(view)
            return step["op"] in _BY_A_FLOW or is_same_shape

        return not self._is_pasted and all(map(keeps, self._steps))

    def check_projection(self, source: Appearance) -> None:
        """Refuse to take a cubemap, or a part of the sphere, for all of an equirect."""
        spherical, camera = source.side_data.get("SPHERICAL"), self._steps[0].get("camera") or b""
        if spherical and not is_whole_equirect(spherical) and camera.strip().isalpha():
            raise InvalidInputError(
                "The video is tagged as a cubemap or a part of the sphere, and `equirect` means "
                "the whole. Give --camera a calibration that says which part it is.",
                code="invalid_camera",
            )


def _cameras(given: Mapping[str, Any]) -> dict[str, Any]:
    """Give the text of a step's cameras, or None for each that it lacks."""
    files = {name: given.get(name) for name in CAMERA_PARTS}
    return {
        k: load_part(v, k).content if v not in (None, True, False) else None
        for k, v in files.items()
    }


def _is_equirect(camera: bytes | None) -> bool:
    return bool(re.search(rb"(?i)\bequirect", camera or b""))


def _resizes_all(step: _Step) -> bool:
    return (
        step["op"] == "resize" and step["boxes"] is None and step["fit"] in ("stretch", "contain")
    )


def _has_a_new_camera(step: _Step) -> bool:
    """Tell whether a step takes the view of another camera than the source's own."""
    if step["op"] != "reproject":
        return False
    is_sized_panorama = _is_equirect(step["camera"]) and (step["width"] or step["height"])
    return bool(step["fov"] or step["to_camera"] or is_sized_panorama)


def _chooses_sides(step: _Step) -> bool:
    """Tell whether a step works out a side for itself, unless that side is given."""
    choosing = ("width", "height", "fov") if step["op"] == "reproject" else ("expand",)
    return step["op"] == "resize" or any(step.get(name) for name in choosing)


def _sets_a_size(step: _Step) -> bool:
    is_sized = any(step.get(name) for name in (*_SIDES, "to_camera"))
    return is_sized or step["op"] in _BY_A_MAP or _chooses_sides(step)


def _only_shifts_or_flips(transform: _Step) -> bool:
    if transform["matrix"] is None:
        return transform["points"] is None and not np.any(np.mod(transform["rotate"] or 0, 180))
    given = np.array(transform["matrix"])
    matrices = given.reshape(len(given) if given.ndim > 1 else 1, -1, 3)
    return bool(np.allclose(abs(matrices[..., :2]), np.eye(matrices.shape[1], 2)))
