"""The work that `benchmarks.cpu` times: inputs, our call, and each peer's way to do the same.

Every contender gets its inputs in the layout that suits it and allocates its own result. What a
peer can keep from frame to frame, such as a base grid, is made before the clock starts.
"""

import importlib.util
import itertools
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.nn import functional

import gridwarp_kernels as gk
from benchmarks.cpu_inputs import (
    FULL_HD,
    HD,
    SMALL,
    UHD,
    Size,
    as_tensor,
    base_grid,
    motion,
    photo,
    planar,
    smooth_volume,
)

INTERPOLATION = {"bilinear": cv2.INTER_LINEAR, "bicubic": cv2.INTER_CUBIC}


class Peer(NamedTuple):
    name: str
    run: Callable[[], Any]
    as_ours: Callable[[Any], Tensor] = as_tensor


class Race(NamedTuple):
    ours: Callable[[], Any]
    peers: list[Peer]
    tolerance: float
    as_tensor: Callable[[Any], Tensor] = torch.as_tensor


def flow_warp(
    size: Size = FULL_HD,
    channels: int = 3,
    dtype: type = np.uint8,
    mode: gk.Mode = "bilinear",
    kind: str = "smooth",
    in_planes: bool = False,
    mask: bool = False,
    with_torch: bool = False,
) -> Race:
    picture, vectors = photo(size, channels, dtype), motion(size, kind)
    image, flow = as_tensor(picture), torch.from_numpy(vectors)[None]
    image = image.contiguous() if in_planes else image
    flags = INTERPOLATION[mode] | cv2.WARP_RELATIVE_MAP
    peers = [Peer("OpenCV `remap`", lambda: cv2.remap(picture, vectors, None, flags))]
    if with_torch:
        identity, units = base_grid(size)

        def pipeline() -> Tensor:
            grid = torch.addcmul(identity, flow, units)
            warped = functional.grid_sample(image.float(), grid, align_corners=False)
            return warped.round_().to(torch.uint8)

        peers = [Peer("torch pipeline", pipeline, torch.as_tensor)]

    def ours() -> Tensor:
        result = gk.warp(image, flow, mode=mode, mask=mask)
        return result[0] if mask else result

    # The peers add flow and position in fp32, which moves a sample by up to 1e-4 pixels.
    return Race(ours, peers, 1 if dtype is np.uint8 else 1e-3)


def perspective() -> Race:
    picture, (height, width) = photo(FULL_HD), FULL_HD
    image = as_tensor(picture)
    matrix = np.array([[1.05, 0.08, -60], [-0.03, 1.1, -10], [2e-5, 4e-5, 1]])
    peer = partial(cv2.warpPerspective, picture, matrix, (width, height))
    ours = partial(gk.transform, image, matrix.tolist(), antialias=False)
    return Race(ours, [Peer("OpenCV `warpPerspective`", peer)], 1)


def grid_sample() -> Race:
    image, (identity, units) = planar(FULL_HD), base_grid(FULL_HD)
    grid = identity + torch.from_numpy(motion(FULL_HD)) * units
    peer = partial(functional.grid_sample, image, grid, align_corners=False)
    ours = partial(gk.grid_sample, image, grid)
    return Race(ours, [Peer("torch `grid_sample`", peer, torch.as_tensor)], 1e-3)


def grid_sample_gradients() -> Race:
    image, (identity, units) = planar(FULL_HD).requires_grad_(), base_grid(FULL_HD)
    flow = torch.from_numpy(motion(FULL_HD))
    # On a pixel's centre the slope jumps, and rounding would decide which side each of us takes.
    grid = (identity + (flow.floor() + (flow % 1).clamp(0.01, 0.99)) * units).requires_grad_()
    grad = image.detach().flip(-1)

    def both_ways(sample: Callable[..., Tensor]) -> tuple[Tensor, ...]:
        return torch.autograd.grad(sample(image, grid, align_corners=False), (image, grid), grad)

    def joined(gradients: tuple[Tensor, ...]) -> Tensor:
        return torch.cat([gradients[0].flatten(), (gradients[1] * units).flatten()])

    peer = Peer("torch `grid_sample`", partial(both_ways, functional.grid_sample), joined)
    return Race(partial(both_ways, gk.grid_sample), [peer], 1e-3, joined)


