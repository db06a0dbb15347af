"""The work that `benchmarks.gpu` times: inputs, our call, and each peer's way to do the same.

Images are batches of 16 1080p RGB frames unless a name says otherwise. What a peer can keep from
frame to frame, such as a base grid, is made before the clock starts. With no GPU the
same work is rehearsed on the CPU, at tiny sizes.
"""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

import gridwarp_kernels as gk
from gridwarp_kernels.batch import KernelCall, run_batch

DEVICE, BATCH, SHRINK = ("cuda", 16, 1) if torch.cuda.is_available() else ("cpu", 2, 15)
FULL_HD, UHD, HD, FEATURES, THUMBNAIL, CUBE = (
    tuple(side // SHRINK for side in size)
    for size in [(1080, 1920), (2160, 3840), (720, 1280), (270, 480), (224, 224), (128, 128, 128)]
)
PERSPECTIVE = [[0.95, 0.1, -20 / SHRINK], [-0.08, 1, 60 / SHRINK], [1e-5, 2e-5, 1]]
U8, F16, F32 = torch.uint8, torch.float16, torch.float32
Size = Sequence[int]


class Race(NamedTuple):
    inputs: Callable[[], Sequence[Any]]
    ours: Callable[..., Any]
    peers: dict[str, Callable[..., Any]]
    tolerance: float = 1e-3


def noise(size: Size, channels: int, cell: int, batch: int = BATCH) -> Tensor:
    """Smooth noise of about unit size, with features `cell` pixels across."""
    coarse = torch.randn(batch, channels, *(side // cell + 2 for side in size), device=DEVICE)
    return F.interpolate(coarse, size, mode="bicubic" if len(size) == 2 else "trilinear")


def photo(
    dtype: torch.dtype = F32, size: Size = FULL_HD, interleaved: bool = False, channels: int = 3
) -> Tensor:
    """Detail at every scale, weaker as it gets finer."""
    shading = sum(noise(size, channels, cell) * cell**0.5 for cell in (2, 16, 128)) / 100
    picture = (0.5 + shading).clamp(0, 1)
    picture = (picture * 255).round().to(U8) if dtype == U8 else picture.to(dtype)
    return picture.contiguous(memory_format=torch.channels_last) if interleaved else picture


def motion(size: Size = FULL_HD) -> Tensor:
    """A smooth flow that leaves the image along its rim."""
    return (noise(size, len(size), size[-1] // 8) * (size[-1] / 240)).movedim(1, -1).contiguous()


def pixel_indices() -> Sequence[Tensor]:
    """The y and the x of each pixel of a frame."""
    return torch.meshgrid(*(torch.arange(side, device=DEVICE) for side in FULL_HD), indexing="ij")


def flow_to_grid(size: Size = FULL_HD) -> Callable[[Tensor], Tensor]:
    identity = torch.eye(len(size), len(size) + 1, device=DEVICE)[None]
    base = F.affine_grid(identity, [1, 1, *size], align_corners=False)
    unit = 2 / torch.tensor(size[::-1], device=DEVICE)
    return lambda flow: torch.addcmul(base, flow, unit)


def in_float(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """torch needs fp32 for uint8 images, and for fp16 ones to keep its grid in fp32."""

    def run(image: Tensor, *rest: Tensor) -> Tensor:
        result = function(image.float(), *rest)
        return (result.round().clamp(0, 255) if image.dtype == U8 else result).to(image.dtype)

    return run


def with_backward(function: Callable[..., Tensor]) -> Callable[..., Any]:
    def run(grad: Tensor, *inputs: Tensor) -> Any:
        leaves = [tensor.detach().requires_grad_() for tensor in inputs]
        result = function(*leaves)
        return result.detach(), torch.autograd.grad(result, leaves, grad)

    return run


def warp(
    dtype: torch.dtype, interleaved: bool, mode: Any = "bilinear", compiled: bool = False
) -> Race:
    to_grid = flow_to_grid()
    eager = in_float(lambda x, flow: F.grid_sample(x, to_grid(flow), mode, align_corners=False))
    peers = {"eager": eager}
    if compiled:
        compiler = "inductor" if DEVICE == "cuda" else "aot_eager"
        peers["compiled"] = torch.compile(eager, dynamic=False, backend=compiler)
    return Race(
        lambda: (photo(dtype, FULL_HD, interleaved), motion()), partial(gk.warp, mode=mode), peers
    )


def grid_sample(
    align_corners: bool, backward: bool, size: Size = FULL_HD, channels: int = 3
) -> Race:
    def inputs() -> list[Tensor]:
        images = [photo(size=size, channels=channels) for _ in range(1 + backward)]
        return [*images, flow_to_grid(size)(motion(size))]

    ours, theirs = (partial(m.grid_sample, align_corners=align_corners) for m in (gk.functional, F))
    wrap = with_backward if backward else lambda function: function
    return Race(inputs, wrap(ours), {"cuDNN" if align_corners else "eager": wrap(theirs)})


def perspective() -> Race:
    matrix = torch.tensor(PERSPECTIVE, device=DEVICE)
    y, x = pixel_indices()
    points = torch.stack([x, y, torch.ones_like(x)], dim=-1).float()
    sides = torch.tensor(FULL_HD[::-1], device=DEVICE)

    def eager(image: Tensor) -> Tensor:
        moved = points @ matrix.T
        grid = (2 * moved[..., :2] / moved[..., 2:] + 1) / sides - 1
        return F.grid_sample(image, grid.expand(BATCH, -1, -1, -1), align_corners=False)

    ours = partial(gk.transform, matrix=matrix, inverse=True, antialias=False)
    return Race(lambda: [photo(U8, interleaved=True)], ours, {"eager": in_float(eager)})


def resize(dtype: torch.dtype, old: Size, new: Size, backward: bool = False) -> Race:
    ours = partial(gk.resize, size=new, mode="bicubic")
    eager = in_float(partial(F.interpolate, size=new, mode="bicubic", antialias=True))
    if backward:
        peers = {"eager": with_backward(eager)}
        return Race(lambda: (photo(size=new), photo(size=old)), with_backward(ours), peers)
    # Rounding between the passes, as Pillow does, moves some uint8 results by 1.
    return Race(lambda: [photo(dtype, old, dtype == U8)], ours, {"eager": eager}, 2e-3)


def coarse() -> Race:
    to_grid, small = flow_to_grid(), [side // 8 for side in FULL_HD]

    def eager(image: Tensor, flow: Tensor) -> Tensor:
        dense = 8 * F.interpolate(flow.movedim(-1, 1), FULL_HD, mode="bilinear").movedim(1, -1)
        return F.grid_sample(image, to_grid(dense), align_corners=False)

    ours = partial(gk.warp, flow_resize="scale")
    return Race(lambda: (photo(), motion(small)), ours, {"eager": eager})


def antialiased() -> Race:
    def shrink(image: Tensor, scale: float, **options: Any) -> Tensor:
        matrix = [scale, 0, (scale - 1) / 2, 0, scale, (scale - 1) / 2]
        height, width = (int(side * scale) for side in FULL_HD)
        return gk.transform(image, matrix, height=height, width=width, padding="border", **options)

    peers = {"4× supersampled": lambda image: gk.resize(shrink(image, 1), scale=0.25)}
    return Race(lambda: [photo()], partial(shrink, scale=0.25, antialias=True), peers)


def splat(deterministic: bool) -> Race:
    height, width = FULL_HD
    y, x = pixel_indices()

    def eager(image: Tensor, flow: Tensor) -> Tensor:
        values = torch.cat([image, torch.ones_like(image[:, :1])], dim=1)
        sums, whole = torch.zeros_like(values).flatten(2), flow.floor()
        for dx, dy in itertools.product((0, 1), repeat=2):
            tx, ty = x + whole[..., 0].long() + dx, y + whole[..., 1].long() + dy
            weight = (1 - (flow - whole)[..., 0] - dx).abs() * (
                1 - (flow - whole)[..., 1] - dy
            ).abs()
            weight *= (tx >= 0) & (tx < width) & (ty >= 0) & (ty < height)
            index = (ty * width + tx).clamp(0, height * width - 1).flatten(1)[:, None]
            sums.scatter_add_(2, index.expand_as(sums), (values * weight[:, None]).flatten(2))
        return (sums[:, :3] / sums[:, 3:].clamp(min=1e-30)).view_as(image)

    ours = partial(gk.splat, deterministic=deterministic)
    return Race(lambda: (photo(), motion()), ours, {"scatter_add": eager})


def ragged() -> Race:
    """The same pixels as 16 tasks of different heights, and as one task of 16 frames."""
    height, width = FULL_HD
    shifts = [(500 * (-1) ** n + 13 * n) // SHRINK for n in range(BATCH)]
    cuts = [0, *(height * n + shifts[n] for n in range(1, BATCH)), height * BATCH]

    def inputs() -> tuple[Tensor, Tensor]:
        # Only horizontal motion, so that where the frames are cut changes no pixel.
        return photo(U8, interleaved=True), motion() * torch.tensor([1, 0], device=DEVICE)

    def run(image: Tensor, flow: Tensor) -> Tensor:
        out = torch.empty_like(image)
        tall = [t.movedim(1, -1).view(1, -1, width, 3).movedim(-1, 1) for t in (image, out)]
        flows = flow.view(1, -1, width, 2)
        calls = [
            KernelCall("warp", (tall[0][:, :, a:b], flows[:, a:b]), {}, tall[1][:, :, a:b])
            for a, b in itertools.pairwise(cuts)
        ]
        run_batch(calls, "auto")
        return out

    return Race(inputs, graphed(run), {"uniform": graphed(gk.warp)}, 0)


def graphed(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Replay from a CUDA graph, which leaves out the host's time."""
    graphs: dict[int, tuple[torch.cuda.CUDAGraph, Tensor]] = {}

    def run(*inputs: Tensor) -> Tensor:
        if (key := inputs[0].data_ptr()) not in graphs:
            function(*inputs)
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                graphs[key] = graph, function(*inputs)
        graphs[key][0].replay()
        return graphs[key][1]

    return run if DEVICE == "cuda" else function


CASES: dict[str, Callable[[], Race]] = {
    "RGB8 flow warp": partial(warp, U8, True, compiled=True),
    "RGB8 flow warp, bicubic": partial(warp, U8, True, "bicubic"),
    "RGB8 flow warp, ragged (device time)": ragged,
    "RGB8 perspective, not antialiased": perspective,
    "fp32 flow warp, planar": partial(warp, F32, False, compiled=True),
    "fp32 flow warp, interleaved": partial(warp, F32, True),
    "fp16 flow warp, planar": partial(warp, F16, False, compiled=True),
    "fp16 flow warp, interleaved": partial(warp, F16, True),
    "fp32 warp by a ⅛-size flow": coarse,
    "fp32 antialiased warp, 4× shrink": antialiased,
    "grid_sample": partial(grid_sample, False, False),
    "grid_sample, align_corners": partial(grid_sample, True, False),
    "grid_sample + backward": partial(grid_sample, False, True),
    "grid_sample + backward, align_corners": partial(grid_sample, True, True),
    "grid_sample + backward, 64 × 270×480": partial(grid_sample, False, True, FEATURES, 64),
    "grid_sample, 1 × 128³": partial(grid_sample, False, False, CUBE, 1),
    "grid_sample + backward, 1 × 128³": partial(grid_sample, False, True, CUBE, 1),
    "splat": partial(splat, False),
    "splat, deterministic": partial(splat, True),
    "RGB8 bicubic resize, 4K to 720p": partial(resize, U8, UHD, HD),
    "fp32 bicubic resize, 4K to 720p": partial(resize, F32, UHD, HD),
    "fp32 bicubic resize to 224×224": partial(resize, F32, FULL_HD, THUMBNAIL),
    "fp32 bicubic resize to 720p + backward": partial(resize, F32, FULL_HD, HD, backward=True),
}
