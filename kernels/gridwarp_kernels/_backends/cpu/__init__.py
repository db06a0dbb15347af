"""The ops as vector code for CPUs, compiled and cached by Numba and run on a pool of threads.

`simd` is the small language that the kernels are written in. `gather` and `resize` each hold
their kernels and the launcher that cuts tasks into pieces for `threads`.
"""

from gridwarp_kernels._backends.cpu.gather.launch import gather
from gridwarp_kernels._backends.cpu.resize.launch import resize

__all__ = ["gather", "resize"]
