"""The `torch.library` ops. Each allocates its results and has a backend fill them."""

import json
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, TypeVar

import torch
from torch import Tensor

from gridwarp_kernels import _backends
from gridwarp_kernels._dtypes import sum_dtype
from gridwarp_kernels._ops.registration import op
from gridwarp_kernels._resampling import Resampling
from gridwarp_kernels._sampling import FieldGradient, Gather, Sampling, Scatter

Options = TypeVar("Options", bound=tuple[Any, ...])


def pack(options: tuple[Any, ...]) -> str:
    """An op's schema cannot hold a named tuple, so options are passed as JSON."""
    return json.dumps(options)


def unpack(kind: type[Options], packed: str) -> Options:
    return kind(*_values(packed))


@lru_cache(maxsize=256)
def _values(packed: str) -> tuple[Any, ...]:
    return tuple(tuple(v) if isinstance(v, list) else v for v in json.loads(packed))


def is_interleaved(image: Tensor) -> bool:
    """Whether a pixel's channels lie side by side in memory."""
    return image.shape[1] > 1 and image.stride(1) == 1 and image.stride(-1) != 1


def new_image(like: Tensor, size: Sequence[int], dtype: torch.dtype, interleaved: bool) -> Tensor:
    """An uninitialised image with the N and C of `like`."""
    channels_last = torch.channels_last if len(size) == 2 else torch.channels_last_3d
    order = channels_last if interleaved else torch.contiguous_format
    shape = (*like.shape[:2], *size)
    return torch.empty(shape, dtype=dtype, device=like.device, memory_format=order)


def _image_like(image: Tensor, *arguments: Any) -> Tensor:
    *_, size, _, dtype, interleaved, _ = arguments
    return new_image(image, size, dtype, interleaved)


def image_and_mask(image: Tensor, *arguments: Any) -> tuple[Tensor, Tensor]:
    _, size, _, dtype, interleaved, masked, _ = arguments
    mask = image.new_empty((image.shape[0], *(size if masked else [0])), dtype=torch.bool)
    return new_image(image, size, dtype, interleaved), mask


def _field_like(image: Tensor, field: Tensor, *_: Any) -> Tensor:
    return field.new_empty(field.shape)


def _both_like(image: Tensor, field: Tensor, *arguments: Any) -> tuple[Tensor, Tensor]:
    *_, interleaved, _ = arguments
    return new_image(image, image.shape[2:], image.dtype, interleaved), _field_like(image, field)


@op(fake=image_and_mask)
def gather(
    image: Tensor,
    field: Tensor,
    size: Sequence[int],
    sampling: str,
    dtype: torch.dtype,
    interleaved: bool,
    masked: bool,
    backend: str,
) -> tuple[Tensor, Tensor]:
    out, mask = image_and_mask(image, field, size, sampling, dtype, interleaved, masked, backend)
    task = Gather(image, field, out, mask if masked else None)
    _backends.gather(backend, unpack(Sampling, sampling), [task])
    return out, mask


@op(fake=_image_like)
def scatter(
    values: Tensor,
    field: Tensor,
    size: Sequence[int],
    sampling: str,
    dtype: torch.dtype,
    interleaved: bool,
    backend: str,
) -> Tensor:
    sums = new_image(values, size, sum_dtype(values.dtype, dtype), interleaved)
    task = Scatter(values, field, sums)
    _backends.scatter(backend, unpack(Sampling, sampling), [task])
    return sums.to(dtype)


@op(fake=_field_like)
def slope(image: Tensor, field: Tensor, grad: Tensor, sampling: str, backend: str) -> Tensor:
    """`gather`'s gradient with respect to a dense field, given `grad`, that of its result."""
    task = FieldGradient(image, field, grad, _field_like(image, field))
    _backends.field_gradient(backend, unpack(Sampling, sampling), task)
    return task.out


@op(fake=_both_like)
def gradients(
    image: Tensor, field: Tensor, grad: Tensor, sampling: str, interleaved: bool, backend: str
) -> tuple[Tensor, Tensor]:
    """`scatter` and `slope` at once, which a GPU does in one launch."""
    sums = new_image(image, image.shape[2:], sum_dtype(grad.dtype, image.dtype), interleaved)
    task = FieldGradient(image, field, grad, _field_like(image, field))
    _backends.gradients(backend, unpack(Sampling, sampling), task, sums)
    return sums.to(image.dtype), task.out


@op(fake=_image_like)
def resize(
    image: Tensor,
    size: Sequence[int],
    resampling: str,
    dtype: torch.dtype,
    interleaved: bool,
    backend: str,
) -> Tensor:
    out = new_image(image, size, dtype, interleaved)
    _backends.resize(backend, unpack(Resampling, resampling), [(image, out)])
    return out
