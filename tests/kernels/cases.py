"""Seeded inputs of awkward shapes, and the one table of tolerances."""

import random

import torch

import gridwarp_kernels as gk

MODES = ["nearest", "bilinear", "bicubic", "lanczos"]
PADDINGS = ["zeros", "border", "reflection", "symmetric", "wrap", "constant"]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
INTEGERS = [torch.uint8, torch.uint16, torch.int16, torch.int32]
SIDES = [1, 1, 2, 3, 5, 8, 17, 31, 67]
OPS = {"flow": gk.warp, "map": gk.remap, "grid": gk.grid_sample, "matrix": gk.transform}

# Absolute, for values in 0..1.
FP32_ERROR = {"nearest": 0, "area": 1e-6, "bilinear": 1e-6, "bicubic": 4e-6, "lanczos": 4e-6}
FP64_ERROR = 1e-12
# What the rounding of a grid or a matrix may add, per pixel of the longest side.
PER_PIXEL_ERROR = 4 * 2.0**-24


def name(value):
    return str(value).removeprefix("torch.")


class Draw(random.Random):
    """One seed for Python's choices and torch's numbers."""

    def __init__(self, seed):
        super().__init__(str(seed))
        self.generator = torch.Generator().manual_seed(self.getrandbits(32))

    def rand(self, *shape):
        return torch.rand(shape, generator=self.generator, dtype=torch.float64)

    def size(self, axes=2):
        return tuple(self.choice(SIDES if axes == 2 else SIDES[:6]) for _ in range(axes))

    def pixels(self, shape, dtype):
        """Noise: 0..1 for floats, and the whole range for integers."""
        noise = self.rand(*shape)
        if not dtype.is_floating_point:
            info = torch.iinfo(dtype)
            noise = (noise * (info.max - info.min) + info.min).round()
        return noise.to(dtype)

    def image(self, dtype, size=None, channels=None, batch=None):
        channels = channels or self.choice([1, 2, 3, 3, 4, 5])
        shape = (batch or self.choice([1, 2]), channels, *(size or self.size()))
        return self.view(self.pixels(shape, dtype), 1)

    def view(self, tensor, channel_dim):
        """The same values, laid out in memory in one of the ways that callers have them."""
        other_dim = -1 if channel_dim == 1 else 1
        match self.choice(["plain", "moved", "moved", "gaps", "transposed"]):
            case "moved":
                moved = tensor.movedim(channel_dim, other_dim).contiguous()
                return moved.movedim(other_dim, channel_dim)
            case "gaps":
                wide = tensor.new_zeros([2 * side + 1 for side in tensor.shape])
                return wide[(slice(1, None, 2),) * tensor.ndim].copy_(tensor)
            case "transposed":
                return tensor.transpose(-2, -3).contiguous().transpose(-2, -3)
        return tensor

    def vectors(self, batch, size, reach, holes=True):
        """Within ±reach. Some are whole or half pixels, and with `holes` some not finite."""
        vectors = (self.rand(batch, *size, len(size)) * 2 - 1) * reach
        luck = self.rand(*vectors.shape)
        if holes:
            vectors = torch.where(luck < 0.2, (vectors * 2).round() / 2, vectors)
            for odds, value in [(0.96, torch.nan), (0.98, torch.inf), (0.99, -torch.inf)]:
                vectors[luck > odds] = value
        return vectors

    def field(self, source, image, dtype=torch.float32, holes=True):
        """A coordinate source for `image` that also reaches beyond its edges, and its options."""
        batch, axes = self.choice([1, image.shape[0]]), image.ndim - 2
        size = image.shape[2:] if source == "flow" else self.size(axes)
        side = max(image.shape[2:])
        if source == "matrix":
            matrix = torch.eye(axes + 1) + (self.rand(batch, axes + 1, axes + 1) - 0.5) * 0.6
            matrix[:, :-1, -1] *= side
            matrix[:, -1, :-1] *= 0.01
            sides = dict(zip(("width", "height", "depth"), size[::-1], strict=False))
            affine = axes == 3 or self.random() < 0.5
            options = {"inverse": self.random() < 0.5, "antialias": False}  # Plain, like the rest.
            return matrix[:, : axes if affine else None], options | sides
        reach = self.choice([1, 1.3, 2]) if source == "grid" else self.choice([1.5, 3 * side])
        vectors = self.view(self.vectors(batch, size, reach, holes).to(dtype), -1)
        return vectors, {"align_corners": self.random() < 0.5} if source == "grid" else {}

    def edges(self, image):
        """Padding and fill, given once or for each axis and channel."""
        paddings = [self.choice(PADDINGS) for _ in image.shape[2:]]
        top = 1 if image.dtype.is_floating_point else 100
        fills = [self.random() * top for _ in range(image.shape[1])]
        return {
            "padding": self.choice([paddings[0], paddings]),
            "fill": self.choice([0, fills[0], fills]),
        }


def oracle(op, image, *inputs, **options):
    """The float64 reference."""
    return op(image.double(), *inputs, backend="reference", **options)


def assert_agrees(result, exact, mode, *, longest_side=0, integer_error=1):
    """Compare a result of any dtype with the float64 reference."""
    assert result.shape == exact.shape
    dtype = result.dtype
    if not dtype.is_floating_point:
        info = torch.iinfo(dtype)
        exact = exact.round().clamp(info.min, info.max)
        # Only 16-bit values are fine enough to show a grid's rounding.
        steps = int(longest_side * PER_PIXEL_ERROR * 2**16) if info.bits == 16 else 0
        allowed = 0 if mode == "nearest" else integer_error + steps
    elif dtype == torch.float64:
        allowed = FP64_ERROR
    elif mode == "nearest":
        exact, allowed = exact.to(dtype).double(), 0
    else:
        allowed = FP32_ERROR[mode] + longest_side * PER_PIXEL_ERROR
        if dtype != torch.float32:
            allowed = allowed + torch.finfo(dtype).eps * 2 ** exact.abs().log2().floor()
    error = (result.double() - exact).abs()
    assert (error <= allowed).all(), f"off by up to {error.max():.3g}"


def assert_same_bits(result, expected):
    assert result.dtype == expected.dtype
    assert result.shape == expected.shape
    result, expected = (t.new_empty(t.numel()).copy_(t.flatten()) for t in (result, expected))
    assert result.view(torch.uint8).equal(expected.view(torch.uint8))


def assert_gradient_agrees(result, exact):
    """Gradients are sums of any length, so their error goes with the largest of them."""
    share = {torch.float64: 1e-11, torch.float32: 1e-5}.get(
        result.dtype, torch.finfo(result.dtype).eps
    )
    allowed = share * max(1, exact.abs().max().item())
    torch.testing.assert_close(result.double(), exact, rtol=0, atol=allowed)
