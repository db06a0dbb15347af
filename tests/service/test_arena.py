"""Shared memory is reused, but never while something can still see it."""

import asyncio
import mmap
import os
import random

import numpy as np
import pytest

from gridwarp import OverloadedError, TooLargeError
from gridwarp_service.memory.arena import Arena, Regions
from gridwarp_service.memory.buffer import Buffer

PAGE = mmap.PAGESIZE


@pytest.fixture
def arena():
    return Arena(Regions.within(64 * PAGE, 16 * PAGE))


@pytest.mark.parametrize(
    "view",
    [
        lambda array: array[8:].view(np.float32).T,
        lambda array: array.data[8:],
        lambda array: np.ndarray((4,), np.int16, array.data[8:]),
        lambda array: np.frombuffer(array.data[8:], np.uint8)[::2],
    ],
)
def test_any_view_keeps_memory_from_being_reused(arena, view):
    held = view(arena.empty((100,)))
    assert arena.locate(arena.empty((100,))).offset == PAGE
    del held
    assert arena.locate(arena.empty((100,))).offset == 0


def test_arrays_never_overlap_and_free_space_merges(arena):
    rng, live = random.Random(0), {}
    for tag in range(1, 256):
        live[tag] = arena.empty((rng.randrange(1, 4 * PAGE),))
        live[tag][:] = tag
        if len(live) > 6:
            del live[rng.choice(list(live))]
        assert all((array == tag).all() for tag, array in live.items())
    live.clear()
    assert arena.in_use == 0
    assert arena.empty((48 * PAGE,)).nbytes == 48 * PAGE


def test_full_is_not_the_same_as_too_large(arena):
    held = arena.empty((40 * PAGE,))
    with pytest.raises(OverloadedError):
        arena.empty(held.shape)
    with pytest.raises(TooLargeError):
        arena.empty((49 * PAGE,))


def test_a_buffer_keeps_its_bytes_and_counts_only_its_present_size(arena):
    buffer = Buffer(arena)
    asyncio.run(buffer.grow(16 * PAGE, keep=0))
    buffer.data[:4] = b"kept"
    buffer.shrink(PAGE)
    assert arena.in_use == PAGE
    assert arena.locate(arena.empty((15 * PAGE,))).offset == PAGE
    for pages in (20, 40, 48):  # The last two would not fit the budget side by side.
        asyncio.run(buffer.grow(pages * PAGE, keep=4))
        assert (buffer.data[:4], arena.in_use) == (b"kept", pages * PAGE)
    del buffer
    assert arena.in_use == 0


def test_what_the_stalled_hold_may_be_borrowed_and_no_more(arena):
    held = [arena.empty((48 * PAGE,))]
    arena.claimed.stalled.set(20 * PAGE)
    held.append(arena.empty((36 * PAGE,)))
    assert arena.claimed.borrowed.total == 20 * PAGE
    with pytest.raises(OverloadedError):
        arena.empty((1,))


@pytest.mark.skipif(not hasattr(mmap, "MADV_REMOVE"), reason="needs Linux")
def test_only_resident_pages_are_kept(arena):
    arena.empty((16 * PAGE,))[:] = 1
    arena.empty((48 * PAGE,))[:] = 1
    assert arena.empty((16 * PAGE,)).all()
    assert not arena.empty((48 * PAGE,)).any()


@pytest.mark.parametrize("has_memfd", [True, False])
def test_another_mapping_sees_an_array_where_it_is_said_to_be(monkeypatch, has_memfd):
    if not has_memfd:
        monkeypatch.delattr(os, "memfd_create", raising=False)
    arena = Arena(Regions.within(64 * PAGE, 0))
    array = arena.empty((2, 3), np.int16)
    array[:] = [[1, 2, 3], [4, 5, 6]]
    ref = arena.locate(array.T)
    assert (ref.shape, ref.strides) == ((3, 2), (1, 3))
    with mmap.mmap(arena.fd, 0) as elsewhere:
        assert elsewhere[ref.offset : ref.offset + array.nbytes] == array.tobytes()
    assert arena.holds(array.data)
    assert not arena.holds(memoryview(array.tobytes()))
