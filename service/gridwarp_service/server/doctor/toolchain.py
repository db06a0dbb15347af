"""Finds the compiler and the caches, by the rules that Triton and Numba use."""

import os
import shutil
import sysconfig
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from gridwarp_service.server.doctor.report import Cache, Compiler


def find_compiler() -> Compiler:
    names = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    headers = Path(sysconfig.get_path("include", "posix_prefix"), "Python.h")
    return Compiler(
        program=next(filter(None, map(shutil.which, names)), None),
        python_headers=str(headers) if headers.is_file() else None,
    )


def find_caches() -> dict[str, Cache]:
    triton = Path(os.environ.get("TRITON_HOME", "~"), ".triton/cache").expanduser()
    kernels: Any = find_spec("gridwarp_kernels")  # Importing it would import torch.
    numba = Path(kernels.origin).parent / "_backends/cpu/simd/__pycache__"
    paths = {
        "triton": Path(os.environ.get("TRITON_CACHE_DIR") or triton),
        "numba": Path(os.environ.get("NUMBA_CACHE_DIR") or numba),
    }
    return {
        owner: Cache(path=str(path), is_writable=_is_writable(path.absolute()))
        for owner, path in paths.items()
    }


def _is_writable(folder: Path) -> bool:
    """A folder that is not there yet will be made in the nearest one that is."""
    nearest = next(each for each in (folder, *folder.parents) if os.access(each, os.F_OK))
    return nearest.is_dir() and os.access(nearest, os.W_OK)
