"""The arrays that a worker is to write for one image, and how the caller gets them."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gridwarp import InvalidInputError
from gridwarp.contract.calls import Arrays
from gridwarp.contract.formats import GRADIENT_FORMATS
from gridwarp.contract.options import Options
from gridwarp_service.formats import Input, Output, Strided
from gridwarp_service.ops._library import rules


class ImageArrays(NamedTuple):
    """An op's result, and its mask if one was asked for."""

    output: Output
    matrices: NDArray[np.float64] | None = None

    @property
    def arrays(self) -> dict[str, Strided]:
        """By the names that the kernel library gives its outputs."""
        if not self.output.options.mask:
            return {"out": self.output}
        batch, _, *size = self.output.shape
        return {"out": self.output, "mask": _dense((batch, *size), np.dtype(np.bool_))}

    def finish(self, written: Arrays) -> Arrays:
        arrays = self.output.finish(written["out"], written.get("mask"))
        if self.matrices is None:
            return arrays
        shape = self.output.shape[0], *self.matrices.shape[1:]
        return {**arrays, "matrix": np.broadcast_to(self.matrices, shape)}


class FlowArrays(NamedTuple):
    """A flow, which a kernel writes as it would an image."""

    output: Output
    is_reversed: bool
    """Whether the file has its components in the other order."""

    @property
    def arrays(self) -> dict[str, Strided]:
        return {"out": self.output}

    def finish(self, written: Arrays) -> Arrays:
        vectors = written["out"][:, ::-1] if self.is_reversed else written["out"]
        return {"flow": self.output.finish(vectors)["image"]}


class GradientArrays(NamedTuple):
    """A gradient for each of an op's inputs, laid out as that input was sent."""

    output: Output
    """The result that the op would have."""
    inputs: Sequence[Input]
    matrix_shape: tuple[int, ...] | None
    unsent: Sequence[Input] = ()
    """Those of the inputs that the server worked out itself, such as a camera's map."""

    @property
    def arrays(self) -> dict[str, Strided]:
        """In the order of the kernel's arguments."""
        arrays = {
            _gradient_name(input): Strided(self._dtype(input.dtype), input.shape, input.strides)
            for input in self.inputs
        }
        if self.matrix_shape:
            arrays["grad_matrix"] = _dense(self.matrix_shape, np.dtype(np.float64))
        return arrays

    def finish(self, written: Arrays) -> Arrays:
        inputs = {_gradient_name(input): input for input in self.inputs}
        unasked = set(map(_gradient_name, self.unsent))
        return {
            name: inputs[name].in_file_layout(array) if name in inputs else array
            for name, array in written.items()
            if name not in unasked
        }

    def _dtype(self, own: np.dtype[Any]) -> np.dtype[Any]:
        is_auto = self.output.options.precision == "auto"
        return np.dtype(rules.gradient_dtype(own.name)) if is_auto else self.output.dtype


def for_gradients(options: Options) -> Options:
    """The options with the format that gradients get, unless they ask for what has none."""
    if options.format not in (None, *GRADIENT_FORMATS):
        raise InvalidInputError(
            f"`format={options.format}` cannot hold gradients. Use npz or safetensors.",
            code="unwritable_result",
        )
    for name in ("mask", "range", "return_matrix"):
        if getattr(options, name, None):
            detail = f"`{name}` is for an op's result, not for its gradients. Leave it out."
            raise InvalidInputError(detail, code="invalid_option")
    return options.model_copy(update={"format": options.format or "npz"})


def _gradient_name(input: Input) -> str:
    return f"grad_{input.part.partition('[')[0]}"


def _dense(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Strided:
    strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    return Strided(dtype, shape, strides)
