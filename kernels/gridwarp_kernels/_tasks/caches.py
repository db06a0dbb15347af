"""Caches of what is worked out ahead of a call: tables, launches and whole calls.

They count entries, but a resize's tables grow with its sides. To bound their memory, all are
emptied after a resize with a side beyond `MAX_CACHED_SIDE`.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import ParamSpec, TypeVar, cast

P = ParamSpec("P")
R = TypeVar("R")

MAX_CACHED_SIDE = 2**14

_clearers: list[Callable[[], None]] = []


def plan_cache(entries: int) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Make an `lru_cache` that `clear_plan_caches` empties."""

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        cached = lru_cache(maxsize=entries)(function)
        _clearers.append(cached.cache_clear)
        return cast(Callable[P, R], cached)

    return decorate


def clear_plan_caches() -> None:
    for clear in _clearers:
        clear()
