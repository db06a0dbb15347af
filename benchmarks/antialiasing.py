"""What antialiasing costs on the CPU: default calls beside the same with `antialias=False`."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import cv2
import numpy as np
import torch

import gridwarp_kernels as gk
from benchmarks.cpu import medians


def picture(height: int, width: int) -> torch.Tensor:
    return torch.randint(256, (1, height, width, 3), dtype=torch.uint8).permute(0, 3, 1, 2)


def cases() -> Iterator[tuple[str, Callable[..., Any]]]:
    full_hd, uhd = (partial(gk.transform, picture(*size)) for size in [(1080, 1920), (2160, 3840)])
    turn = partial(cv2.getRotationMatrix2D, (960, 540), 12)
    yield "1080p, turned", partial(full_hd, turn(1))
    yield "1080p, turned and scaled by 0.9", partial(full_hd, turn(0.9))
    for by in (4, 64):
        size = {"height": 2160 // by, "width": 3840 // by}
        yield f"4K, shrunk {by}×", partial(uhd, np.diag([1 / by, 1 / by, 1]), **size)
    floor = [[600, 960, -864_000], [0, 1400, -820_000], [0, 1, -300]]
    yield "1080p, laid on a floor with a horizon", partial(full_hd, floor, inverse=True)
    yield "The same, tiled with `wrap`", partial(full_hd, floor, inverse=True, padding="wrap")
    lens = {
        "matrix": [[1500, 0, 960], [0, 1500, 540], [0, 0, 1]],
        "distortion": [-0.27, 0, 0, 0, 0],
    }
    yield "1080p, undistorted", partial(gk.reproject, picture(1080, 1920), lens)
    view = partial(gk.reproject, picture(4096, 8192), "equirect", width=1024)
    yield "A 1024² view of an 8K panorama", view
    volume, half = torch.rand(1, 1, 256, 256, 256), dict.fromkeys(("depth", "height", "width"), 128)
    yield "256³ fp32, halved", partial(gk.transform, volume, np.diag([0.5] * 3 + [1]), **half)


if __name__ == "__main__":
    print("| Work | Default, ms | `antialias=False`, ms |\n|---|--:|--:|")
    for name, call in cases():
        default, plain = medians([call, partial(call, antialias=False)], seconds=2)
        print(f"| {name} | {default:.1f} | {plain:.1f} |")
