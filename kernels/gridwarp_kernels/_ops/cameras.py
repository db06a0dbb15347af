"""Checks a reprojection's cameras and options, and keeps the maps of the last few views."""

import os
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from gridwarp_kernels import _backends
from gridwarp_kernels._ops.checks import (
    ArgumentError,
    as_array,
    check_image,
    check_size,
    choose_backend,
    one_of,
)
from gridwarp_kernels._options import Backend, CameraModel, CameraResize, StereoSide
from gridwarp_kernels._tasks.panoramas import PanoramaMap
from gridwarp_kernels._tasks.progress import between_steps
from gridwarp_kernels.geometry import (
    CameraChoice,
    PanoramaRays,
    View,
    ViewMap,
    plan_views,
    read_cameras,
)

Calibration: TypeAlias = Mapping[str, Any] | str | os.PathLike[str] | bytes


def plan_cameras(
    image: Tensor,
    canvas: Sequence[int] | None,
    camera: Calibration,
    to_camera: Calibration | None = None,
    *,
    model: CameraModel | None = None,
    side: StereoSide | None = None,
    camera_name: str | None = None,
    camera_resize: CameraResize | None = None,
    fov: float | None = None,
    width: int | None = None,
    height: int | None = None,
    yaw: float = 0.0,
    pitch: float = 0.0,
    roll: float = 0.0,
    rotation: ArrayLike | None = None,
) -> tuple[View, ...]:
    """Plan the views that `reproject`'s geometric options ask for. `canvas` is `onto`'s size."""
    if check_image(image) != 2:
        raise ArgumentError("reproject is for 2-D images, N×C×H×W")
    check_size([each for each in (height, width) if each is not None])
    choice = CameraChoice(
        side and one_of("side", side, StereoSide),
        model and one_of("model", model, CameraModel),
        None if camera_name is None else str(camera_name),
    )
    given = {"camera": camera} | ({} if to_camera is None else {"to_camera": to_camera})
    return plan_views(
        (image.shape[2], image.shape[3]),
        *read_cameras({name: _content(each) for name, each in given.items()}, choice),
        canvas=canvas,
        camera_resize=camera_resize and one_of("camera_resize", camera_resize, CameraResize),
        fov=fov,
        width=width,
        height=height,
        yaw=yaw,
        pitch=pitch,
        roll=roll,
        rotation=as_array(rotation),
    )


def _content(given: Calibration) -> bytes | Mapping[str, Any]:
    if isinstance(given, str) and (given == "equirect" or given.lstrip().startswith("{")):
        return given.encode()
    return Path(given).read_bytes() if isinstance(given, str | os.PathLike) else given


@lru_cache(maxsize=8)
def kept_map(which: ViewMap, device: torch.device, backend: Backend) -> Tensor:
    """Make a map, or return it if it is among the last few."""
    # One that was made under inference mode could never take part in a gradient.
    with torch.inference_mode(False):
        return make_map(which, device, backend)


def make_map(which: ViewMap, device: torch.device, backend: Backend) -> Tensor:
    """Make a map: by a kernel on the device for a panorama's views, and otherwise on the host."""
    backend = choose_backend(backend, device)
    if backend == "reference" or not which.is_of_a_panorama:
        map = np.empty(which.shape, which.dtype)
        for _ in which.fill(map):
            between_steps()
        return torch.from_numpy(map).to(device)
    out = torch.empty(which.shape, dtype=getattr(torch, which.dtype.name), device=device)
    tables = (torch.from_numpy(np.ascontiguousarray(each)) for each in PanoramaRays.of(which.views))
    if device.type == "cuda":
        tables = (each.pin_memory().to(device, non_blocking=True) for each in tables)
    views = (each.expand(*out.shape[:-1], -1) for each in tables)
    _backends.panorama_map(backend, PanoramaMap(out, *views))
    return out
