"""`reproject`: a remap whose map follows from cameras, and is kept for the next frame."""

import hashlib
import math
from collections.abc import Iterator

import numpy as np

from gridwarp import InvalidInputError, TooLargeError
from gridwarp.contract.calls import Call, bytes_in
from gridwarp.contract.ops import CAMERA_PARTS
from gridwarp.contract.options import ReprojectOptions, SamplingOptions
from gridwarp_service.formats import Input, describe_map
from gridwarp_service.memory.fields import DERIVED, FieldStore
from gridwarp_service.ops._checks import wrong_axes
from gridwarp_service.ops._items import Recipe, Source, select
from gridwarp_service.ops._library import geometry, refusing_bad_geometry, rules
from gridwarp_service.ops._limits import check_size
from gridwarp_service.ops._plan import Plan, plan_sampling
from gridwarp_service.settings import Settings

_OF_THE_VIEW = ReprojectOptions.model_fields.keys() - SamplingOptions.model_fields.keys()
# Working out one pixel of a map takes as long as this many taps. A distorting pinhole's view
# takes Newton's method, which uses all of its steps near the lens's fold.
_TAPS_PER_PIXEL, _TAPS_THROUGH_A_LENS = 600, 6500


class ViewOptions(ReprojectOptions):
    """The options, with what their view settles."""

    shrink: float = 0


def plan(options: ViewOptions, image: Input, map: Input) -> Plan:
    used = *_OF_THE_VIEW, "shrink"
    return plan_sampling("remap", options, image, map.size, used, options.shrink)


def for_view(options: ReprojectOptions, view: geometry.View) -> ViewOptions:
    shrink = geometry.shrink_of_view(view) if options.antialias else 0
    antialias = rules.antialias_for(shrink, options.mode, is_panorama=bool(view.padding))
    settled = {"padding": view.padding or options.padding, "antialias": antialias, "shrink": shrink}
    return ViewOptions.model_construct(options.model_fields_set, **vars(options) | settled)


def find_view(call: Call, options: ReprojectOptions, image: Input, index: int) -> geometry.View:
    if len(image.size) != 2:
        raise wrong_axes("`reproject` is for 2-D images", image, "Send each slice as an image")
    names = (name for name in CAMERA_PARTS if name in call.parts)
    cameras = [_read_camera(call, name, options, index) for name in names]
    view = {name: getattr(options, name) for name in _OF_THE_VIEW - {"model", "side"}}
    part = image.encoded.picture.panorama if image.encoded.picture else None
    with refusing_bad_geometry():
        try:
            return geometry.plan_view((image.size[0], image.size[1]), *cameras, part=part, **view)
        except geometry.SizeError as error:
            raise InvalidInputError(str(error), code="size_mismatch") from None


def find_map(view: geometry.View, store: FieldStore, limits: Settings) -> Source:
    """The stored one, or else how to make it."""
    shape, dtype = view.map_shape, view.map_dtype
    check_size("The result", math.prod(shape[:2]), math.prod(shape) * dtype.itemsize, limits)
    id = DERIVED + hashlib.sha256(repr(view).encode()).hexdigest()
    map = describe_map(f"map[{id}]", dtype, shape)
    if stored := store.find(id):
        return Source(stored.values.data, map.detached(), id)

    def make(buffer: memoryview) -> Iterator[None]:
        return geometry.fill_map(view, np.ndarray(shape, dtype, buffer))

    taps = _TAPS_THROUGH_A_LENS if view.target.distorts else _TAPS_PER_PIXEL
    return Source(memoryview(b""), map, recipe=Recipe(id, make, taps * math.prod(map.size)))


def _read_camera(call: Call, name: str, options: ReprojectOptions, index: int) -> geometry.Camera:
    part, label = select(call, name, index)
    if len(file := bytes_in(part)) > geometry.MAX_CALIBRATION_BYTES:
        raise TooLargeError(
            f"`{label}` has {len(file):,} bytes, and a calibration may have "
            f"{geometry.MAX_CALIBRATION_BYTES:,}. Send it without its tables of views."
        )
    with refusing_bad_geometry("invalid_camera"):
        return geometry.read_camera(bytes(file), label, options.side, options.model)
