"""The size, dtype and batch rules, and where the library departs from them."""

import subprocess
import sys

import pytest
import torch

import gridwarp_kernels as gk
from gridwarp_kernels import rules
from gridwarp_kernels.batch import gradients


def test_the_file_loads_with_the_standard_library_alone():
    subprocess.run([sys.executable, "-I", "-S", rules.__file__], check=True)


def test_sizes():
    scaled = [(5, 0.5), (7, 0.3), (7, 0.01), (1920, 1.5)]
    assert [rules.scaled_side(*case) for case in scaled] == [3, 2, 1, 2880]
    assert rules.size_or_own((None, 9, 0), (4, 5, 6)) == (4, 9, 0)


def test_batches():
    pairs = [(3, 3), (3, 1), (1, 3), (0, 1), (1, 0), (2, 3), (0, 2)]
    assert [rules.common_batch(*pair) for pair in pairs] == [3, 3, 3, 0, 0, None, None]


@pytest.mark.parametrize(
    ("dtype", "sums", "gradient"),
    [
        ("bool", "float32", "float32"),
        ("uint16", "float32", "float32"),
        ("int32", "float64", "float64"),
        ("uint64", "float64", "float64"),
        ("bfloat16", "float32", "bfloat16"),
        ("float64", "float64", "float64"),
    ],
)
def test_sum_and_gradient_dtypes(dtype, sums, gradient):
    assert rules.sum_dtype(dtype) == rules.sum_dtype("float16", dtype) == sums
    assert rules.splat_dtype(dtype, None, "sum") == sums
    assert rules.splat_dtype(dtype, None, "average") == dtype
    assert rules.gradient_dtype(dtype) == gradient


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("float16", "float16", "float16"),
        ("bool", "int8", "int8"),
        ("uint8", "int8", "int16"),
        ("uint8", "uint16", "uint16"),
        ("uint16", "int16", "int32"),
        ("uint8", "float16", "float16"),
        ("int16", "float16", "float32"),
        ("float16", "bfloat16", "float32"),
        ("int32", "float32", "float64"),
    ],
)
def test_the_wider_dtype(first, second, expected):
    assert rules.wider(first, second) == rules.wider(second, first) == expected
    assert rules.splat_dtype(first, second, "linear") == expected


@pytest.mark.parametrize("dtype", [torch.uint8, torch.bool])
def test_the_library_widens_uint16_and_bytes_to_int32(dtype):
    image, flow = torch.ones(1, 1, 2, 2, dtype=dtype), torch.zeros(1, 2, 2, 2)
    weight = torch.ones(1, 2, 2, dtype=torch.uint16)
    assert gk.splat(image, flow, weight, reduce="linear", backend="reference").dtype == torch.int32


@pytest.mark.parametrize("dtype", [torch.uint32, torch.uint64])
def test_the_library_takes_wide_unsigned_fields_as_fp32(dtype):
    image, flow = torch.ones(1, 1, 2, 2), torch.zeros(1, 2, 2, 2, dtype=dtype)
    assert gradients("warp", (image, flow), {}, image, "reference")[1].dtype == torch.float32
