"""A job is a task cut into pieces, each a list of calls. It runs on any tensors of its layouts.

A short job that nobody observes is one call of machine code, which shares the pieces among torch's
threads. A small one that is observed is one such call on the caller's own thread. Any other goes
through Python on the pool, in steps between which it can be stopped.
"""

import struct
from collections.abc import Sequence
from functools import partial
from itertools import accumulate, chain
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from gridwarp_kernels._tasks.progress import between_steps, is_observed
from . import threads
from .simd.control import Variable, if_else, loop, until
from .simd.jit import LANES, Compiled, call, callback, kernel
from .simd.memory import CACHE_LINE, Array, fetch_and_add, pack_args, store
from .simd.values import Value, constant, where

# An int in the launcher, and a Value in a kernel.
T = TypeVar("T")

# What a `Place` may count from, besides a tensor.
NOWHERE, SCRATCH = -1, -2
# One step does about this much at most, since nothing can interrupt it.
_STEP = 2**26
# A short job takes at most this many steps: a second or so.
_SHORT_STEPS = 32
# A small job takes about as long as waking another thread and waiting for it would.
_SMALL_COST = 16 * threads.GRAIN
_MAX_WORDS = 128


class Place(NamedTuple):
    """An address: so many bytes into the job's n-th tensor."""

    base: int
    offset: int = 0


class NativeCall(NamedTuple):
    """A kernel, whose arguments are the first and the end of its units, the places and the rest."""

    code: Compiled
    units: range
    unit_cost: int
    """The most that one unit can cost."""
    places: Sequence[Place]
    rest: bytes


Piece = Sequence[NativeCall]


class CpuJob:
    """A task's pieces, ready to run. `owner` keeps alive the memory that their calls point into."""

    def __init__(
        self, pieces: Sequence[Piece], cost: int, scratch: int, thread_count: int, owner: object
    ) -> None:
        self.pieces, self.cost, self.scratch, self._owner = pieces, cost, scratch, owner
        calls = list(chain(*pieces))
        count, each = min(thread_count, len(pieces)), CACHE_LINE + threads.aligned(scratch)
        self._is_short = (
            sum(len(call.units) * call.unit_cost for call in calls) <= _SHORT_STEPS * _STEP
            and threads.is_kept(each)
            and (count == 1 or threads.PARALLEL_FOR is not None)
        )
        self.is_small = self._is_short and cost <= _SMALL_COST
        self._shared = _Table(pieces, count, each)
        self._alone = _Table(pieces, 1, each) if self.is_small else self._shared

    def run(self, *tensors: Tensor) -> None:
        if self._is_short and not is_observed():
            self._shared.run(*tensors)
        elif self.is_small:
            self.run_alone(*tensors)
        else:
            _run_in_steps([(self, tensors)])

    def run_alone(self, *tensors: Tensor) -> None:
        """Run a small job as one step, on this thread."""
        between_steps()
        self._alone.run(*tensors)


class _Table:
    """A job's calls as machine code reads them, for a number of threads."""

    def __init__(self, pieces: Sequence[Piece], thread_count: int, scratch: int) -> None:
        self._all_scratch = thread_count * scratch
        self._words = np.frombuffer(_tabulate(pieces, thread_count, scratch), np.int64)
        tensors = 1 + max(place.base for call in chain(*pieces) for place in call.places)
        self._pack = partial(struct.Struct(f"{2 + tensors}q").pack, self._words.ctypes.data, 0)
        self._code = _run_table(None).run

    def run(self, *tensors: Tensor) -> None:
        self._code(self._pack(*map(Tensor.data_ptr, tensors)), threads.scratch(self._all_scratch))


Bound = tuple[CpuJob, Sequence[Tensor]]


def run_together(jobs: Sequence[Bound]) -> None:
    if len(jobs) == 1:
        jobs[0][0].run(*jobs[0][1])
    else:
        _run_in_steps(jobs)


def _run_in_steps(jobs: Sequence[Bound]) -> None:
    pieces = []
    for job, tensors in jobs:
        if job.is_small:
            pieces.append(partial(job.run_alone, *tensors))
            continue
        addresses = [tensor.data_ptr() for tensor in tensors]
        pieces += [partial(_run_piece, piece, job.scratch, addresses) for piece in job.pieces]
    threads.run_on_pool(pieces, sum(job.cost for job, _ in jobs))


