"""Compiles each variant of a kernel with Numba, once, and keeps it on disk."""

import contextlib
import ctypes
import hashlib
import inspect
from collections.abc import Callable, Hashable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numba
import torch
from llvmlite import ir
from numba.core import caching, codegen
from numba.extending import intrinsic

from gridwarp_kernels import rules
from gridwarp_kernels._tasks import dtypes, flows, panoramas, sampling
from gridwarp_kernels._tasks.progress import before_compiling
from gridwarp_kernels.geometry import lenses
from .values import BUILDER, Value, emit

Variant = TypeVar("Variant", bound=Hashable)

_FEATURES = numba.config.CPU_FEATURES
if _FEATURES is None:
    _FEATURES = codegen.get_host_cpu_features()
# Pixels per vector. LLVM splits vectors that are too wide for a CPU, so this only affects speed.
LANES = 16 if "+avx512bw" in _FEATURES else 8

# Numba's cache watches only this file, so a variant's name holds a hash of all its sources.
# They are read on import, since an upgrade may replace the files under a running process.
_BACKEND = Path(__file__).parents[1]
_SHARED = [
    Path(inspect.getfile(each)) for each in (dtypes, flows, lenses, panoramas, sampling, rules)
]
_FILES = [*sorted(_BACKEND.rglob("*.py")), *_SHARED]
_SOURCES = hashlib.sha256(b"".join(file.read_bytes() for file in _FILES)).hexdigest()

_BODIES: dict[str, Callable[[Value, Value], None]] = {}


class Compiled:
    """Machine code for `void (args, scratch)`. A call releases the GIL."""

    def __init__(self, function: Any) -> None:
        self._owner = function
        self.address: int = function.address
        self.run = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_void_p)(self.address)


def kernel(body: Callable[[Variant, Value, Value], None]) -> Callable[[Variant], Compiled]:
    """Turn `body(variant, args, scratch)` into a function from a variant to its machine code.

    The variant holds what is known at compile time, and its `repr` must identify it. `args` and
    `scratch` are addresses.
    """

    compiled: dict[Variant, Compiled] = {}

    def specialise(variant: Variant) -> Compiled:
        if variant in compiled:
            return compiled[variant]
        before_compiling()
        identity = f"{body.__module__} {variant!r} {LANES} {_FEATURES} {_SOURCES}"
        name = f"{body.__name__}_{hashlib.sha256(identity.encode()).hexdigest()[:24]}"
        _BODIES[name] = partial(body, variant)
        # Another thread may have got here first, and handed out the address of its code.
        return compiled.setdefault(variant, Compiled(_compile(name)))

    return specialise


def call(address: Value, *words: Value) -> None:
    """Call a kernel or a C function by its address, so that each is compiled separately."""
    target = emit().inttoptr(address.ir, _signature(len(words)).as_pointer())
    emit().call(target, [word.ir for word in words])


def callback(body: Callable[[Value, Value, Value], None]) -> Value:
    """Emit a C function of three words beside the current kernel, and return its address."""
    function = ir.Function(emit().module, _signature(3), body.__name__)
    function.linkage = "internal"
    token = BUILDER.set(ir.IRBuilder(function.append_basic_block()))
    try:
        body(*(Value(word, torch.int64) for word in function.args))
        emit().ret_void()
    finally:
        BUILDER.reset(token)
    return Value(emit().ptrtoint(function, ir.IntType(64)), torch.int64)


def _signature(words: int) -> Any:
    return ir.FunctionType(ir.VoidType(), [ir.IntType(64)] * words)


def _compile(name: str) -> Any:
    def entry(args: int, scratch: int) -> None:
        _expand(name, args, scratch)

    # Numba names cache files after the function. With a file each, processes that compile
    # different variants at once cannot overwrite each other's.
    entry.__name__ = entry.__qualname__ = name
    signature = numba.void(numba.int64, numba.int64)
    with contextlib.suppress(RuntimeError, OSError):  # No folder can be written, or it is full.
        try:
            return numba.cfunc(signature, cache=True)(entry)
        except Exception:  # Unpickling a damaged file can raise nearly anything.
            caching.FunctionCache(entry).flush()
            return numba.cfunc(signature, cache=True)(entry)
    return numba.cfunc(signature)(entry)


@intrinsic(prefer_literal=True)
def _expand(typing_context: Any, name: Any, args: Any = None, scratch: Any = None) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        token = BUILDER.set(builder)
        try:
            _BODIES[name.literal_value](*(Value(each, torch.int64) for each in arguments[1:]))
        finally:
            BUILDER.reset(token)
        return context.get_dummy_value()

    return numba.void(name, args, scratch), generate
