"""Loads and stores. Addresses are int64 values, strides count bytes, and nothing need align."""

import struct
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

import torch
from llvmlite import ir
from numba.core import cgutils

from .control import Variable, if_else, loop, when
from .jit import LANES
from .values import (
    Operand,
    Value,
    concatenate,
    constant,
    emit,
    lane_numbers,
    llvm_type,
    minimum,
    shuffle,
    where,
)

CACHE_LINE = 64


def load(address: Value, dtype: torch.dtype, lanes: int = 0) -> Value:
    return Value(emit().load(_pointer(address, llvm_type(dtype, lanes)), align=1), dtype)


def store(address: Value, value: Value) -> None:
    emit().store(value.ir, _pointer(address, value.ir.type), align=1)


def fetch_and_add(address: Value) -> Value:
    """Count an int64 up, atomically, and give what it was."""
    word = ir.IntType(64)
    return Value(
        emit().atomic_rmw("add", _pointer(address, word), word(1), "monotonic"), torch.int64
    )


def prefetch(address: Value) -> None:
    """Ask for a cache line ahead of its use. Any address is safe."""
    pointer, word = _pointer(address, ir.IntType(8)), ir.IntType(32)
    signature = ir.FunctionType(ir.VoidType(), [pointer.type, word, word, word])
    function = cgutils.get_or_insert_function(emit().module, signature, "llvm.prefetch.p0")
    for_reading, all_levels, data = word(0), word(3), word(1)
    emit().call(function, [pointer, for_reading, all_levels, data])


def opaque(address: Value) -> Value:
    """Hide from LLVM how an address was worked out."""
    word = address.ir.type
    hidden = emit().asm(ir.FunctionType(word, [word]), "", "=r,0", [address.ir], False)
    return Value(hidden, torch.int64)


def pack_args(*numbers: int) -> bytes:
    """Lay out a kernel's run-time arguments for `arg_words`."""
    return struct.pack(f"{len(numbers)}q", *numbers)


def arg_words(address: Value) -> Iterator[Value]:
    """Load the int64 arguments that `pack_args` laid out at `address`, one after another."""
    return (load(address + 8 * index, torch.int64) for index in count())


class Array:
    """Numbers in memory, indexed by element and moved a vector at a time."""

    def __init__(self, address: Value, dtype: torch.dtype) -> None:
        self.address = address
        self.dtype = dtype

    @classmethod
    def on_stack(cls, dtype: torch.dtype, vectors: int) -> "Array":
        slot = cgutils.alloca_once(emit(), llvm_type(dtype, LANES), size=vectors)
        return cls(Value(emit().ptrtoint(slot, ir.IntType(64)), torch.int64), dtype)

    def __getitem__(self, index: Operand) -> Value:
        return load(self.at(index), self.dtype, LANES)

    def __setitem__(self, index: Operand, value: Value) -> None:
        store(self.at(index), value)

    def holding(self, value: Value) -> "Array":
        """Store a vector at the start of the array, and return the array to read its lanes from.

        LLVM must not see that it is the same memory, or it would take lanes from the register,
        which is slower.
        """
        self[0] = value
        return Array(opaque(self.address), self.dtype)

    def scalar(self, index: Operand) -> Value:
        return load(self.at(index), self.dtype)

    def at(self, index: Operand) -> Value:
        return self.address + index * self.dtype.itemsize