def grid_sample_volume(side: int = 128) -> Race:
    volume = smooth_volume(side, 1, 4)
    identity = functional.affine_grid(torch.eye(3, 4)[None], [*volume.shape], align_corners=False)
    grid = identity + smooth_volume(side, 3, 32).movedim(1, -1) * (4 / side)
    peer = partial(functional.grid_sample, volume, grid, align_corners=False)
    ours = partial(gk.grid_sample, volume, grid)
    return Race(ours, [Peer("torch `grid_sample`", peer, torch.as_tensor)], 1e-3)


def coarse_warp() -> Race:
    image, (identity, units) = planar(FULL_HD), base_grid(FULL_HD)
    flow = torch.from_numpy(motion(FULL_HD)[::8, ::8].copy())[None]
    components = flow.movedim(-1, 1)

    def pipeline() -> Tensor:
        dense = functional.interpolate(components, FULL_HD, mode="bilinear").movedim(1, -1)
        grid = torch.addcmul(identity, dense, units)
        return functional.grid_sample(image, grid, align_corners=False)

    peer = Peer("torch `interpolate`, `grid_sample`", pipeline, torch.as_tensor)
    return Race(partial(gk.warp, image, flow, flow_resize="keep"), [peer], 1e-3)


def antialiased_warp(tilt: float = 0, factor: int = 4) -> Race:
    image, (height, width) = as_tensor(photo(UHD)), UHD
    size = height // factor, width // factor
    turn = np.vstack([cv2.getRotationMatrix2D((width / 2, height / 2), 5, 1), [0, tilt, 1]])
    centre = (factor - 1) / 2
    enlarge = np.array([[factor, 0, centre], [0, factor, centre], [0, 0, 1]])
    transform = partial(gk.transform, image, inverse=True)

    def supersampled() -> Tensor:
        return gk.resize(transform(turn.tolist(), antialias=False), size)

    def inner(result: Tensor) -> Tensor:
        """Along its rim, a resize leaves out the taps that a warp takes from beyond it."""
        return result[..., 1:-1, 1:-1]

    matrix = (turn @ enlarge).tolist()
    ours = partial(transform, matrix, height=size[0], width=size[1])
    # Supersampling filters twice, and so blurs a little more.
    return Race(ours, [Peer("our plain warp, `resize`", supersampled, inner)], 4, inner)


def splat() -> Race:
    image, (height, width) = planar(FULL_HD), FULL_HD
    flow = torch.from_numpy(motion(FULL_HD))[None]
    y, x = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")

    def index_add() -> Tensor:
        floor = flow[0].floor()
        (u, v), (right, down) = floor.long().unbind(-1), (flow[0] - floor).unbind(-1)
        load = torch.cat([image[0], torch.ones(1, height, width)])
        sums = torch.zeros(len(load), height * width)
        for dx, dy in itertools.product((0, 1), repeat=2):
            column, row = x + u + dx, y + v + dy
            inside = (column >= 0) & (column < width) & (row >= 0) & (row < height)
            share = (right if dx else 1 - right) * (down if dy else 1 - down) * inside
            sums.index_add_(
                1, ((row * width + column) * inside).flatten(), (load * share).flatten(1)
            )
        return (sums[:-1] / sums[-1].where(sums[-1] != 0, 1)).view_as(image)

    peer = Peer("torch `index_add_`", index_add, torch.as_tensor)
    return Race(partial(gk.splat, image, flow), [peer], 1e-5)


