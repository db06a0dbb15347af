"""Weight tables by `torch.nn.functional.interpolate`'s rules, quirks included, for its drop-in."""

from typing import Literal

import numpy as np

from gridwarp_kernels._table_caches import table_cache
from gridwarp_kernels._tables import Table, filtered, picks, tabulate

TorchMode = Literal["nearest", "nearest-exact", "area", "bilinear", "bicubic", "lanczos"]


@table_cache(256)
def torch_table(
    mode: TorchMode,
    antialias: bool,
    align_corners: bool,
    size_in: int,
    size_out: int,
    scale: float | None,
) -> Table:
    """The table for one axis. With `scale`, samples lie 1 / scale apart whatever the sizes."""
    i = np.arange(size_out)
    if mode == "area":
        first, end = i * size_in // size_out, -(-(i + 1) * size_in // size_out)
        index = first[:, None] + np.arange((end - first).max())
        return tabulate(index, (index < end[:, None]).astype(np.float64), size_in)
    if mode == "nearest" and size_out in (size_in, 2 * size_in):
        scale = None
    step = 1 / scale if scale else size_in / size_out
    if mode == "nearest" or mode == "nearest-exact":
        # torch works this out in fp32, whose rounding decides which pixel is taken.
        place = (i + (0.5 if mode == "nearest-exact" else 0)).astype(np.float32) * np.float32(step)
        return picks(place.astype(np.int64), size_in)
    if size_in == size_out and (antialias or mode == "bilinear"):
        return picks(i, size_in)
    if align_corners:
        step = (size_in - 1) / (size_out - 1) if size_out > 1 else 0.0
    # With antialias, torch takes only the step from align_corners, and not the first centre.
    centres = i * step if align_corners and not antialias else (i + 0.5) * step - 0.5
    return filtered(mode, antialias, centres.astype(np.float64), step, size_in)
