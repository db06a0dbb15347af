"""The work that `benchmarks.cpu` times: inputs, our call, and each peer's way to do the same.

Every contender gets its inputs in the layout that suits it and allocates its own result. What a
peer can keep from frame to frame, such as a base grid, is made before the clock starts.
"""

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

Size = tuple[int, int]
SMALL, HD, FULL_HD, UHD = (256, 256), (720, 1280), (1080, 1920), (2160, 3840)
INTERPOLATION = {"bilinear": cv2.INTER_LINEAR, "bicubic": cv2.INTER_CUBIC}


def as_tensor(picture: Any) -> Tensor:
    """An H×W[×C] array as 1×C×H×W, without a copy."""
    return torch.from_numpy(np.atleast_3d(picture)).permute(2, 0, 1)[None]


class Peer(NamedTuple):
    name: str
    run: Callable[[], Any]
    as_ours: Callable[[Any], Tensor] = as_tensor


class Race(NamedTuple):
    ours: Callable[[], Tensor]
    peers: list[Peer]
    tolerance: float


def noise(size: Size, channels: int, cell: int) -> NDArray[np.float32]:
    """Smooth noise of about unit size, with features `cell` pixels across."""
    shape = size[0] // cell + 2, size[1] // cell + 2, channels
    coarse = np.random.default_rng(cell).standard_normal(shape, np.float32)
    return np.atleast_3d(cv2.resize(coarse, size[::-1], interpolation=cv2.INTER_CUBIC))


def photo(size: Size, channels: int = 3, dtype: type = np.uint8) -> NDArray[Any]:
    """Detail at every scale, weaker as it gets finer, and some hard edges."""
    shading = sum(noise(size, channels, cell) * cell**0.5 for cell in (2, 8, 32, 128)) / 100
    picture = (0.4 + shading + 0.2 * (noise(size, 1, 64) > 0)).clip(0, 1).astype(np.float32)
    return (picture * 255).round().astype(dtype) if dtype is np.uint8 else picture


def motion(size: Size, kind: str = "smooth") -> NDArray[np.float32]:
    """A flow that leaves the image along its rim."""
    random = np.random.default_rng(0)
    if kind == "random":
        return random.uniform(-32, 32, (*size, 2)).astype(np.float32)
    flow = noise(size, 2, size[1] // 8) * (size[1] / 240)
    if kind == "holes":
        flow[random.random(size) < 0.02] = 1e10
    return flow


def base_grid(size: Size) -> tuple[Tensor, Tensor]:
    """torch's identity grid, and what turns a flow into its units."""
    grid = functional.affine_grid(torch.eye(2, 3)[None], [1, 1, *size], align_corners=False)
    return grid, 2 / torch.tensor(size[::-1])


def flow_warp(
    size: Size = FULL_HD,
    channels: int = 3,
    dtype: type = np.uint8,
    mode: gk.Mode = "bilinear",
    kind: str = "smooth",
    planar: bool = False,
    mask: bool = False,
    with_torch: bool = False,
) -> Race:
    picture, vectors = photo(size, channels, dtype), motion(size, kind)
    image, flow = as_tensor(picture), torch.from_numpy(vectors)[None]
    image = image.contiguous() if planar else image
    flags = INTERPOLATION[mode] | cv2.WARP_RELATIVE_MAP
    peers = [Peer("OpenCV `remap`", lambda: cv2.remap(picture, vectors, None, flags))]
    if with_torch:
        identity, units = base_grid(size)

        def pipeline() -> Tensor:
            grid = torch.addcmul(identity, flow, units)
            warped = functional.grid_sample(image.float(), grid, align_corners=False)
            return warped.round_().to(torch.uint8)

        peers.append(Peer("torch pipeline", pipeline, torch.as_tensor))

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
    ours = partial(gk.transform, image, matrix.tolist())
    return Race(ours, [Peer("OpenCV `warpPerspective`", peer)], 1)


def grid_sample() -> Race:
    image = as_tensor(photo(FULL_HD, dtype=np.float32)).contiguous()
    identity, units = base_grid(FULL_HD)
    grid = identity + torch.from_numpy(motion(FULL_HD)) * units
    peer = partial(functional.grid_sample, image, grid, align_corners=False)
    ours = partial(gk.grid_sample, image, grid)
    return Race(ours, [Peer("torch `grid_sample`", peer, torch.as_tensor)], 1e-3)


def shrink(dtype: type) -> Race:
    picture = photo(UHD, dtype=dtype)
    # torch takes its fast path only if the batch's stride also says channels-last.
    image = torch.from_numpy(picture[None]).permute(0, 3, 1, 2)
    peer = partial(functional.interpolate, image, HD, mode="bicubic", antialias=True)
    peers = [Peer("torch `interpolate`", peer, torch.as_tensor)]
    if dtype is np.uint8:
        pillow = partial(Image.fromarray(picture).resize, HD[::-1], Image.Resampling.BICUBIC)
        peers.append(Peer("Pillow `resize`", pillow, lambda result: as_tensor(np.array(result))))
    ours = partial(gk.resize, image, HD, mode="bicubic")
    return Race(ours, peers, 2 if dtype is np.uint8 else 1e-4)


CASES: dict[str, Callable[[], Race]] = {
    "warp 1080p RGB8 bilinear": partial(flow_warp, with_torch=True),
    "warp 1080p RGB8, with mask": partial(flow_warp, mask=True),
    "warp 1080p RGB8, 2% unknown vectors": partial(flow_warp, kind="holes"),
    "warp 1080p RGB8, random flow": partial(flow_warp, kind="random"),
    "warp 1080p RGB8, planar": partial(flow_warp, planar=True),
    "warp 1080p grey8": partial(flow_warp, channels=1),
    "warp 1080p RGBA8": partial(flow_warp, channels=4),
    "warp 4K RGB8": partial(flow_warp, UHD),
    "warp 256×256 RGB8": partial(flow_warp, SMALL),
    "warp 1080p RGB fp32": partial(flow_warp, dtype=np.float32),
    "warp 1080p RGB8 bicubic": partial(flow_warp, mode="bicubic"),
    "transform 1080p RGB8 perspective": perspective,
    "grid_sample 1080p planar fp32": grid_sample,
    "resize 4K to 720p RGB8 bicubic": partial(shrink, np.uint8),
    "resize 4K to 720p RGB fp32 bicubic": partial(shrink, np.float32),
}
