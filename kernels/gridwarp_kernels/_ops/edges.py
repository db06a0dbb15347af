"""What the edges of a chain's frames leave of its result, and blending by that.

A pixel's *cover* is the share of it that lies inside them all. A straight edge is a *ramp*: a
linear function that rises from 0 to 1 across the pixels that it crosses. The blend is plain torch,
and so has gradients and runs on any device. The CPU backend has a kernel that does the same.
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor

from gridwarp_kernels import _backends
from gridwarp_kernels._ops.checks import choose_backend
from gridwarp_kernels._options import Backend
from gridwarp_kernels._tasks.dtypes import as_indexable, convert, sum_dtype
from gridwarp_kernels._tasks.sampling import Blend

ANY, HALF, WHOLE = 2.0**-20, 0.5 - 2.0**-10, 1.0
"""The least cover of a pixel that is touched, whose centre is inside, and that is all inside."""

# So many ramps are worked out at a time, since each takes an array of the result's size.
_RAMPS_AT_ONCE = 4


class Cover(NamedTuple):
    """Each pixel's cover is the least of its ramps and `values`, clamped to 0..1."""

    size: tuple[int, ...]
    backend: Backend
    ramps: Tensor
    """N×E×(A+1) functions of a pixel's own position, in fp64 on the host. E may be 0."""
    values: Tensor | None = None
    """N×[D×]H×W, for the edges that are not straight."""

    @property
    def is_whole(self) -> bool:
        return self.values is None and not self.ramps.shape[1]

    def with_ramps(self, ramps: Tensor) -> "Cover":
        return self._replace(
            ramps=torch.cat([self.ramps, ramps.expand(len(self.ramps), -1, -1)], 1)
        )

    def with_values(self, values: Tensor) -> "Cover":
        values = values.expand(len(self.ramps), *self.size)
        return self._replace(values=values if self.values is None else self.values.minimum(values))

    def joined(self, other: "Cover") -> "Cover":
        both = self.with_ramps(other.ramps)
        return both if other.values is None else both.with_values(other.values)

    def spelt_out(self, like: Tensor, least: float | None = None) -> Tensor:
        """Give every pixel's cover, in the dtype of sums. With `least`, it is 0 or 1 by that."""
        dtype, found = sum_dtype(like.dtype), [] if self.values is None else [self.values]
        for ramps in self.ramps.split(_RAMPS_AT_ONCE, dim=1) if self.ramps.shape[1] else ():
            values = linear_functions(ramps, self.size, dtype, like.device).amin(dim=1)
            found = [reduce(torch.minimum, found, values)]
        cover = found[0] if found else like.new_ones((len(self.ramps), *self.size), dtype=dtype)
        return (cover.clamp(0, 1) if least is None else cover >= least).to(dtype)

    def fade(self, image: Tensor, fills: Sequence[float], least: float | None = None) -> Tensor:
        """Blend N×C×[D×]H×W images with `fills` where they are not covered, perhaps in place."""
        if self.is_whole:
            return image
        fill = convert(torch.tensor(fills, dtype=torch.float64, device="cpu"), image.dtype)
        if self._run_kernel(image, None, fill, least):
            return image
        under = fill.to(image.device).view(-1, *[1] * len(self.size))
        return _blended(image, under, self.spelt_out(image, least)[:, None])

    def lay(self, image: Tensor, canvas: Tensor, least: float | None = None) -> None:
        """Blend images into as many canvases of their size, in place."""
        if not self._run_kernel(canvas, image, canvas, least):
            canvas.copy_(_blended(image, canvas.clone(), self.spelt_out(image, least)[:, None]))

    def mask(self, like: Tensor, least: float) -> Tensor:
        """Find the pixels that have at least this cover, for each of the images `like`."""
        mask = torch.ones((len(like), 1, *self.size), dtype=torch.bool, device=like.device)
        return self.fade(mask, [0], least)[:, 0]

    def _run_kernel(
        self, out: Tensor, top: Tensor | None, fill: Tensor, least: float | None
    ) -> bool:
        """Blend into `out` by the CPU backend's kernel, and tell whether that could be done."""
        is_tracked = any(
            t is not None and t.requires_grad for t in (out, top, self.ramps, self.values)
        )
        if is_tracked or len(self.size) != 2 or choose_backend(self.backend, out.device) != "cpu":
            return False
        for index, own in enumerate(out):
            n, above = index % len(self.ramps), None if top is None else top[index]
            cover = None if self.values is None else self.values[n]
            _backends.blend(Blend(own, above, fill, self.ramps[n], cover, least))
        return True


def _blended(top: Tensor, under: Tensor, cover: Tensor) -> Tensor:
    """Blend, in the dtype of `under`. Where the cover is 0 or 1, the other value has no effect."""
    dtype, is_mixed = under.dtype, (cover > 0) & (cover < 1)
    high, low = (each.to(cover.dtype).where(is_mixed, 0) for each in (top, under))
    blend, top = (
        convert(low + (high - low) * cover, dtype),
        top if top.dtype == dtype else convert(top, dtype),
    )
    chosen = as_indexable(top).where(cover >= 1, as_indexable(under))
    result = as_indexable(blend).where(is_mixed, chosen)
    return result if result.dtype == dtype else result.view(dtype)


def linear_functions(
    rows: Tensor, size: Sequence[int], dtype: torch.dtype, device: torch.device
) -> Tensor:
    """Compute N×R×(A+1) linear functions of each pixel's own position, as N×R×[D×]H×W."""
    *factors, total = rows.to(device).view(*rows.shape, *[1] * len(size)).unbind(2)
    terms = [
        factor * torch.arange(side, device=device).view(-1, *[1] * axis)
        for axis, (factor, side) in enumerate(zip(factors, size[::-1], strict=True))
    ]
    # Only the last sum is as large as the result, so the others can be in fp64.
    return reduce(torch.add, terms[1:], total).to(dtype) + terms[0].to(dtype)
