"""`gridwarp::resize`, the op behind every resize."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor

from gridwarp_kernels import _backends
from gridwarp_kernels._ops.arguments import is_interleaved, new_image, pack, unpack
from gridwarp_kernels._options import Backend
from gridwarp_kernels._plans import ResizePlan
from gridwarp_kernels._resampling import Resampling


@torch.library.custom_op("gridwarp::resize", mutates_args=())
def resize(
    image: Tensor,
    size: Sequence[int],
    resampling: str,
    dtype: torch.dtype,
    interleaved: bool,
    backend: str,
) -> Tensor:
    out = new_image(image, size, dtype, interleaved)
    _backends.resize(cast(Backend, backend), unpack(Resampling, resampling), [(image, out)])
    return out


@resize.register_fake
def _(
    image: Tensor,
    size: Sequence[int],
    resampling: str,
    dtype: torch.dtype,
    interleaved: bool,
    backend: str,
) -> Tensor:
    return new_image(image, size, dtype, interleaved)


def run(plan: ResizePlan, backend: Backend) -> Tensor:
    image, size, resampling, dtype = plan
    backend = _backends.choose(backend, image.device)
    out: Tensor = resize(image, size, pack(resampling), dtype, is_interleaved(image), backend)
    return out
