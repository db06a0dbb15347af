"""What the ops have in common: options as one string, and results in a chosen memory order."""

import json
from collections.abc import Sequence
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
