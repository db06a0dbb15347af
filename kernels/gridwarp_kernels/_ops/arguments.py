"""What the ops have in common: options as one string, results' memory order, and batching."""

import json
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, TypeVar

import torch
from torch import Tensor

Options = TypeVar("Options", bound=tuple[Any, ...])


def pack(options: tuple[Any, ...]) -> str:
    """An op's schema has no records, so a named tuple of options travels as JSON."""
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


def batch_rule(op: Callable[..., Any]) -> Callable[..., tuple[Any, Any]]:
    """A vmap rule for an op whose tensors all lead with N: fold the mapped axis into it."""

    def rule(info: Any, in_dims: Sequence[Any], *arguments: Any) -> tuple[Any, Any]:
        stacked = [
            value if not isinstance(value, Tensor) else _stack(value, dim, info.batch_size)
            for value, dim in zip(arguments, in_dims, strict=True)
        ]
        results = op(*(v.flatten(0, 1) if isinstance(v, Tensor) else v for v in stacked))
        batches = stacked[0].shape[:2]
        if isinstance(results, Tensor):
            return results.unflatten(0, batches), 0
        return tuple(result.unflatten(0, batches) for result in results), (0,) * len(results)

    return rule


def _stack(tensor: Tensor, dim: int | None, count: int) -> Tensor:
    return tensor.expand(count, *tensor.shape) if dim is None else tensor.movedim(dim, 0)
