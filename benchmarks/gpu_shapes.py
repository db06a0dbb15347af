"""Times each Triton kernel in many launch shapes, and prints the fastest as a `SHAPES` table.

Times are the device's alone, from CUDA graphs. Copy the table into the Triton backend's `launch`.
"""

import itertools
import math
import multiprocessing
import sys
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

import gridwarp_kernels as gk
from benchmarks import gpu_cases as cases
from gridwarp_kernels._backends.triton.launch import SHAPES, LaunchShape
from gridwarp_kernels._ops.fields import plan_warp
from gridwarp_kernels._ops.gather import scatter_op, slope_op
from gridwarp_kernels._ops.registration import pack

# Pixels per thread, warps and rounds.
PROGRAMS = [
    *[(pixels, 4, 1) for pixels in (1, 2, 4)],
    *[(1, warps, 8) for warps in (1, 2, 4)],
    *[(2, warps, rounds) for warps in (1, 2, 4) for rounds in (4, 8)],
    *[(4, 1, 4), (4, 2, 4), (1, 4, 16), (1, 2, 1)],
]
WIDTHS = (16, 32, 64, 128)
Run = Callable[[], object]


def kernel_runs(image: Tensor, flow: Tensor, mode: str = "bilinear") -> dict[str, list[Run]]:
    sampling, grad = pack(plan_warp(image, flow, mode=mode).sampling), image.clone()
    size = image.shape[2:]
    return {
        "gather": [partial(gk.warp, image, flow, mode=mode)],
        "scatter": [partial(scatter_op, grad, flow, size, sampling, grad.dtype, False, "triton")],
        "field_gradient": [partial(slope_op, image, flow, grad, sampling, "triton")],
    }


def workloads(shrink: int = 1) -> dict[str, list[Run]]:
    """What each entry of `SHAPES` is judged by."""
    frame, small, cube = (
        [side // shrink for side in size] for size in (cases.FULL_HD, cases.FEATURES, cases.CUBE)
    )
    planar, flow = cases.photo(size=frame), cases.motion(frame)
    rgb8 = cases.photo(cases.U8, frame, interleaved=True)
    kinds = {
        "picture": kernel_runs(planar, flow),
        "features": kernel_runs(cases.photo(size=small, channels=64), cases.motion(small)),
        "volume": kernel_runs(cases.photo(size=cube, channels=1), cases.motion(cube)),
        "wide": kernel_runs(planar, flow, "bicubic"),
    }
    work = {f"{name} {kind}": runs for kind in kinds for name, runs in kinds[kind].items()}
    work["gather picture"] += [partial(gk.warp, image, flow) for image in (planar.half(), rgb8)]
    matrix = torch.tensor([[4, 0.3, 0], [-0.3, 4, 0], [0, 0, 1]], device="cuda").double()
    options = {"inverse": True, "height": 270, "width": 480, "antialias": True}
    work["antialias"] = [partial(gk.transform, planar, matrix, **options)]
    work["resize"] = [
        partial(gk.resize, image, scale=scale, mode="bicubic")
        for image, scale in [(rgb8, 1 / 3), (planar, 1 / 3), (planar, 1 / 6)]
    ]
    return work


def suits(name: str, program: tuple[int, int, int]) -> bool:
    pixels, _, rounds = program
    if name in ("antialias", "resize"):
        return rounds == 1
    return pixels == 1 or not name.endswith("wide")  # More would spill with Lanczos.


def compile_program(program: tuple[int, int, int]) -> None:
    for name, runs in workloads(shrink=8).items():
        if suits(name, program):
            SHAPES[name] = LaunchShape(*program, WIDTHS[0])
            for run in runs:
                run()


def device_time(run: Run, replays: int = 5) -> float:
    run()
    # `torch.cuda.graph` would also collect garbage, which takes far longer than the trial.
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.Stream()):
        graph.capture_begin()
        run()
        graph.capture_end()
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    graph.replay()
    start.record()
    for _ in range(replays):
        graph.replay()
    end.record()
    end.synchronize()
    del graph
    torch.cuda.empty_cache()
    return start.elapsed_time(end) / replays


def trials(name: str, runs: list[Run]) -> Iterator[tuple[list[float], LaunchShape]]:
    for program, width in itertools.product(PROGRAMS, WIDTHS):
        if suits(name, program) and width <= 32 * program[0] * program[1]:
            SHAPES[name] = LaunchShape(*program, width)
            times = list(map(device_time, runs))
            print(name, tuple(SHAPES[name]), *(f"{t:.3f}" for t in times), file=sys.stderr)
            yield times, SHAPES[name]


def main() -> None:
    with multiprocessing.get_context("spawn").Pool() as pool:
        pool.map(compile_program, PROGRAMS, chunksize=1)
    print("SHAPES = {")
    for name, runs in workloads().items():
        times, SHAPES[name] = min(trials(name, runs), key=lambda trial: math.prod(trial[0]))
        milliseconds = ", ".join(f"{t:.3f}" for t in times)
        print(f'    "{name}": LaunchShape{tuple(SHAPES[name])},  # {milliseconds} ms', flush=True)
    print("}")


if __name__ == "__main__":
    main()
