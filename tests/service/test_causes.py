"""What an operator is told of an error of torch, CUDA or Triton."""

import pytest
import torch

from gridwarp_service.worker.causes import cause_of, is_out_of_memory
from tests.service.stand_in_gpu import ADVICE, ASSERTION

MIG = (
    'NVML_SUCCESS == r INTERNAL ASSERT FAILED at "/pytorch/c10/cuda/CUDACachingAllocator.cpp":1165,'
    " please report a bug to PyTorch."
)


def test_a_cuda_error_keeps_its_cause_and_loses_the_advice():
    assert cause_of(RuntimeError(ASSERTION + ADVICE)) == f"{ASSERTION}."


def test_a_compile_error_keeps_its_innermost_cause_and_loses_the_listing():
    errors = pytest.importorskip("triton.compiler.errors")
    outer = errors.CompilationError("def gather():\n    taps()", None)
    outer.__cause__ = errors.CompilationError("def taps():\n    x + y", None, "shapes differ")
    assert cause_of(outer) == "shapes differ."


@pytest.mark.parametrize(
    ("error", "cause"),
    [(MemoryError(), "MemoryError."), (OSError("one\n  two."), "one two.")],
)
def test_a_cause_is_one_sentence(error, cause):
    assert cause_of(error) == cause


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (torch.OutOfMemoryError(), True),
        (RuntimeError(MIG), True),
        (RuntimeError("CUDA error: out of memory" + ADVICE), True),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling cublasCreate"), True),
        (RuntimeError(ASSERTION + ADVICE), False),
    ],
)
def test_running_out_of_memory_is_known_in_each_of_its_forms(error, expected):
    assert is_out_of_memory(error) == expected
