"""`reproject`: a remap whose map follows from cameras, and is kept for the next frame."""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gridwarp import InvalidInputError, TooLargeError
from gridwarp.contract.calls import bytes_in
from gridwarp.contract.ops import CAMERA_PARTS
from gridwarp.contract.options import ReprojectOptions, SamplingOptions
from gridwarp.contract.pictures import Panorama
from gridwarp_kernels import geometry, rules
from gridwarp_service.formats import Input, Output, describe_map
from gridwarp_service.memory.fields import DERIVED
from gridwarp_service.ops.checks import check_size, refusing_bad_geometry, wrong_axes
from gridwarp_service.ops.definition import OpDefinition, Parts, without_measures
from gridwarp_service.ops.plan import ImageArrays, Plan, Recipe, Source
from gridwarp_service.ops.warps import plan_sampling

_VIEW_OPTIONS = ReprojectOptions.model_fields.keys() - SamplingOptions.model_fields.keys()
# Computing one pixel of a map takes as long as this many taps. A view with lens distortion takes
# Newton's method, which needs all of its steps near the radius where the distortion folds back.
_TAPS_PER_PIXEL, _TAPS_THROUGH_A_LENS = 600, 6500


def _read(options: ReprojectOptions, parts: Parts, image: Input) -> tuple[geometry.View, Source]:
    if len(image.size) != 2:
        raise wrong_axes("`reproject` is for 2-D images", image, "Send each slice as an image")
    names = (name for name in CAMERA_PARTS if name in parts.call.parts)
    cameras = [_read_camera(options, parts, name) for name in names]
    asked = {name: vars(options)[name] for name in _VIEW_OPTIONS - {"model", "side"}}
    part = image.encoded.picture.panorama if image.encoded.picture else None
    with refusing_bad_geometry():
        try:
            view = geometry.plan_view((image.size[0], image.size[1]), *cameras, part=part, **asked)
        except geometry.SizeError as error:
            raise InvalidInputError(str(error), code="size_mismatch") from None
    return view, _find_map(view, parts)


def _read_camera(options: ReprojectOptions, parts: Parts, name: str) -> geometry.Camera:
    part, label = parts.select(name)
    if len(file := bytes_in(part)) > geometry.MAX_CALIBRATION_BYTES:
        raise TooLargeError(
            f"`{label}` has {len(file):,} bytes, and a calibration may have "
            f"{geometry.MAX_CALIBRATION_BYTES:,}. Send it without its tables of views."
        )
    with refusing_bad_geometry("invalid_camera"):
        return geometry.read_camera(bytes(file), label, options.side, options.model)


def _find_map(view: geometry.View, parts: Parts) -> Source:
    """Give the view's map from the store, or else a source with the recipe to make it."""
    shape, dtype = view.map_shape, view.map_dtype
    check_size("The result", math.prod(shape[:2]), math.prod(shape) * dtype.itemsize, parts.limits)
    id = DERIVED + hashlib.sha256(repr(view).encode()).hexdigest()
    map = describe_map(f"map[{id}]", dtype, shape)
    if stored := parts.store.find(id):
        return Source(stored.values.data, map.detached(), id)

    def make(buffer: memoryview) -> Iterator[None]:
        return geometry.fill_map(view, np.ndarray(shape, dtype, buffer))

    taps = _TAPS_THROUGH_A_LENS if view.target.distorts else _TAPS_PER_PIXEL
    return Source(memoryview(b""), map, recipe=Recipe(id, make, taps * math.prod(map.size)))


def _plan(options: ReprojectOptions, image: Input, view: geometry.View, map: Source) -> Plan:
    shrink = geometry.shrink_of_view(view) if options.antialias else 0
    antialias = rules.antialias_for(shrink, options.mode, is_panorama=bool(view.padding))
    settled = {"padding": view.padding or options.padding, "antialias": antialias}
    options = options.model_copy(update=settled)
    return plan_sampling("remap", options, image, map.input.size, _VIEW_OPTIONS, shrink)


def _describe(
    output: Output, plan: Plan, image: Input, view: geometry.View, map: Source
) -> ImageArrays:
    """Tag a panorama with the part of the sphere it shows, if it is cropped or was tagged."""
    was_tagged = (picture := image.encoded.picture) and picture.panorama
    if view.target.model != "equirect" or not (view.target.part or was_tagged):
        return without_measures(output)
    picture = replace(output.picture.unmeasured(), panorama=Panorama(*view.target.shown))
    return ImageArrays(replace(output, picture=picture, is_of_a_picture=True))


REPROJECT = OpDefinition(_read, _plan, _describe)
