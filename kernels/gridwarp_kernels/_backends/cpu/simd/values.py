"""Run-time numbers, one at a time or a vector of them, and their arithmetic."""

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any, TypeAlias

import torch
from llvmlite import ir
from numba.core import cgutils

BUILDER: ContextVar[Any] = ContextVar("builder")

Operand: TypeAlias = "Value | float"


def emit() -> Any:
    """Return the IR builder of the kernel being compiled."""
    return BUILDER.get()


def llvm_type(dtype: torch.dtype, lanes: int = 0) -> Any:
    """Return a dtype's LLVM type.

    Half floats are held as bits, which many CPUs cannot compute with.
    """
    special = {
        torch.bool: ir.IntType(1),
        torch.float32: ir.FloatType(),
        torch.float64: ir.DoubleType(),
    }
    element = special.get(dtype, ir.IntType(8 * dtype.itemsize))
    return ir.VectorType(element, lanes) if lanes else element


def _arithmetic(integer: str, real: str = "") -> Callable[["Value", Operand], "Value"]:
    def operate(left: "Value", right: Operand) -> "Value":
        a, b = unify(left, right)
        instruction = getattr(emit(), real if a.dtype.is_floating_point else integer)
        return Value(instruction(a.ir, b.ir), a.dtype)

    return operate


def _comparison(operator: str) -> Callable[["Value", Operand], "Value"]:
    def compare(left: "Value", right: Operand) -> "Value":
        a, b = unify(left, right)
        if a.dtype.is_floating_point:
            instruction = emit().fcmp_unordered if operator == "!=" else emit().fcmp_ordered
        else:
            instruction = emit().icmp_signed if a.dtype.is_signed else emit().icmp_unsigned
        return Value(instruction(operator, a.ir, b.ir), torch.bool)

    return compare


class Value:
    """A scalar or a vector. Scalars broadcast, but dtypes never mix unasked.

    Integers wrap, `//` and `%` truncate as in C, and `>>` shifts zeros in. Floats follow IEEE 754.
    """

    def __init__(self, value: Any, dtype: torch.dtype) -> None:
        self.ir = value
        self.dtype = dtype
        self.lanes: int = getattr(value.type, "count", 0)

    __add__ = __radd__ = _arithmetic("add", "fadd")
    __sub__ = _arithmetic("sub", "fsub")
    __mul__ = __rmul__ = _arithmetic("mul", "fmul")
    __truediv__ = _arithmetic("", "fdiv")
    __floordiv__ = _arithmetic("sdiv")
    __mod__ = _arithmetic("srem")
    __and__ = _arithmetic("and_")
    __or__ = _arithmetic("or_")
    __xor__ = _arithmetic("xor")
    __lshift__ = _arithmetic("shl")
    __rshift__ = _arithmetic("lshr")
    __lt__ = _comparison("<")
    __le__ = _comparison("<=")
    __gt__ = _comparison(">")
    __ge__ = _comparison(">=")
    __eq__ = _comparison("==")  # type: ignore[assignment]
    __ne__ = _comparison("!=")  # type: ignore[assignment]

    def __rsub__(self, other: float) -> "Value":
        return constant(other, self.dtype) - self

    def __invert__(self) -> "Value":
        return self ^ -1

    def __abs__(self) -> "Value":
        return _intrinsic("fabs", self)

    def __bool__(self) -> bool:
        raise TypeError("a Value is not known until run time; use `when` or `where`")

    def __getitem__(self, lane: int) -> "Value":
        return Value(emit().extract_element(self.ir, ir.IntType(32)(lane)), self.dtype)

    def floor(self) -> "Value":
        return _intrinsic("floor", self)

    def round(self) -> "Value":
        """Round half to even."""
        return _intrinsic("rint", self)

    def sqrt(self) -> "Value":
        return _intrinsic("sqrt", self)

    def any(self) -> "Value":
        bits = emit().bitcast(self.ir, ir.IntType(self.lanes))
        return Value(emit().icmp_unsigned("!=", bits, bits.type(0)), torch.bool)

    def view(self, dtype: torch.dtype) -> "Value":
        """Reinterpret the same bits as another dtype."""
        lanes = self.lanes * self.dtype.itemsize // dtype.itemsize
        return Value(emit().bitcast(self.ir, llvm_type(dtype, lanes)), dtype)

    def to(self, dtype: torch.dtype) -> "Value":
        """Cast as C does. For pixels, which round and saturate, see `convert`."""
        grows = dtype.itemsize > self.dtype.itemsize or self.dtype == torch.bool
        if self.dtype.is_floating_point and dtype.is_floating_point:
            cast = emit().fpext if grows else emit().fptrunc
        elif self.dtype.is_floating_point:
            cast = emit().fptosi
        elif dtype.is_floating_point:
            cast = emit().sitofp if self.dtype.is_signed else emit().uitofp
        elif grows:
            cast = emit().sext if self.dtype.is_signed else emit().zext
        else:
            cast = emit().trunc
        return Value(cast(self.ir, llvm_type(dtype, self.lanes)), dtype)

    def broadcast(self, lanes: int) -> "Value":
        return self if self.lanes == lanes else shuffle(vector([self]), [0] * lanes)


