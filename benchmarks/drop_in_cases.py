"""The drop-ins beside torch's functions, at the shapes that models call them with."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

import gridwarp_kernels as gk
from benchmarks.cpu_cases import Peer, Race
from benchmarks.cpu_inputs import HD, Size, motion, planar


def lookup(source: tuple[int, int, int, int], points: Size, backward: bool = False) -> Race:
    """Random points, a tenth of them beyond an edge. A source one pixel wide is a line."""
    random = torch.Generator().manual_seed(0)
    image = torch.rand(source, generator=random).requires_grad_(backward)
    grid = (torch.rand(source[0], *points, 2, generator=random) * 2 - 1) * 1.05
    grid[..., 0] *= source[3] > 1
    grad = torch.rand(*source[:2], *points, generator=random)
    grid.requires_grad_(backward)

    def run(sample: Callable[..., Tensor]) -> Tensor:
        result = sample(image, grid, align_corners=source[3] == 1)
        if backward:
            return torch.autograd.grad(result, (image, grid), grad)[0]
        return result

    peer = Peer("torch `grid_sample`", partial(run, functional.grid_sample), torch.as_tensor)
    return Race(partial(run, gk.functional.grid_sample), [peer], 1e-2 if backward else 1e-3)


def resizing(
    source: tuple[int, ...], size: Size, mode: str, interleaved: bool, backward: bool
) -> Race:
    order = torch.channels_last if interleaved else torch.contiguous_format
    image, grad = (
        torch.rand(*source[:2], *sides).contiguous(memory_format=order)
        for sides in (source[2:], size)
    )
    image.requires_grad_(backward)

    def run(interpolate: Callable[..., Tensor]) -> Tensor:
        result = interpolate(image, size, mode=mode)
        return torch.autograd.grad(result, image, grad)[0] if backward else result

    peer = Peer("torch `interpolate`", partial(run, functional.interpolate), torch.as_tensor)
    return Race(partial(run, gk.functional.interpolate), [peer], 1e-3)


def antialiased_backward(by_matrix: bool) -> Race:
    """Its peer is its own forward, so the speed-up is the share of time that takes."""
    image = planar(HD).requires_grad_()
    if by_matrix:
        field = torch.tensor([[0.25, 0.02, 0], [-0.02, 0.25, 0]], requires_grad=True)
        warp = partial(gk.transform, image, field, height=180, width=320, antialias=True)
    else:
        field = torch.from_numpy(motion(HD))[None].requires_grad_()
        warp = partial(gk.warp, image, field, antialias=True)
    result = warp()
    grad = torch.rand_like(result)

    def backward() -> Tensor:
        torch.autograd.grad(result, (image, field), grad, retain_graph=True)
        return result.detach()

    return Race(backward, [Peer("its forward", warp, torch.detach)], 0)


def small_transform() -> Race:
    """Its peer is our own warp, so the speed-up shows what working out a matrix adds."""
    image, flow = torch.rand(1, 3, 16, 16), torch.tensor([-0.5, 0]).repeat(1, 16, 16, 1)
    peer = Peer("our `warp`", partial(gk.warp, image, flow), torch.as_tensor)
    return Race(partial(gk.transform, image, [[1, 0, 0.5], [0, 1, 0]]), [peer], 1e-6)


_LOOKUPS = {
    "a small call, 1×3×32×32 at 16×16": ((1, 3, 32, 32), (16, 16)),
    "RAFT's lookup, 2852×1×5×7 at 9×9": ((2852, 1, 5, 7), (9, 9)),
    "deformable attention, 16×32×13×13 at 3000×4": ((16, 32, 13, 13), (3000, 4)),
    "TensoRF's lines, 3×16×300×1 at 32768×1": ((3, 16, 300, 1), (32768, 1)),
}
CASES: dict[str, Callable[[], Race]] = {
    **{
        f"{name}{', forward + backward' * backward}": partial(lookup, *shapes, backward)
        for name, shapes in _LOOKUPS.items()
        for backward in (False, True)
    },
    "transform 16×16 planar fp32": small_transform,
    "antialiased 4× shrink of 720p planar fp32, backward": partial(antialiased_backward, True),
    "antialiased warp of 720p planar fp32, backward": partial(antialiased_backward, False),
}
