"""Makes Triton's interpreter quick enough for tests, by leaving out work that has no effect."""

import dataclasses


def speed_up():
    from triton.runtime import interpreter

    _skip_repatching()
    _remember_numpy_dtypes(interpreter)
    # Integer arithmetic is done again in 64 bits, for an assertion that only `debug` would make.
    builder = interpreter.interpreter_builder
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=builder.options.debug)


def _skip_repatching():
    """The interpreter patches all of `tl` anew for each helper called, which is most of its time.

    The launch has already done so for the project's own helpers.
    """
    from triton.runtime.interpreter import InterpretedFunction

    patch_and_call = InterpretedFunction.__call__

    def call(self, *args, **kwargs):
        if self.fn.__module__.startswith("gridwarp"):
            return self.rewrite()(*args, **kwargs)
        return patch_and_call(self, *args, **kwargs)

    InterpretedFunction.__call__ = call


def _remember_numpy_dtypes(interpreter):
    """The interpreter builds its table of dtypes anew for each instruction."""
    look_up, known = interpreter._get_np_dtype, {}

    def remembered(dtype):
        name = dtype.scalar.name
        if name not in known:
            known[name] = look_up(dtype)
        return known[name]

    interpreter._get_np_dtype = remembered
