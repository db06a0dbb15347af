"""Breaks the kernel library inside workers that have this folder on their PYTHONPATH.

The CPU backend warps wrongly, a job's `fill` can ask for a failure, and no worker starts while the
file that SABOTAGE_NO_START names exists.
"""

import os
import sys
from pathlib import Path


def sabotage():
    if Path(os.environ["SABOTAGE_NO_START"]).exists():
        os._exit(7)

    import gridwarp_kernels
    from gridwarp_kernels import _batch

    warp, run_batch = gridwarp_kernels.warp, _batch.run_batch

    def wrong_warp(image, flow, *, backend, **options):
        return warp(image, -flow if backend == "cpu" else flow, backend="reference", **options)

    def fragile_run_batch(calls, **options):
        fills = {call.options.get("fill") for call in calls}
        if (-1,) in fills:
            os._exit(9)
        if (-2,) in fills:
            raise RuntimeError("sabotaged")
        if (-3,) in fills:
            raise MemoryError
        run_batch(calls, **options)

    gridwarp_kernels.warp, _batch.run_batch = wrong_warp, fragile_run_batch


if "gridwarp_service._worker" in sys.orig_argv:
    sabotage()