class Pixels:
    """Consecutive pixels of a tensor with any strides, moved as one vector for each channel.

    Whole vectors of planar or interleaved pixels move at once. The rest go one number at a
    time, so no byte outside the tensor is touched.
    """

    def __init__(
        self, dtype: torch.dtype, step: Value, channels: int = 1, channel_step: Operand = 0
    ) -> None:
        self._dtype = dtype
        self.step = step
        self._is_whole = False
        # AVX-512 moves part of a vector as fast as all of it.
        self._masks = LANES == 16
        self._channels = range(channels)
        self._channel_step = channel_step
        self._planar = step == dtype.itemsize
        self._interleaved = step == channels * dtype.itemsize
        if channels > 1:
            self._interleaved &= constant(dtype.itemsize) == channel_step

    def stretches(self, length: Value) -> Iterator[tuple[Iterator[Value], "Pixels"]]:
        """Yield two loops that cover `length` pixels, each with the `Pixels` that moves them.

        The first loop has the whole vectors of interleaved pixels, and so needs no test of its own.
        """
        count, size = len(self._channels), self._dtype.itemsize
        dense = Pixels(self._dtype, constant(count * size), count, size)
        dense._is_whole, dense._masks = True, False
        bulk = where(self._interleaved, length & -LANES, 0)
        yield loop(0, bulk, LANES), dense
        yield loop(bulk, length, LANES), self

    def read(self, address: Value, remaining: Value) -> list[Value]:
        """Load a vector for each channel. Lanes from `remaining` on hold arbitrary numbers."""
        dtype, count = self._dtype, len(self._channels)
        results = [Variable(constant(0, dtype, LANES)) for _ in self._channels]
        with if_else(self._is_dense(remaining)) as (dense, otherwise):
            with dense:
                if self._masks:
                    mixed = _load_first(address, dtype, count * LANES, count * remaining)
                else:
                    mixed = load(address, dtype, count * LANES)
                for c, result in enumerate(results):
                    result.value = shuffle(mixed, range(c, count * LANES, count))
            with otherwise:
                for c, result in enumerate(results):
                    result.value = self._read_plane(address + c * self._channel_step, remaining)
        return [result.value for result in results]

    def write(self, address: Value, remaining: Value, values: Sequence[Value]) -> None:
        with if_else(self._is_dense(remaining)) as (dense, otherwise):
            with dense:
                if self._masks:
                    _store_first(address, interleave(values), len(values) * remaining)
                else:
                    store(address, interleave(values))
            with otherwise:
                staged = Array.on_stack(self._dtype, len(values))
                for c, value in enumerate(values):
                    staged[c * LANES] = value
                for lane in loop(0, minimum(remaining, LANES)):
                    for c in self._channels:
                        target = address + lane * self.step + c * self._channel_step
                        store(target, staged.scalar(lane + c * LANES))

    def prefetch(self, address: Value) -> None:
        """Ask for the vector of pixels at `address`, if it is dense."""
        for offset in range(0, LANES * len(self._channels) * self._dtype.itemsize, CACHE_LINE):
            prefetch(address + offset)

    def _is_dense(self, remaining: Value) -> Value:
        return self._interleaved & (self._is_whole or self._masks or remaining >= LANES)

    def _read_plane(self, address: Value, remaining: Value) -> Value:
        source = Variable(address)
        with when(~self._planar | (remaining < LANES)):
            staged = Array.on_stack(self._dtype, 1)
            for lane in loop(0, minimum(remaining, LANES)):
                staged[lane] = load(address + lane * self.step, self._dtype)
            source.value = staged.address
        return load(source.value, self._dtype, LANES)


def interleave(values: Sequence[Value]) -> Value:
    """Join vectors into one: every value's first lane, then every value's second, and so on."""
    count, dtype = len(values), values[0].dtype
    if count > 1 and dtype.itemsize == 1:
        # Bytes come from 32-bit lanes, where shifts join them more cheaply than shuffles would.
        word = constant(0, torch.int32)
        for c, value in enumerate(values):
            word |= value.view(torch.uint8).to(torch.int32) << 8 * c
        return shuffle(word.view(dtype), (4 * i + c for i in range(LANES) for c in range(count)))
    order = (c * LANES + i for i in range(LANES) for c in range(count))
    return shuffle(concatenate(list(values)), order)


def _load_first(address: Value, dtype: torch.dtype, lanes: int, count: Value) -> Value:
    kind = llvm_type(dtype, lanes)
    arguments = _pointer(address, kind), ir.IntType(32)(1), _first(lanes, count).ir, kind(None)
    return Value(_call_masked("load", kind, dtype, lanes, arguments), dtype)


def _store_first(address: Value, value: Value, count: Value) -> None:
    target, wanted = _pointer(address, value.ir.type), _first(value.lanes, count)
    arguments = value.ir, target, ir.IntType(32)(1), wanted.ir
    _call_masked("store", ir.VoidType(), value.dtype, value.lanes, arguments)


def _first(lanes: int, count: Value) -> Value:
    return lane_numbers(lanes) < minimum(count, lanes).to(torch.int32)


def _call_masked(
    name: str, result: Any, dtype: torch.dtype, lanes: int, arguments: Sequence[Any]
) -> Any:
    kind = f"v{lanes}{'f' if dtype in (torch.float32, torch.float64) else 'i'}{8 * dtype.itemsize}"
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(
        emit().module, signature, f"llvm.masked.{name}.{kind}.p0"
    )
    return emit().call(function, arguments)


def _pointer(address: Value, pointee: Any) -> Any:
    return emit().inttoptr(address.ir, pointee.as_pointer())
