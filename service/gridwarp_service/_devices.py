"""Turns the `device` setting into torch device names, without importing torch here."""

import ctypes
import subprocess
import sys

from gridwarp_service._settings import StartupError


def find_devices(setting: str) -> list[str]:
    """Expand `auto`, `cpu`, `cuda` or `cuda:0,1` into one name for each worker."""
    if setting == "cpu":
        return ["cpu"]
    count = _count_gpus()
    if setting == "auto" and count == 0:
        return ["cpu"]
    _, _, listed = setting.partition(":")
    indices = sorted(set(map(int, listed.split(",")))) if listed else list(range(count))
    if not indices or indices[-1] >= count:
        raise StartupError(f"Device {setting} was asked for, but PyTorch sees {count} GPUs.")
    return [f"cuda:{index}" for index in indices]


def _count_gpus() -> int:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0  # No driver: spare this host the seconds that importing torch takes.
    # Only torch knows whether its own build can use the driver and the visible cards.
    ask = "import torch; print(torch.cuda.device_count() if torch.cuda.is_available() else 0)"
    answer = subprocess.run([sys.executable, "-P", "-c", ask], capture_output=True, text=True)
    if answer.returncode != 0:
        reason = answer.stderr.strip().rpartition("\n")[2]
        raise StartupError(f"PyTorch could not count the GPUs: {reason}")
    return int(answer.stdout.split()[-1])
