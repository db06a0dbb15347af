"""Loops, branches and variables that exist at run time."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import cast

import torch
from llvmlite import ir
from numba.core import cgutils

from .values import Operand, Value, constant, emit, unify, where

Block = AbstractContextManager[None]


class Variable:
    """Carries a value out of a branch, or round a loop."""

    def __init__(self, initial: Value) -> None:
        self._dtype = initial.dtype
        self._slot = cgutils.alloca_once(emit(), initial.ir.type)
        self.value = initial

    @property
    def value(self) -> Value:
        return Value(emit().load(self._slot), self._dtype)

    @value.setter
    def value(self, value: Value) -> None:
        emit().store(value.ir, self._slot)


def loop(start: Operand, stop: Operand, step: Operand = 1) -> Iterator[Value]:
    """Emit a run-time `range`. Python runs the body once, to emit it."""
    first, end = unify(start, stop)
    counter = Variable(first)
    for _ in until(lambda: counter.value >= end):
        index = counter.value
        yield index
        counter.value = index + step


def until(is_done: Callable[[], Value]) -> Iterator[None]:
    """Emit a run-time `while not is_done():`."""
    test, body, done = (emit().append_basic_block() for _ in range(3))
    emit().branch(test)
    emit().position_at_end(test)
    emit().cbranch(is_done().ir, done, body)
    emit().position_at_end(body)
    yield
    _keep_rolled(emit().branch(test))
    emit().position_at_end(done)


def when(condition: Value) -> Block:
    """Emit a run-time `if`, as in `with when(condition):`."""
    return cast(Block, emit().if_then(condition.ir))


def if_else(condition: Value) -> AbstractContextManager[tuple[Block, Block]]:
    """Emit two branches, each for a `with`, as in `with if_else(condition) as (yes, no):`."""
    return cast(AbstractContextManager[tuple[Block, Block]], emit().if_else(condition.ir))


def unravel(index: Value, sizes: Sequence[Value]) -> list[Value]:
    """Split a flat index, fastest axis first. What is left over comes last."""
    digits = []
    for size in sizes:
        digits.append(index % size)
        index = index // size
    return [*digits, index]


def odometer(
    start: Value, stop: Value, sizes: Sequence[Value]
) -> Iterator[tuple[Value, list[Value]]]:
    """Emit a `loop` that also unravels its index, by counting, since dividing is slow."""
    *digits, last = counters = [Variable(digit) for digit in unravel(start, sizes)]
    for index in loop(start, stop):
        yield index, [counter.value for counter in counters]
        carry = constant(1)
        for digit, size in zip(digits, sizes, strict=True):
            is_full = digit.value + carry == size
            digit.value, carry = where(is_full, 0, digit.value + carry), is_full.to(torch.int64)
        last.value += carry


def _keep_rolled(back_edge: ir.Instruction) -> None:
    """Stop LLVM from unrolling or vectorising a loop. Kernels do both, and it slows compilation."""
    module = emit().module
    hints = [
        module.add_metadata(["llvm.loop.unroll.disable"]),
        module.add_metadata(["llvm.loop.isvectorized", ir.IntType(32)(1)]),
    ]
    # A loop's node must begin with itself, which `add_metadata` cannot express.
    node = ir.MDValue(module, [], name=str(len(module.metadata)))
    node.operands = (node, *hints)
    back_edge.set_metadata("llvm.loop", node)
