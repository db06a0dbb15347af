"""Times the library's `chain` beside the same steps in turn, by kornia and by the library itself.

Images are planar fp32, as kornia needs. Each call has new angles. The last column is the mean
difference between our image and kornia's, whose values are from 0 to 1.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
import torch
from kornia import geometry

import gridwarp_kernels as gk
from benchmarks.calls import CAMERA, VARIATIONS, undistortion
from benchmarks.cpu import cpu_name, medians
from benchmarks.cpu_inputs import FULL_HD, as_tensor, motion, photo

Step = dict[str, Any]
SECONDS = 6


def chained(image: torch.Tensor, labels: torch.Tensor, steps: list[Step]) -> Any:
    return gk.chain(image, steps, labels=labels)[:2]


def in_turn(image: torch.Tensor, labels: torch.Tensor, steps: list[Step]) -> Any:
    for step in steps:
        image, labels = gk.chain(image, [step]), gk.chain(labels, [step], mode="nearest")
    return image, labels


def by_kornia(image: torch.Tensor, labels: torch.Tensor, steps: list[Step]) -> Any:
    for step in steps:
        image, labels = kornia_step(image, step, "bilinear"), kornia_step(labels, step, "nearest")
    return image, labels


MAP = torch.from_numpy(undistortion())[None].unbind(-1)  # kornia is spared making it.
PIXELS = torch.stack(torch.meshgrid(*map(torch.arange, FULL_HD[::-1]), indexing="xy"), dim=-1)


def kornia_step(image: torch.Tensor, step: Step, mode: str) -> Any:
    match step:
        case {"op": "reproject"}:
            return geometry.remap(image, *MAP, mode=mode, align_corners=True)
        case {"flow": flow}:
            return geometry.remap(image, *(PIXELS + flow).unbind(-1), mode=mode, align_corners=True)
        case {"flip": "x"}:
            return geometry.hflip(image)
        case {"rotate": angles}:
            return geometry.rotate(image, torch.tensor(angles, dtype=image.dtype), mode=mode)
    size = step["height"], step["width"]
    return geometry.resize(image, size, mode, antialias=mode != "nearest")


def cases() -> Iterator[tuple[str, torch.Tensor, list[Step], list[Step]]]:
    """Give a name, the images, and the steps before and after a rotation."""
    frame = as_tensor(photo(FULL_HD)).contiguous() / 255
    lens, flip = {"op": "reproject", "camera": CAMERA}, {"op": "transform", "flip": "x"}
    small = {"op": "resize", "width": 640, "height": 360}
    yield "1080p and labels: undistort, turn, shrink to 640", frame, [lens], [small]
    flow = {"op": "warp", "flow": torch.from_numpy(motion(FULL_HD))[None]}
    yield "1080p and labels: warp by a flow, turn", frame, [flow], []
    batch = torch.cat([frame[..., :512, 64 * n : 64 * n + 512] for n in range(16)])
    small = {"op": "resize", "width": 224, "height": 224}
    yield "16 × 512² and labels: flip, turn, shrink to 224²", batch, [flip], [small]
    yield "The same, not shrunk", batch, [flip], []


def with_new_angles(
    run: Callable[..., Any], image: torch.Tensor, before: list[Step], after: list[Step]
) -> Callable[[], Any]:
    angles = cycle(np.random.default_rng(0).uniform(-30, 30, (VARIATIONS, len(image))).tolist())
    call = partial(run, image, (8 * image[:, :1]).floor())
    return lambda: call([*before, {"op": "transform", "rotate": next(angles)}, *after])


if __name__ == "__main__":
    print(f"{cpu_name()}, threads: {torch.get_num_threads()}.\n")
    print("| Work | `chain`, ms | Our ops in turn, ms | kornia, ms | Speed-up | Difference |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, *case in cases():
        calls = [with_new_angles(run, *case) for run in (chained, in_turn, by_kornia)]
        difference = (calls[0]()[0] - calls[2]()[0]).abs().mean()
        ours, turns, peer = medians(calls, SECONDS)
        cells = f"{ours:.1f}", f"{turns:.1f}", f"{peer:.1f}", f"{peer / ours:.1f}×"
        print("|", " | ".join([name, *cells, f"{difference:.4f}"]), "|", flush=True)
