"""`reproject`: a remap whose map follows from two cameras."""

import os
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from gridwarp_kernels import rules
from gridwarp_kernels._ops.checks import ArgumentError, as_array, check_image, check_size, one_of
from gridwarp_kernels._ops.values import Sampled
from gridwarp_kernels._ops.warp import remap
from gridwarp_kernels._options import CameraModel, CameraResize, Mode, Padding, StereoSide
from gridwarp_kernels.geometry import Camera, View, fill_map, plan_view, read_camera, shrink_of_view

Calibration: TypeAlias = Mapping[str, Any] | str | os.PathLike[str] | bytes


def reproject(
    image: Tensor,
    camera: Calibration,
    to_camera: Calibration | None = None,
    *,
    model: CameraModel | None = None,
    side: StereoSide | None = None,
    camera_resize: CameraResize | None = None,
    fov: float | None = None,
    width: int | None = None,
    height: int | None = None,
    yaw: float = 0.0,
    pitch: float = 0.0,
    roll: float = 0.0,
    rotation: ArrayLike | None = None,
    mode: Mode = "bilinear",
    padding: Padding | Sequence[Padding] | None = None,
    antialias: bool = True,
    **options: Any,
) -> Sampled:
    """Render what another camera at the same place sees: by default, the same one undistorted.

    The last few maps are kept, so later frames cost a `remap`, whose `options` this takes.

    Args:
        image: N×C×H×W.
        camera: A calibration file's path or bytes, a dict of its entries, or "equirect".
            A cropped panorama's is a dict of "model": "equirect" and its six GPano tags.
        to_camera: The camera to see with, likewise.
        model: Whether four distortion coefficients are a "pinhole"'s or a "fisheye"'s.
        side: Which camera of a stereo file.
        camera_resize: "scale" if `camera` was calibrated at another resolution of the same view.
        fov: With `width` and `height`, makes a pinhole to see with: degrees across.
        yaw: Degrees by which the view turns right; `pitch` turns it up, and `roll` clockwise.
        rotation: In place of those, 3×3 as OpenCV's `R`.
        antialias: Filters where the view shrinks the image. Turn it off for OpenCV's pixels.

    Example:
        >>> panorama = torch.arange(8.0).expand(1, 1, 4, 8)
        >>> reproject(panorama, "equirect", yaw=90)[0, 0, 1].round()
        tensor([2., 3., 4., 5., 6., 7., 0., 1.])
    """
    if check_image(image) != 2:
        raise ArgumentError("reproject is for 2-D images, N×C×H×W")
    check_size([each for each in (height, width) if each is not None])
    how = side and one_of("side", side, StereoSide), model and one_of("model", model, CameraModel)
    view = plan_view(
        (image.shape[2], image.shape[3]),
        _read(camera, "camera", *how),
        None if to_camera is None else _read(to_camera, "to_camera", *how),
        camera_resize=camera_resize and one_of("camera_resize", camera_resize, CameraResize),
        fov=fov,
        width=width,
        height=height,
        yaw=yaw,
        pitch=pitch,
        roll=roll,
        rotation=as_array(rotation),
    )
    if antialias:
        shrink, mode = shrink_of_view(view), one_of("mode", mode, Mode)
        options["antialias"] = rules.antialias_for(shrink, mode, is_panorama=bool(view.padding))
    map = _map(view, image.device)
    return remap(image, map, mode=mode, padding=view.padding or padding, **options)


def _read(given: Calibration, name: str, side: str | None, model: str | None) -> Camera:
    if isinstance(given, str) and (given == "equirect" or given.lstrip().startswith("{")):
        given = given.encode()
    elif isinstance(given, str | os.PathLike):
        given = Path(given).read_bytes()
    return read_camera(given, name, side, model)


@lru_cache(maxsize=8)
def _map(view: View, device: torch.device) -> Tensor:
    map = np.empty(view.map_shape, view.map_dtype)
    for _ in fill_map(view, map):
        pass
    # One that was made under inference mode could never take part in a gradient.
    with torch.inference_mode(False):
        return torch.from_numpy(map)[None].to(device)
