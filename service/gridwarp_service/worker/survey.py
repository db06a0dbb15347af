"""Lists this host's GPUs. It runs in a process of its own, so that the hub needs no torch."""

import ctypes
from pathlib import Path
from typing import Any

import psutil


def survey() -> dict[str, Any]:
    """Return the fields of a `hub.devices.Survey`."""
    try:
        library = find_driver()
    except (OSError, AttributeError) as error:
        # This spares a host with no driver the seconds that importing torch takes.
        reason = f"No NVIDIA driver was found ({error})."
        # The device file exists if a GPU was passed in, even without a library to reach it.
        return {"no_gpu_reason": reason, "has_gpus": Path("/dev/nvidiactl").exists()}
    # Only torch knows whether its own build can use the driver and the visible cards.
    from gridwarp_service.worker.causes import cause_of
    from gridwarp_service.worker.gpu import Gpu

    try:
        cards = [Gpu(f"cuda:{index}").describe() for index in range(Gpu.count())]
    except Exception as error:
        return {"driver": library, "no_gpu_reason": cause_of(error), "has_gpus": True}
    return {"driver": library, "cards": cards, "has_gpus": True}


def find_driver() -> str:
    """Load NVIDIA's driver library and describe it. Raises `OSError` if there is none."""
    library, version = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
    library.cuDriverGetVersion(ctypes.byref(version))
    # The link's target is named after the driver's release, as in libcuda.so.580.65.06.
    mapped = (each.path for each in psutil.Process().memory_maps())
    path = next((path for path in mapped if "libcuda.so" in path), "libcuda.so.1")
    return f"{path}, for CUDA up to {version.value // 1000}.{version.value % 1000 // 10}"
