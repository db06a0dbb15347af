"""Checks on the ops' arguments, with errors that say what would fit."""

import importlib.util
import operator
from collections.abc import Sequence
from functools import cache
from typing import Any, TypeVar, get_args

import torch
from torch import Tensor

from gridwarp_kernels import rules
from gridwarp_kernels._options import Backend
from gridwarp_kernels._tasks.dtypes import SUPPORTED, default_result_dtype
from gridwarp_kernels._tasks.sampling import MAX_SIDE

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
    """Copy a tensor to the host as a detached NumPy array, and return anything else as it is."""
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


def result_dtype(image: Tensor, mode: str, out_dtype: torch.dtype | None) -> torch.dtype:
    if out_dtype is None:
        return default_result_dtype(image, mode)
    return check_dtype("out_dtype", out_dtype)


def choose_backend(backend: Backend, device: torch.device) -> Backend:
    """Resolve "auto", and refuse a backend that cannot run on `device`."""
    if one_of("backend", backend, Backend) == "auto":
        if device.type == "cuda" and _has_triton():
            return "triton"
        return "cpu" if device.type == "cpu" else "reference"
    if backend == "cpu" and device.type != "cpu":
        raise ValueError(f'backend="cpu" cannot run on {device}; leave it out or move the tensors')
    if backend == "triton" and not _has_triton():
        raise ValueError('backend="triton" needs the triton package, which exists on Linux only')
    if backend == "triton" and device.type != "cuda" and not _interprets():
        raise ValueError(
            f'backend="triton" needs CUDA tensors, or TRITON_INTERPRET=1 to run on {device}'
        )
    return backend


@cache
def _has_triton() -> bool:
    return importlib.util.find_spec("triton") is not None


def _interprets() -> bool:
    return bool(importlib.import_module("triton").knobs.runtime.interpret)
