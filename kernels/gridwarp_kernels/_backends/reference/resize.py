"""Resize: apply each pass's table along its axis."""

from collections.abc import Sequence

import torch
from torch import Tensor

from gridwarp_kernels._tasks.dtypes import as_indexable, convert
from gridwarp_kernels._tasks.resampling import Resize
from gridwarp_kernels._tasks.tables import Table

# How many tap values `_filter` reads at once, unless a single tap has more.
_CHUNK = 2**22


def resize(tasks: Sequence[Resize]) -> None:
    for image, out, passes, sums, intermediate in tasks:
        for number, (dim, table) in enumerate(passes, start=1):
            lines = image.movedim(dim, -1)
            if sums is None:
                lines = _copy_nearest(lines, table)
            else:
                dtype = out.dtype if number == len(passes) else intermediate
                lines = convert(_filter(lines.to(sums), table), dtype)
            image = lines.movedim(-1, dim)
        out.copy_(image)


def _copy_nearest(lines: Tensor, table: Table) -> Tensor:
    start = torch.from_numpy(table.start).to(lines.device)
    return as_indexable(lines)[..., start].view(lines.dtype)


def _filter(lines: Tensor, table: Table) -> Tensor:
    start = torch.from_numpy(table.start).to(lines.device)
    weights = torch.from_numpy(table.weights).to(lines)
    index = start[:, None] + torch.arange(table.taps, device=lines.device)
    step = max(1, _CHUNK // (lines.shape[:-1].numel() * table.size_out))
    total = lines.new_tensor(-0.0)
    for taps, weight in zip(index.split(step, dim=1), weights.split(step, dim=1), strict=True):
        terms = torch.where(weight == 0, -0.0, weight * lines[..., taps])
        # torch.sum starts from +0.0, which would change the bits of a copied -0.0.
        total = total + (terms[..., 0] if table.taps == 1 else terms.sum(dim=-1))
    return total
