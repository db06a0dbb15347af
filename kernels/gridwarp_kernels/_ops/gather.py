"""`gridwarp::gather`, the op behind warp, remap, grid_sample and transform."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor

from gridwarp_kernels import _backends
from gridwarp_kernels._ops.arguments import is_interleaved, new_image, pack, unpack
from gridwarp_kernels._options import Backend
from gridwarp_kernels._plans import GatherPlan
from gridwarp_kernels._sampling import Gather, Sampling


@torch.library.custom_op("gridwarp::gather", mutates_args=())
def gather(
    image: Tensor,
    field: Tensor,
    size: Sequence[int],
    sampling: str,
    dtype: torch.dtype,
    interleaved: bool,
    masked: bool,
    backend: str,
) -> tuple[Tensor, Tensor]:
    out, mask = _results(image, field, size, sampling, dtype, interleaved, masked, backend)
    task = Gather(image, field, out, mask if masked else None)
    _backends.gather(cast(Backend, backend), unpack(Sampling, sampling), [task])
    return out, mask


def _results(
    image: Tensor,
    field: Tensor,
    size: Sequence[int],
    sampling: str,
    dtype: torch.dtype,
    interleaved: bool,
    masked: bool,
    backend: str,
) -> tuple[Tensor, Tensor]:
    mask = image.new_empty(
        (image.shape[0], *size) if masked else (image.shape[0], 0), dtype=torch.bool
    )
    return new_image(image, size, dtype, interleaved), mask


gather.register_fake(_results)


def run(plan: GatherPlan, mask: bool, backend: Backend) -> Tensor | tuple[Tensor, Tensor]:
    image, field, size, sampling, dtype = plan
    backend = _backends.choose(backend, image.device)
    out, valid = gather(
        image, field, size, pack(sampling), dtype, is_interleaved(image), mask, backend
    )
    return (out, valid) if mask else out
