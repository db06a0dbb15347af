"""Shared memory is reused, but never while something can still see it."""

import mmap
import os
import random

import numpy as np
import pytest

from gridwarp import OverloadedError, TooLargeError
from gridwarp_service.memory.arena import Arena, Regions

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
    assert arena.offset_of(arena.empty((100,)).data) == PAGE
    del held
    assert arena.offset_of(arena.empty((100,)).data) == 0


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


def test_a_block_that_replaces_another_counts_only_its_own_size(arena):
    block = None
    for pages in (20, 40, 48):  # The last two would not fit the budget side by side.
        block = arena.allocate(pages * PAGE, replacing=block)
        assert arena.in_use == pages * PAGE
    del block
    assert arena.in_use == 0


def test_a_claim_may_have_to_leave_room_and_its_refusal_is_counted(arena):
    held = [arena.allocate(40 * PAGE)]
    with pytest.raises(OverloadedError):
        arena.allocate(9 * PAGE, leaving=16 * PAGE)
    held.append(arena.allocate(8 * PAGE, leaving=16 * PAGE))
    assert (arena.in_use, arena.budget.refusals.total) == (48 * PAGE, 1)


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
    start, stop = arena.span_of(array.data.cast("B"))
    with mmap.mmap(arena.fd, 0) as elsewhere:
        assert elsewhere[start:stop] == array.tobytes()
    assert arena.offset_of(array.data) == start
    assert arena.offset_of(memoryview(array.tobytes())) is None
    assert arena.offset_of(array.copy().data) is None
