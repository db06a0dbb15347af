"""Finds NVIDIA's driver, without importing torch."""

import ctypes
from pathlib import Path

import psutil


def find_driver() -> str:
    """Which driver library this process gets, or an `OSError` if it gets none."""
    library, version = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
    library.cuDriverGetVersion(ctypes.byref(version))
    # The link's target is named after the driver's release, as in libcuda.so.580.65.06.
    mapped = (each.path for each in psutil.Process().memory_maps())
    path = next((path for path in mapped if "libcuda.so" in path), "libcuda.so.1")
    return f"{path}, for CUDA up to {version.value // 1000}.{version.value % 1000 // 10}"


def has_device_files() -> bool:
    """Whether a GPU has been handed to this system, with or without a library to reach it."""
    return Path("/dev/nvidiactl").exists()