def constant(number: float, dtype: torch.dtype = torch.int64, lanes: int = 0) -> Value:
    plain = float(number) if dtype in (torch.float32, torch.float64) else int(number)
    return Value(llvm_type(dtype)(plain), dtype).broadcast(lanes)


def lane_numbers(lanes: int) -> Value:
    """Return each lane's own number, as int32."""
    return Value(llvm_type(torch.int32, lanes)(list(range(lanes))), torch.int32)


def unify(*operands: Operand, lanes: int = 0) -> list[Value]:
    """Give operands one dtype and one number of lanes."""
    values = [operand for operand in operands if isinstance(operand, Value)]
    (dtype,) = {value.dtype for value in values} or {torch.int64}
    lanes = max([lanes, *(value.lanes for value in values)])
    return [(x if isinstance(x, Value) else constant(x, dtype)).broadcast(lanes) for x in operands]


def where(condition: Value, yes: Operand, no: Operand) -> Value:
    a, b = unify(yes, no, lanes=condition.lanes)
    return Value(emit().select(condition.ir, a.ir, b.ir), a.dtype)


def minimum(value: Value, limit: Operand) -> Value:
    """Return the smaller of the two. NaN gives `limit`."""
    return where(value < limit, value, limit)


def maximum(value: Value, limit: Operand) -> Value:
    """Return the greater of the two. NaN gives `limit`."""
    return where(value > limit, value, limit)


def clamp(value: Value, low: Operand, high: Operand) -> Value:
    """Bring a value between `low` and `high`. NaN gives `low`."""
    return minimum(maximum(value, low), high)


def fma(a: Operand, b: Operand, c: Operand) -> Value:
    """Compute a·b + c, rounded once on CPUs that can. Nothing else is ever fused or reordered."""
    return _intrinsic("fmuladd", *unify(a, b, c))


def vector(scalars: list[Value]) -> Value:
    result = llvm_type(scalars[0].dtype, len(scalars))(ir.Undefined)
    for lane, scalar in enumerate(scalars):
        result = emit().insert_element(result, scalar.ir, ir.IntType(32)(lane))
    return Value(result, scalars[0].dtype)


def shuffle(source: Value | tuple[Value, Value], lanes: Iterable[int]) -> Value:
    """Pick lanes from one vector, or from two laid end to end."""
    a, b = source if isinstance(source, tuple) else (source, source)
    picks = list(lanes)
    mask = llvm_type(torch.int32, len(picks))(picks)
    return Value(emit().shuffle_vector(a.ir, b.ir, mask), a.dtype)


def concatenate(parts: list[Value]) -> Value:
    total = sum(part.lanes for part in parts)
    while len(parts) > 1:
        pairs = zip(parts[::2], [*parts[1::2], parts[-1]], strict=False)
        parts = [shuffle(pair, range(2 * parts[0].lanes)) for pair in pairs]
    return shuffle(parts[0], range(total))


def across_lanes(combine: Callable[[Value, Value], Value], value: Value) -> Value:
    """Reduce a vector to a scalar."""
    while value.lanes > 1:
        half = value.lanes // 2
        value = combine(shuffle(value, range(half)), shuffle(value, range(half, 2 * half)))
    return value[0]


def _intrinsic(name: str, *arguments: Value) -> Value:
    first = arguments[0]
    suffix = f"v{first.lanes}" * bool(first.lanes) + f"f{8 * first.dtype.itemsize}"
    signature = ir.FunctionType(first.ir.type, [first.ir.type] * len(arguments))
    function = cgutils.get_or_insert_function(emit().module, signature, f"llvm.{name}.{suffix}")
    return Value(emit().call(function, [argument.ir for argument in arguments]), first.dtype)
