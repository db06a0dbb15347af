"""What to do about each cause of failure."""

import re

from gridwarp_service.server.doctor.report import Problem

# The first that matches is taken.
_CURES = {
    r"^Setting `": "Correct that flag, or its GRIDWARP_* variable.",
    r"No NVIDIA driver|Found no NVIDIA driver": (
        "Install NVIDIA's driver. A container needs the GPU passed in, as by `docker run --gpus "
        "all`, and the driver's folder on its library path. To serve without a GPU, use "
        "--device cpu."
    ),
    r"too old|driver version is insufficient|forward compatibility|unsupported toolchain": (
        "Upgrade NVIDIA's driver, or install a PyTorch that is built for a CUDA version which "
        "this driver has, and torchcodec from the same index. docs/server.md says how."
    ),
    r"not compiled with CUDA": "This PyTorch is the CPU-only build. Install a CUDA build.",
    r"no kernel image": "This PyTorch has no code for the card. Install a build that has.",
    r"PyTorch sees|No CUDA GPUs": (
        "Compare --device and CUDA_VISIBLE_DEVICES with the cards that `nvidia-smi -L` lists."
    ),
    r"is unusable|can use no GPU": (
        "See in `nvidia-smi` whether another process holds the card, or whether it has failed. "
        "To leave it out, list the others, as in --device cuda:0,2."
    ),
    r"C compiler|Python\.h": (
        "Install a C compiler and Python's headers: on Debian and Ubuntu, gcc, libc6-dev and "
        "python3-dev. CC names another compiler."
    ),
    r"Permission denied|Read-only file|No space left|Not a directory|no locator": (
        "Point TRITON_CACHE_DIR and NUMBA_CACHE_DIR at folders that this user can write to."
    ),
    r"backend=\"\w+\" (needs|cannot run)": "Unset GRIDWARP_BACKEND, or choose a device to suit it.",
    r"differs from the reference": (
        "Do not serve with this backend here. GRIDWARP_BACKEND=reference is slow but right. "
        "Try other releases of PyTorch, Triton or Numba, and report the fault with this output."
    ),
    r"": "Run `gridwarp serve` with the same settings, and read its log.",
}


def diagnose(cause: str) -> Problem:
    cure = next(cure for symptom, cure in _CURES.items() if re.search(symptom, cause))
    return Problem(cause=cause, cure=cure)
