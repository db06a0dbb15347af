"""A `libcuda.so.1` that loads, and is too old for any torch that gridwarp runs on."""

import shutil
import subprocess

import pytest

SOURCE = """
int cuInit(unsigned flags) { return 0; }
int cuDriverGetVersion(int *version) { *version = 11040; return 0; }
"""


def environment(directory):
    """Build it, and return the variables under which a process finds it."""
    if not shutil.which("gcc"):
        pytest.skip("needs gcc")
    command = ["gcc", "-shared", "-fPIC", "-x", "c", "-", "-o", directory / "libcuda.so.1"]
    subprocess.run(command, input=SOURCE, text=True, check=True)
    return {"LD_LIBRARY_PATH": str(directory)}


def reason():
    """Return part of the message with which this build of torch rejects it."""
    import torch

    return "too old (found version 11040)" if torch.version.cuda else "not compiled with CUDA"
