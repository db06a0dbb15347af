"""Times the Triton backend beside CV-CUDA, as `benchmarks.gpu` does beside torch.

Both get interleaved images and the same map. CV-CUDA writes into a result that it is given, and its
tensors are wrapped before the clock starts, since wrapping waits for the device.
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import cvcuda
import numpy as np
import torch
from torch import Tensor

import gridwarp_kernels as gk
from benchmarks.gpu import main
from benchmarks.gpu_cases import (
    DEVICE,
    F32,
    FULL_HD,
    HD,
    PERSPECTIVE,
    U8,
    UHD,
    Race,
    Size,
    motion,
    photo,
    pixel_indices,
)

# It rounds between passes and treats the rim in its own way.
TOLERANCE = 5e-3
BLACK = np.zeros(3, np.float32)


def peer(into: Callable[..., Any], size: Size) -> dict[str, Callable[..., Tensor]]:
    """`into(result, image, *fields)` is CV-CUDA's call. Its default stream is torch's too."""
    wrapped: dict[int, tuple[Tensor, list[Any]]] = {}

    def run(image: Tensor, *fields: Tensor) -> Tensor:
        if (key := image.data_ptr()) not in wrapped:
            result = image.new_empty(len(image), *size, image.shape[1])
            tensors = result, image.movedim(1, -1), *fields
            wrapped[key] = result, [cvcuda.as_tensor(tensor, "NHWC") for tensor in tensors]
        result, arguments = wrapped[key]
        into(*arguments)
        return result.movedim(-1, 1)

    return {"CV-CUDA": run}


def remap(dtype: torch.dtype) -> Race:
    y, x = pixel_indices()
    into = partial(
        cvcuda.remap_into,
        src_interp=cvcuda.Interp.LINEAR,
        map_interp=cvcuda.Interp.NEAREST,
        map_type=cvcuda.Remap.ABSOLUTE,
        border=cvcuda.Border.CONSTANT,
        border_value=BLACK,
    )

    def inputs() -> tuple[Tensor, Tensor]:
        return photo(dtype, interleaved=True), motion() + torch.stack([x, y], dim=-1)

    return Race(inputs, gk.remap, peer(into, FULL_HD), TOLERANCE)


def perspective() -> Race:
    into = partial(
        cvcuda.warp_perspective_into,
        xform=np.array(PERSPECTIVE, np.float32),
        flags=int(cvcuda.Interp.LINEAR) | int(cvcuda.Interp.WARP_INVERSE_MAP),
        border_mode=cvcuda.Border.CONSTANT,
        border_value=BLACK,
    )
    ours = partial(
        gk.transform, matrix=torch.tensor(PERSPECTIVE, device=DEVICE), inverse=True, antialias=False
    )
    return Race(lambda: [photo(U8, interleaved=True)], ours, peer(into, FULL_HD), TOLERANCE)


def resize(dtype: torch.dtype) -> Race:
    into = partial(cvcuda.hq_resize_into, antialias=True, interpolation=cvcuda.Interp.CUBIC)
    ours = partial(gk.resize, size=HD, mode="bicubic")
    return Race(lambda: [photo(dtype, UHD, interleaved=True)], ours, peer(into, HD), TOLERANCE)


CASES: dict[str, Callable[[], Race]] = {
    "RGB8 remap": partial(remap, U8),
    "fp32 remap": partial(remap, F32),
    "RGB8 perspective, not antialiased": perspective,
    "RGB8 bicubic resize, 4K to 720p": partial(resize, U8),
    "fp32 bicubic resize, 4K to 720p": partial(resize, F32),
}

if __name__ == "__main__":
    sys.exit(main(CASES, __doc__, f"CV-CUDA {cvcuda.__version__}"))
