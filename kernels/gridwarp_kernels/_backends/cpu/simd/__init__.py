"""Python that writes portable LLVM vector code, for Numba to compile.

A kernel is a Python function that runs once, at compile time. Arithmetic on a `Value` emits an
instruction; `loop` and `when` emit control flow. Python's own `for` and `if` therefore unroll
and specialise, which lets one source serve every dtype, filter and number of axes, and the
result is always vector code, whatever LLVM's auto-vectoriser would have decided.
"""
