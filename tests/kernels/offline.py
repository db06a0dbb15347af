"""Compiles the Triton kernels for GPUs that are not there.

`python -m tests.kernels.offline 80 89 90` makes real library calls on CPU tensors, compiles what
each would launch, and prints the registers, spills and fp64 instructions as JSON. It needs a
process of its own, since Triton cannot both interpret and compile.
"""

import json
import re
import subprocess
import sys
import tempfile
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget

import gridwarp_kernels as gk
from gridwarp_kernels._backends.triton import tiles
from gridwarp_kernels._ops import cameras, checks
from gridwarp_kernels.rules import NARROW_FOOTPRINTS

U8, F16, BF16, F32, F64 = torch.uint8, torch.float16, torch.bfloat16, torch.float32, torch.float64


def image(dtype, channels=3, axes=2):
    return torch.zeros(1, channels, *[8] * axes, dtype=dtype)


def field(dtype=F32, axes=2):
    return torch.zeros(1, *[8] * axes, axes, dtype=dtype)


def call(op, *inputs, **options):
    return lambda: op(*inputs, **options, backend="triton")


def new_view(*inputs, **options):
    cameras.kept_map.cache_clear()
    return gk.reproject(*inputs, **options)


def with_64_bit_indices(run):
    describe = tiles.describe

    def widened(*arguments):
        return describe(*arguments)._replace(needs_64_bits=True)

    return mock.patch.object(tiles, "describe", widened)(run)


def backward(op, *inputs, **options):
    def run():
        leaves = [tensor.requires_grad_() for tensor in inputs]
        op(*leaves, **options, backend="triton").sum().backward()

    return run


# No kernel runs here, so no call may read the marks of wide footprints. The kernels are the same.
COMMON = {
    "warp uint8": call(gk.warp, image(U8), field()),
    "warp uint8 bicubic RGBA": call(gk.warp, image(U8, 4), field(), mode="bicubic"),
    "warp fp16": call(gk.warp, image(F16), field()),
    "warp fp32 lanczos": call(gk.warp, image(F32), field(), mode="lanczos"),
    "remap int32 labels": call(gk.remap, image(torch.int32, 1), field(), mode="nearest"),
    "grid_sample fp32": call(gk.grid_sample, image(F32, 64), field()),
    "transform uint8": call(gk.transform, image(U8), [1, 0, 0, 0, 1, 0]),
    "backward fp32": backward(gk.grid_sample, image(F32), field()),
    "backward bf16 volume": backward(gk.warp, image(BF16, 1, 3), field(axes=3)),
    "tricubic": call(gk.remap, image(F32, 1, 3), field(axes=3), mode="bicubic"),
    "deterministic splat": call(gk.splat, image(U8), field(), deterministic=True),
    "coarse flow": call(gk.warp, image(U8), field()[:, ::2], flow_resize="scale"),
    "antialiased transform": call(gk.transform, image(U8), [0.5, 0, 0, 0, 1, 0]),
    "antialiased backward": backward(gk.warp, image(F32), field(), antialias=NARROW_FOOTPRINTS),
    "grey fp32 with nodata": call(gk.warp, image(F32, 1), field(), nodata=-1),
    "backward flow": call(gk.warp, image(U8), field(), field()),
    "compose": call(gk.flow_compose, field(), field()),
    "invert": call(gk.flow_invert, field()),
    "splat max": call(gk.splat, image(F32), field(), field()[..., 0], reduce="max"),
    "panorama": call(new_view, image(U8), "equirect", width=8, antialias=False),
    "resize uint8": call(gk.resize, image(U8), (4, 4)),
    "resize fp16": call(gk.resize, image(F16, 4), (4, 4)),
}
# With the common ones, these take every value of every compile-time option.
RARE = {
    "bf16 image and field": call(gk.warp, image(BF16, 2), field(BF16), mode="bicubic"),
    "fp64 lanczos": call(gk.grid_sample, image(F64, 1), field(F64), mode="lanczos"),
    "scaled int16 flow": call(gk.warp, image(torch.uint16, 1), field(torch.int16), flow_scale=0.3),
    "int64 filtered": call(gk.remap, image(torch.int64, 1), field(F16)),
    "int32 to int16": call(gk.warp, image(torch.int32, 1), field(), out_dtype=torch.int16),
    "nearest converting": call(gk.warp, image(torch.int8), field(), mode="nearest", out_dtype=BF16),
    "64-bit gather": with_64_bit_indices(call(gk.warp, image(U8, 1), field())),
    "lanczos backward": backward(gk.remap, image(F64, 5), field(F64), mode="lanczos"),
    "bicubic backward": with_64_bit_indices(
        backward(gk.warp, image(F16, 1), field(F16), mode="bicubic")
    ),
    "nearest splat": call(
        gk.splat, image(F64, 1, 3), field(axes=3)[:, ::2], mode="nearest", flow_resize="keep"
    ),
    "antialiased lanczos": call(
        gk.grid_sample, image(F64, 5), field(), mode="lanczos", antialias=NARROW_FOOTPRINTS
    ),
    "antialiased bicubic": call(
        gk.warp, image(F16, 1), field(), mode="bicubic", antialias=NARROW_FOOTPRINTS
    ),
    "antialiased exact backward": backward(
        gk.grid_sample,
        image(F16, 5),
        field(),
        mode="bicubic",
        antialias=NARROW_FOOTPRINTS,
        deterministic=True,
    ),
    "lanczos with nodata": call(gk.remap, image(U8), field(), mode="lanczos", nodata=0),
    "fp64 volume inverted": call(gk.flow_invert, field(F64, 3)),
    "volumes composed": with_64_bit_indices(call(gk.flow_compose, field(axes=3), field(axes=3))),
    "resize volume": call(gk.resize, image(F32, 5, 3), (4, 8, 8)),
    "resize labels": call(gk.resize, image(torch.int64, 1), (4, 4), mode="nearest"),
    "64-bit resize": with_64_bit_indices(call(gk.resize, image(F64, 2), (8, 4), out_dtype=BF16)),
}


