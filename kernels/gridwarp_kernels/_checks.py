"""Checks on the ops' arguments, with errors that say what would fit."""

import operator
from collections.abc import Sequence
from typing import Any, TypeVar, get_args

import torch
from torch import Tensor

from gridwarp_kernels import rules
from gridwarp_kernels._dtypes import SUPPORTED
from gridwarp_kernels._sampling import MAX_SIDE

T = TypeVar("T")


class ArgumentError(ValueError):
    """An input or an option is not one that the op takes: the caller's mistake, not a fault."""


def check_image(image: Tensor) -> int:
    """Check an image and count its spatial axes."""
    if not isinstance(image, Tensor):
        raise TypeError(f"image must be a torch.Tensor; got {type(image).__name__}")
    if image.ndim not in (4, 5):
        raise ArgumentError(f"image must be N×C×H×W or N×C×D×H×W; got {shape_text(image.shape)}")
    if image.shape[1] == 0:
        raise ArgumentError(f"image must have at least one channel; got {shape_text(image.shape)}")
    check_dtype("image", image.dtype)
    check_size(image.shape[2:], "the image's sides")
    return image.ndim - 2


def check_field(name: str, field: Tensor, image: Tensor, components: int) -> Tensor:
    """Check an N×[D×]H×W×`components` field that goes with `image`."""
    if not isinstance(field, Tensor):
        raise TypeError(f"{name} must be a torch.Tensor; got {type(field).__name__}")
    if field.ndim != image.ndim or field.shape[-1] != components:
        shape = f"N×{'D×H×W' if image.ndim == 5 else 'H×W'}×{components}"
        first = field.ndim == image.ndim and field.shape[1] == components
        cure = f"; {name}.movedim(1, -1) costs no copy" if first else ""
        raise ArgumentError(f"{name} must be {shape}; got {shape_text(field.shape)}{cure}")
    if field.device != image.device:
        raise ArgumentError(f"{name} is on {field.device} but image is on {image.device}")
    if any(side > MAX_SIDE for side in field.shape[1:-1]):
        raise ArgumentError(
            f"the {name}'s sides must be at most {MAX_SIDE}; got {shape_text(field.shape)}"
        )
    if field.is_complex() or field.dtype == torch.bool:
        raise ArgumentError(f"{name} must hold real numbers; got {field.dtype}")
    return field


def check_scalars(name: str, field: Tensor, image: Tensor) -> Tensor:
    """Check a field of one number for each pixel, and give it as N×[D×]H×W×1."""
    bare = isinstance(field, Tensor) and field.ndim == image.ndim - 1
    return check_field(name, field[..., None] if bare else field, image, 1)


def broadcast_batch(image: Tensor, field: Tensor, name: str) -> tuple[Tensor, Tensor]:
    """Let a single field serve every image, or a single image every field."""
    images, fields = image.shape[0], field.shape[0]
    batch = rules.common_batch(images, fields)
    if batch is None:
        raise ArgumentError(
            f"image has N={images} but {name} has N={fields}; they must match or be 1"
        )
    if images != batch:
        return image.expand(batch, *image.shape[1:]), field
    return image, field if fields == batch else field.expand(batch, *field.shape[1:])


def check_size(sides: Sequence[int], name: str = "the result's sides") -> tuple[int, ...]:
    size = tuple(s if isinstance(s, torch.SymInt) else operator.index(s) for s in sides)
    if not all(1 <= side <= MAX_SIDE for side in size):
        raise ArgumentError(f"{name} must be from 1 to {MAX_SIDE}; got {shape_text(size)}")
    return size


def as_array(value: Any) -> Any:
    """A few numbers for NumPy to read. A tensor's come from its device, without their graph."""
    return value.detach().double().cpu().numpy() if isinstance(value, Tensor) else value


def shape_text(shape: Sequence[int]) -> str:
    return "×".join(map(str, shape)) or "a scalar"


def one_of(name: str, value: T, choices: Any) -> T:
    """Return `value` if the `Literal` type `choices` allows it."""
    if value not in choices.__args__:
        raise ArgumentError(f"{name} must be one of {', '.join(get_args(choices))}; got {value!r}")
    return value


def one_or_each(name: str, value: T | Sequence[T], count: int, each: str) -> tuple[T, ...]:
    """Spell out an option given once for all, or once for each axis or channel."""
    plain: Any = value.tolist() if hasattr(value, "tolist") else value
    values = tuple(plain) if isinstance(plain, list | tuple) else (plain,)
    if len(values) not in (1, count):
        raise ArgumentError(
            f"{name} takes one value or one per {each} ({count}); got {len(values)}"
        )
    return values * count if len(values) == 1 else values


def check_dtype(name: str, dtype: torch.dtype) -> torch.dtype:
    if dtype not in SUPPORTED:
        names = ", ".join(str(known).removeprefix("torch.") for known in SUPPORTED)
        raise ArgumentError(f"{name} is {dtype}; convert it to one of {names}")
    return dtype