def _run_piece(piece: Piece, scratch_bytes: int, addresses: Sequence[int]) -> None:
    scratch = threads.scratch(scratch_bytes)
    bases = *addresses, scratch, 0  # So that SCRATCH and NOWHERE index it.
    for code, units, unit_cost, places, rest in piece:
        found, length = [bases[k] + offset for k, offset in places], max(1, _STEP // unit_cost)
        for first in units[::length]:
            between_steps()
            code.run(pack_args(first, min(first + length, units.stop), *found) + rest, scratch)


class _Header(NamedTuple, Generic[T]):
    """The start of a job's table. Each piece's offset follows, then the end's, then the calls."""

    parallel_for: T
    threads: T
    scratch: T
    pieces: T


def _tabulate(pieces: Sequence[Piece], thread_count: int, scratch: int) -> bytes:
    header = _Header(threads.PARALLEL_FOR or 0, thread_count, scratch, len(pieces))
    records = [b"".join(map(_record, piece)) for piece in pieces]
    starts = accumulate(map(len, records), initial=8 * (len(header) + len(pieces) + 1))
    return pack_args(*header, *starts) + b"".join(records)


def _record(call: NativeCall) -> bytes:
    """Pack a call: its code's address, its counts of places and words, the bases, and the words."""
    bases, offsets = zip(*call.places, strict=True)
    words = pack_args(call.units.start, call.units.stop, *offsets) + call.rest
    assert len(words) <= 8 * _MAX_WORDS
    return pack_args(call.code.address, len(bases), len(words) // 8, *bases) + words


@kernel
def _run_table(variant: None, address: Value, scratch: Value) -> None:
    """Run a job's table on torch's threads. The arguments are its address, 0, and the tensors'."""
    header = _read_header(_words(_words(address).scalar(0)))
    shared = Array.on_stack(torch.int64, 1)
    shared[0], shared[1] = address, scratch
    for thread in loop(0, header.threads):
        store(scratch + thread * header.scratch, _first_piece(header, thread))
    take_pieces, zero, one = callback(_take_pieces), constant(0), constant(1)
    with if_else(header.threads == 1) as (alone, together):
        with alone:
            call(take_pieces, zero, one, shared.address)
        with together:
            call(header.parallel_for, zero, header.threads, one, take_pieces, shared.address)


def _take_pieces(thread: Value, end: Value, shared: Value) -> None:
    """Run this thread's share of the pieces, then take what is left of the other threads' shares.

    A thread's own share is what torch's last op left in its cache. Each share's next piece is
    counted in the first line of its owner's scratch memory.
    """
    args, memory = _words(_words(shared).scalar(0)), _words(shared).scalar(1)
    table = _words(args.scalar(0))
    header, piece = _read_header(table), Variable(constant(0))
    starts, scratch = _words(table.at(len(header))), memory + thread * header.scratch + CACHE_LINE

    def is_used_up(owner: Value) -> Value:
        piece.value = fetch_and_add(memory + owner * header.scratch)
        return piece.value >= _first_piece(header, owner + 1)

    for turn in loop(thread, thread + header.threads):
        for _ in until(partial(is_used_up, turn % header.threads)):
            first, last = (table.address + starts.scalar(piece.value + k) for k in (0, 1))
            _make_calls(first, last, args, scratch)


def _first_piece(header: _Header[Value], thread: Value) -> Value:
    return header.pieces * thread // header.threads


def _make_calls(first: Value, end: Value, args: Array, scratch: Value) -> None:
    """Make the calls whose records lie between two addresses."""
    at, words = Variable(first), Array.on_stack(torch.int64, _MAX_WORDS // LANES)
    for _ in until(lambda: at.value == end):
        record = _words(at.value)
        code, places, length = (record.scalar(k) for k in range(3))
        for k in loop(0, length):
            words[k] = record.scalar(3 + places + k)
        for k in loop(0, places):
            base = record.scalar(3 + k)
            start = where(base == SCRATCH, scratch, args.scalar(2 + base))
            words[2 + k] = words.scalar(2 + k) + start
        call(code, words.address, scratch)
        at.value += 8 * (3 + places + length)


def _read_header(table: Array) -> _Header[Value]:
    return _Header(*map(table.scalar, range(len(_Header._fields))))


def _words(address: Value) -> Array:
    return Array(address, torch.int64)
