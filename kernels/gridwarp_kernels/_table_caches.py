"""The caches that hold weight tables, and what keeps their memory bounded.

They count entries, and a table grows with its line. So a resize with a very long side empties them
all when it is done, and they only ever keep small tables.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import ParamSpec, TypeVar, cast

P = ParamSpec("P")
R = TypeVar("R")

LONGEST_KEPT = 2**14

_clearers: list[Callable[[], None]] = []


def table_cache(entries: int) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """`lru_cache` for a function that takes or makes tables."""

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        cached = lru_cache(maxsize=entries)(function)
        _clearers.append(cached.cache_clear)
        return cast(Callable[P, R], cached)

    return decorate


def forget_tables() -> None:
    for clear in _clearers:
        clear()
