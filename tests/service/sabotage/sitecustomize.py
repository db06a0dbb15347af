"""Breaks the kernel library inside workers that have this folder on their PYTHONPATH.

The CPU backend warps wrongly unless SABOTAGE_ONLY_JOBS is set, a job's `fill` can ask for a
failure, and no worker starts while the file that SABOTAGE_NO_START names exists.
"""

import os
import sys
import threading
from pathlib import Path


def sabotage():
    if Path(os.environ["SABOTAGE_NO_START"]).exists():
        os._exit(7)

    import torch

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
        if (-4,) in fills:
            threading.Event().wait()
        while (-5,) in fills:
            pass
        if (-6,) in fills and len(calls) > 1:
            raise torch.OutOfMemoryError
        if (-7,) in fills:
            torch.empty(2**31, dtype=torch.uint8)
        if (-8,) in fills:  # More than any GPU has, unless the job is alone.
            torch.empty((len(calls) - 1) * 2**40, dtype=torch.uint8, device="cuda")
        if (-9,) in fills:
            torch.empty(2**40, dtype=torch.uint8, device="cuda")
        if (-10,) in fills:  # A failed assertion on the device poisons this process's context.
            torch.zeros(1, device="cuda")[torch.tensor([5], device="cuda")]
        run_batch(calls, **options)

    _batch.run_batch = fragile_run_batch
    if "SABOTAGE_ONLY_JOBS" not in os.environ:
        gridwarp_kernels.warp = wrong_warp


if "gridwarp_service._worker" in sys.orig_argv:
    sabotage()