class AbsentGpu:
    """As much of a Triton driver as compiling asks for."""

    def __init__(self, capability):
        self.capability = capability

    def get_current_device(self):
        return self.capability  # Triton keeps one cache of kernels for each device

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", self.capability, 32)


def compile_for(capability, run):
    """The kernels that `run` would launch."""
    triton.runtime.driver.set_active(AbsentGpu(capability))
    compiled, real_run = [], triton.JITFunction.run

    def compile_only(self, *args, warmup, **kwargs):
        compiled.append(real_run(self, *args, warmup=True, **kwargs))

    with (
        mock.patch.object(triton.JITFunction, "run", compile_only),
        mock.patch.object(checks, "_interprets", return_value=True),
    ):
        run()
    return compiled


def resources(kernel):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        cubin.write(kernel.asm["cubin"])
        cubin.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin.name]
        usage = dict(re.findall(r"(\w+):(\d+)", subprocess.check_output(command, text=True)))
    spilled = int(usage["STACK"]) + int(usage["LOCAL"])
    fp64 = len(
        re.findall(r"^\s*(?:@\S+\s+)?(?!ld|st|mov|selp)[\w.]+\.f64", kernel.asm["ptx"], re.M)
    )
    return {"kernel": kernel.name, "registers": int(usage["REG"]), "spilled": spilled, "fp64": fp64}


if __name__ == "__main__":
    for capability in map(int, sys.argv[1:]):
        for case, run in (COMMON | RARE).items():
            for kernel in compile_for(capability, run):
                report = {"sm": capability, "case": case, "common": case in COMMON}
                print(json.dumps(report | resources(kernel)), flush=True)
