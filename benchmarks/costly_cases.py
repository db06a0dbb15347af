"""The ops that are built around a warp. `benchmarks.cpu` counts each in plain RGB8 warps."""

from collections.abc import Callable
from functools import partial
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor

import gridwarp_kernels as gk
from benchmarks.cpu_inputs import FULL_HD, HD, UHD, as_tensor, motion, noise, photo, planar
from gridwarp_kernels._ops.cameras import kept_map

Call = Callable[..., Any]


def flow() -> Tensor:
    return torch.from_numpy(motion(FULL_HD))[None]


def plain_warp() -> Call:
    return partial(gk.warp, as_tensor(photo(FULL_HD)), flow())


def with_holes() -> Call:
    """A tenth of the pixels are in holes of some size, and 1% are holes by themselves."""
    depth = photo(FULL_HD, 1, np.float32)
    depth[noise(FULL_HD, 1, 32) > 1.1] = -9999
    depth[np.random.default_rng(0).random(FULL_HD) < 0.01] = -9999
    return partial(gk.warp, as_tensor(depth), flow(), nodata=-9999)


def with_occlusion() -> Call:
    return partial(plain_warp(), -flow())


def composing() -> Call:
    return partial(gk.flow_compose, flow(), flow().flip(1))


def inverting() -> Call:
    return partial(gk.flow_invert, flow())


def z_buffer() -> Call:
    nearness = as_tensor(photo(FULL_HD, 1, np.float32))[:, 0]
    return partial(gk.splat, planar(FULL_HD), flow(), nearness, reduce="max")


def slight_shrink() -> Call:
    matrix = cv2.getRotationMatrix2D((960, 540), 12, 0.9)
    return partial(gk.transform, as_tensor(photo(FULL_HD)), matrix)


def new_view() -> Call:
    panorama = as_tensor(photo((UHD[1] // 2, UHD[1])))
    view = {"height": HD[0], "width": HD[1], "yaw": 30, "pitch": 10, "antialias": False}

    def look(**options: Any) -> Tensor:
        kept_map.cache_clear()
        return gk.reproject(panorama, "equirect", **view, **options)

    return look


CASES: dict[str, Callable[[], Call]] = {
    "grey fp32 warp with `nodata`": with_holes,
    "RGB8 warp with `backward_flow`": with_occlusion,
    "`flow_compose`": composing,
    "`flow_invert`": inverting,
    "planar fp32 `splat` with `reduce=max`": z_buffer,
    "RGB8 `transform` that turns and shrinks by 0.9, antialiased": slight_shrink,
    "new 720p view of a 4K RGB8 panorama, not antialiased": new_view,
}
