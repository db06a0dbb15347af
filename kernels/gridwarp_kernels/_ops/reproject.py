"""`reproject`: a remap whose map follows from two cameras."""

from collections.abc import Sequence
from typing import Any

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from gridwarp_kernels import rules
from gridwarp_kernels._ops.cameras import Calibration, kept_map, plan_cameras
from gridwarp_kernels._ops.checks import one_of
from gridwarp_kernels._ops.paste import paste_by
from gridwarp_kernels._ops.steps import OPTIONS_OF
from gridwarp_kernels._ops.values import Sampled, without
from gridwarp_kernels._ops.warp import remap
from gridwarp_kernels._options import CameraModel, CameraResize, Mode, Padding, StereoSide
from gridwarp_kernels.geometry import ViewMap, shrink_of_view


@torch.compiler.disable  # type: ignore[untyped-decorator]
def reproject(
    image: Tensor,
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
    onto: Tensor | None = None,
    feather: float = 0.0,
    alpha: bool = False,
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
        camera_name: Which of a file's cameras, such as "cam1". Several need this, or `side`.
        camera_resize: "scale" if `camera` was calibrated at another resolution of the same view.
        fov: With `width` and `height`, makes a pinhole to see with: degrees across.
        yaw: Degrees by which the view turns right; `pitch` turns it up, and `roll` clockwise.
        rotation: In place of those, 3×3 as OpenCV's `R`. N of them give N results.
        onto: With `feather` and `alpha`, as in `chain`.
        antialias: Filters where the view shrinks the image. Turn it off for OpenCV's pixels.

    Example:
        >>> panorama = torch.arange(8.0).expand(1, 1, 4, 8)
        >>> reproject(panorama, "equirect", yaw=90)[0, 0, 1].round()
        tensor([2., 3., 4., 5., 6., 7., 0., 1.])
    """
    given = without(locals(), "options")
    step = {name: given.pop(name) for name in OPTIONS_OF["reproject"]}
    if onto is not None or feather:
        return paste_by([{"op": "reproject", **step}], **given, **options)
    views = plan_cameras(image, None, **step)
    if antialias:
        shrink, mode = max(map(shrink_of_view, views)), one_of("mode", mode, Mode)
        options["antialias"] = rules.antialias_for(shrink, mode, is_panorama=bool(views[0].padding))
    kept = kept_map(ViewMap(views), image.device, options.get("backend", "auto"))
    return remap(image, kept, mode=mode, padding=views[0].padding or padding, **options)
