"""`reproject`: a remap whose map follows from cameras.

A front makes a lens's map, which is then kept for the next frame. A panorama's view often changes
with every frame, so the worker makes its map by a kernel.
"""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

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
from gridwarp_service.ops.cost import view_work, with_panorama_map
from gridwarp_service.ops.definition import OpDefinition, Parts, without_measures
from gridwarp_service.ops.plan import ImageArrays, Plan, Recipe, Source
from gridwarp_service.ops.warps import plan_sampling

_Views = tuple[geometry.View, ...]
_OWN_OPTIONS = ReprojectOptions.model_fields.keys() - SamplingOptions.model_fields.keys()


class _WorkersMap(NamedTuple):
    """A map that the worker makes. It may keep the last two, if they are small enough."""

    may_be_kept: bool


_Map = Source | _WorkersMap


def _read(options: ReprojectOptions, parts: Parts, image: Input) -> tuple[_Views, _Map]:
    """Read the views, and find their map unless the worker is to make it."""
    which = geometry.ViewMap(views := read_views(options, parts, image))
    if which.is_of_a_panorama and not parts.call.op.is_backward:
        _check_map(which, parts)
        return views, _WorkersMap(4 * which.nbytes <= parts.limits.max_map_cache_bytes)
    return views, find_map(which, parts)


def read_views(
    options: ReprojectOptions, parts: Parts, image: Input, canvas: tuple[int, ...] | None = None
) -> _Views:
    """Read the cameras, and plan a view for each rotation. `canvas` is the size of any `onto`."""
    if len(image.size) != 2:
        raise wrong_axes("`reproject` is for 2-D images", image, "Send each slice as an image")
    names = (name for name in CAMERA_PARTS if name in parts.call.parts)
    files = dict(_calibration_file(parts, name) for name in names)
    choice = geometry.CameraChoice(options.side, options.model, options.camera_name)
    with refusing_bad_geometry("invalid_camera"):
        cameras = geometry.read_cameras(files, choice)
    used = {*choice._fields, "feather"}
    asked = {name: vars(options)[name] for name in _OWN_OPTIONS - used}
    asked["part"] = image.encoded.picture.panorama if image.encoded.picture else None
    asked["canvas"] = canvas if canvas and len(canvas) == 2 else None
    with refusing_bad_geometry():
        try:
            return geometry.plan_views((image.size[0], image.size[1]), *cameras, **asked)
        except geometry.SizeError as error:
            raise InvalidInputError(str(error), code="size_mismatch") from None


def _calibration_file(parts: Parts, name: str) -> tuple[str, bytes]:
    """Give what errors call a camera's part, and its bytes."""
    part, label = parts.select(name)
    if len(file := bytes_in(part)) > geometry.MAX_CALIBRATION_BYTES:
        raise TooLargeError(
            f"`{label}` has {len(file):,} bytes, and a calibration may have "
            f"{geometry.MAX_CALIBRATION_BYTES:,}. Send it without its tables of views or frames."
        )
    return label, bytes(file)


def find_map(which: geometry.ViewMap, parts: Parts) -> Source:
    """Give a map from the store, or else a source with the recipe to make it."""
    shape, dtype, pixels = which.shape, which.dtype, _check_map(which, parts)
    id = DERIVED + hashlib.sha256(repr(which).encode()).hexdigest()
    map = describe_map(f"map[{id}]", dtype, shape)
    if stored := parts.store.find(id):
        return Source(stored.values.data, map.detached(), id)

    def make(buffer: memoryview) -> Iterator[None]:
        return which.fill(np.ndarray(shape, dtype, buffer))

    return Source(memoryview(b""), map, recipe=Recipe(id, make, view_work(which.views[0]) * pixels))


def _check_map(which: geometry.ViewMap, parts: Parts) -> int:
    """Refuse a map that is over the limits, and count its nodes."""
    pixels = len(which.views) * math.prod(which.views[0].size) // which.spacing**2
    check_size("The result", pixels, which.nbytes, parts.limits)
    return pixels


def _plan(options: ReprojectOptions, image: Input, views: _Views, found: _Map) -> Plan:
    shrink = max(map(geometry.shrink_of_view, views)) if options.antialias else 0
    antialias = rules.antialias_for(shrink, options.mode, is_panorama=bool(views[0].padding))
    settled = {"padding": views[0].padding or options.padding, "antialias": antialias}
    options = options.model_copy(update=settled)
    plan = plan_sampling("remap", options, image, views[0].size, _OWN_OPTIONS, shrink)
    if isinstance(found, Source):
        return plan
    cost = with_panorama_map(plan.cost, geometry.ViewMap(views))
    return plan._replace(keywords=plan.keywords | {"views": (views, found.may_be_kept)}, cost=cost)


def _describe(output: Output, plan: Plan, image: Input, views: _Views, _: _Map) -> ImageArrays:
    """Tag a panorama with the part of the sphere it shows, if it is cropped or was tagged."""
    view = views[0]
    was_tagged = (picture := image.encoded.picture) and picture.panorama
    if view.target.model != "equirect" or not (view.target.part or was_tagged):
        return without_measures(output)
    picture = replace(output.picture.unmeasured(), panorama=Panorama(*view.target.shown))
    return ImageArrays(replace(output, picture=picture, is_of_a_picture=True))


REPROJECT = OpDefinition(_read, _plan, _describe)
