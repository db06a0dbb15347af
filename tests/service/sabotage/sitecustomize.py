"""Changes the workers that have this folder on their PYTHONPATH.

With SABOTAGE_NO_START, the kernel library is broken: the CPU backend warps wrongly unless
SABOTAGE_ONLY_JOBS is set, a job's `fill` can ask for a failure, and no worker starts while the file
that the variable names exists. With STAND_IN_GPUS, they get the cards of `stand_in_gpu.py`.
"""

import os
import re
import sys
import threading
from pathlib import Path


def sabotage():
    if Path(os.environ["SABOTAGE_NO_START"]).exists():
        os._exit(7)

    import torch

    import gridwarp_kernels
    from gridwarp_kernels import batch

    warp, run_batch = gridwarp_kernels.warp, batch.run_batch

    def wrong_warp(image, flow, *, backend, **options):
        return warp(image, -flow if backend == "cpu" else flow, backend="reference", **options)

    def fragile_run_batch(calls, **options):
        fills = {call.options.get("fill") for call in calls}
        device = calls[0].out.device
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
        if (-8,) in fills:  # More than any device has, unless the job is alone.
            torch.empty((len(calls) - 1) * 2**50, dtype=torch.uint8, device=device)
        if (-9,) in fills:
            torch.empty(2**50, dtype=torch.uint8, device=device)
        if (-10,) in fills:
            fail_an_assertion(device)
        if (-11,) in fills:
            raise ValueError("Pointer argument cannot be accessed from Triton")
        if (-12,) in fills:
            raise batch.ArgumentError("fill is not to my taste")
        run_batch(calls, **options)

    batch.run_batch = fragile_run_batch
    if "SABOTAGE_ONLY_JOBS" not in os.environ:
        gridwarp_kernels.warp = wrong_warp


def fail_an_assertion(device):
    """On a GPU this poisons the process's context."""
    import torch

    if device.type == "cuda":
        torch.zeros(1, device=device)[torch.tensor([5], device=device)]
    else:
        stand_in_gpu.CARD.fail_an_assertion()


def forbid_clients_memory():
    """As a sandbox would that keeps a process from opening another's descriptors."""

    def refuse(event, arguments):
        if event == "open" and re.fullmatch(r"/proc/\d+/fd/\d+", str(arguments[0])):
            raise PermissionError(13, "Permission denied")

    sys.addaudithook(refuse)


is_worker_or_survey = "gridwarp_service.worker" in sys.orig_argv
if "SANDBOXED_WORKERS" in os.environ and is_worker_or_survey:
    forbid_clients_memory()
if "STAND_IN_GPUS" in os.environ and is_worker_or_survey:
    from tests.service import stand_in_gpu

    stand_in_gpu.install()
if "SABOTAGE_NO_START" in os.environ and is_worker_or_survey and "--survey" not in sys.orig_argv:
    sabotage()
