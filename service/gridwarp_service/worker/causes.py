"""Interprets the errors of torch, CUDA and Triton, whose types say little."""

import re
import textwrap

import torch

_LONGEST_CAUSE = 500
# What torch adds under every CUDA error, and Triton under every error of its assembler.
_STOCK_ADVICE = re.compile(
    r"^(Search for `|CUDA kernel errors might|For debugging consider|Compile with `TORCH_USE"
    r"|Device-side assertion|Repro command:).*",
    re.MULTILINE,
)
_OUT_OF_MEMORY = re.compile(
    # torch's CPU allocator, the CUDA driver and CUDA's libraries raise plain RuntimeErrors.
    r"can't allocate|out of memory|bad_alloc|_STATUS_ALLOC_FAILED"
    # To word its error, the allocator asks NVML who holds the memory, and MIG refuses to say.
    r"|NVML_SUCCESS == .*CUDACachingAllocator"
)


def cause_of(error: BaseException) -> str:
    """Reduce an error to its innermost cause, as one line for an operator."""
    while error.__cause__:
        error = error.__cause__
    # A Triton compile error prints a listing of the source before this.
    text = getattr(error, "error_message", None) or str(error)
    line = textwrap.shorten(_STOCK_ADVICE.sub("", text), _LONGEST_CAUSE, placeholder=" …")
    return f"{line.rstrip('.') or type(error).__name__}."


def is_out_of_memory(error: Exception) -> bool:
    says_so = bool(_OUT_OF_MEMORY.search(str(error)))
    return says_so or isinstance(error, MemoryError | torch.OutOfMemoryError)
