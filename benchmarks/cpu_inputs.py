"""Seeded, photo-like inputs for the CPU benchmark."""

from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

Size = tuple[int, int]
SMALL, HD, FULL_HD, UHD = (256, 256), (720, 1280), (1080, 1920), (2160, 3840)


def as_tensor(picture: Any) -> Tensor:
    """An H×W[×C] array as 1×C×H×W, without a copy."""
    return torch.from_numpy(np.atleast_3d(picture)).permute(2, 0, 1)[None]


def noise(size: Size, channels: int, cell: int) -> NDArray[np.float32]:
    """Smooth noise of about unit size, with features `cell` pixels across."""
    shape = size[0] // cell + 2, size[1] // cell + 2, channels
    coarse = np.random.default_rng(cell).standard_normal(shape, np.float32)
    return np.atleast_3d(cv2.resize(coarse, size[::-1], interpolation=cv2.INTER_CUBIC))


def photo(size: Size, channels: int = 3, dtype: type = np.uint8) -> NDArray[Any]:
    """Detail at every scale, weaker as it gets finer, and some hard edges."""
    shading = sum(noise(size, channels, cell) * cell**0.5 for cell in (2, 8, 32, 128)) / 100
    picture = (0.4 + shading + 0.2 * (noise(size, 1, 64) > 0)).clip(0, 1).astype(np.float32)
    return (picture * 255).round().astype(dtype) if dtype is np.uint8 else picture


def motion(size: Size, kind: str = "smooth") -> NDArray[np.float32]:
    """A flow that leaves the image along its rim."""
    random = np.random.default_rng(0)
    if kind == "random":
        return random.uniform(-32, 32, (*size, 2)).astype(np.float32)
    flow = noise(size, 2, size[1] // 8) * (size[1] / 240)
    if kind == "holes":
        flow[random.random(size) < 0.02] = 1e10
    return flow


def base_grid(size: Size) -> tuple[Tensor, Tensor]:
    """torch's identity grid, and what turns a flow into its units."""
    grid = functional.affine_grid(torch.eye(2, 3)[None], [1, 1, *size], align_corners=False)
    return grid, 2 / torch.tensor(size[::-1])


def planar(size: Size) -> Tensor:
    """A photo as models hold it: fp32, one channel after another."""
    return as_tensor(photo(size, dtype=np.float32)).contiguous()


def smooth_volume(side: int, channels: int, cell: int) -> Tensor:
    """Like `noise`, as 1×C×D×H×W."""
    generator = torch.Generator().manual_seed(cell)
    coarse = torch.randn(1, channels, *[side // cell + 1] * 3, generator=generator)
    return functional.interpolate(coarse, [side] * 3, mode="trilinear")