def cykooz(picture: NDArray[np.uint8], size: Size) -> Peer:
    import cykooz_resizer as ck

    source = ck.ImageData(*picture.shape[1::-1], ck.PixelType.U8x3, picture.tobytes())
    threads, resizer = torch.get_num_threads(), ck.Resizer()
    options = ck.ResizeOptions(
        resize_alg=ck.ResizeAlg.convolution(ck.FilterType.catmull_rom),
        thread_pool=ck.ResizerThreadPool(num_threads=threads) if threads > 1 else None,
    )

    def run() -> Any:
        result = ck.ImageData(*size[::-1], ck.PixelType.U8x3)
        resizer.resize(source, result, options)
        return result

    def as_ours(result: Any) -> Tensor:
        return as_tensor(np.frombuffer(bytearray(result.get_buffer()), np.uint8).reshape(*size, 3))

    return Peer("cykooz.resizer", run, as_ours)


def shrink_gradient() -> Race:
    image, grad = planar(UHD).requires_grad_(), planar(HD)
    ours, theirs = (
        partial(torch.autograd.grad, resized, image, grad, retain_graph=True)
        for resize in (gk.resize, functional.interpolate)
        for resized in [resize(image, HD, mode="bicubic", antialias=True)]
    )
    return Race(ours, [Peer("torch `interpolate`", theirs, torch.cat)], 1e-4, torch.cat)


def shrink(dtype: type) -> Race:
    picture = photo(UHD, dtype=dtype)
    # torch takes its fast path only if the batch's stride also says channels-last.
    image = torch.from_numpy(picture[None]).permute(0, 3, 1, 2)
    peer = partial(functional.interpolate, image, HD, mode="bicubic", antialias=True)
    peers = [Peer("torch `interpolate`", peer, torch.as_tensor)]
    if dtype is np.uint8:
        pillow = partial(Image.fromarray(picture).resize, HD[::-1], Image.Resampling.BICUBIC)
        peers.append(Peer("Pillow `resize`", pillow, lambda result: as_tensor(np.array(result))))
        if importlib.util.find_spec("cykooz_resizer"):
            peers.append(cykooz(picture, HD))
    ours = partial(gk.resize, image, HD, mode="bicubic")
    return Race(ours, peers, 2 if dtype is np.uint8 else 1e-4)


CASES: dict[str, Callable[[], Race]] = {
    "warp 1080p RGB8 bilinear": flow_warp,
    "warp 1080p RGB8 bilinear, beside torch": partial(flow_warp, with_torch=True),
    "warp 1080p RGB8, with mask": partial(flow_warp, mask=True),
    "warp 1080p RGB8, 2% unknown vectors": partial(flow_warp, kind="holes"),
    "warp 1080p RGB8, random flow": partial(flow_warp, kind="random"),
    "warp 1080p RGB8, planar": partial(flow_warp, in_planes=True),
    "warp 1080p grey8": partial(flow_warp, channels=1),
    "warp 1080p RGBA8": partial(flow_warp, channels=4),
    "warp 4K RGB8": partial(flow_warp, UHD),
    "warp 256×256 RGB8": partial(flow_warp, SMALL),
    "warp 1080p RGB fp32": partial(flow_warp, dtype=np.float32),
    "warp 1080p RGB8 bicubic": partial(flow_warp, mode="bicubic"),
    "transform 1080p RGB8 perspective, not antialiased": perspective,
    "grid_sample 1080p planar fp32": grid_sample,
    "grid_sample 1080p planar fp32, forward + backward": grid_sample_gradients,
    "grid_sample 128³ fp32 trilinear": grid_sample_volume,
    "warp 1080p planar fp32, flow of 1/8 the size": coarse_warp,
    "transform 4K RGB8, antialiased 4× shrink": antialiased_warp,
    "transform 4K RGB8, antialiased 4× shrink in perspective": partial(antialiased_warp, 2e-5),
    "splat 1080p planar fp32 average": splat,
    "resize 4K to 720p RGB8 bicubic": partial(shrink, np.uint8),
    "resize 4K to 720p RGB fp32 bicubic": partial(shrink, np.float32),
    "resize 4K to 720p planar fp32 bicubic, backward": shrink_gradient,
}
