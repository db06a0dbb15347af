"""What a worker is to write for one image, and the file that this becomes."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gridwarp._errors import InvalidInputError
from gridwarp._schemas import Options, TransformOptions
from gridwarp_service._formats import Input, Output, Strided, encode_arrays, media_type
from gridwarp_service._plans import is_float, sum_dtype
from gridwarp_service._reply import File

Arrays = Mapping[str, NDArray[Any]]

_GRADIENT_FORMATS = ("npz", "safetensors")


class Result(NamedTuple):
    """An op's result, and its mask if one was asked for."""

    output: Output

    @property
    def arrays(self) -> dict[str, Strided]:
        """By the names that the kernel library gives its outputs."""
        if not self.output.options.mask:
            return {"out": self.output}
        batch, _, *size = self.output.shape
        return {"out": self.output, "mask": _dense((batch, *size), np.dtype(np.bool_))}

    @property
    def is_header_only(self) -> bool:
        """Whether encoding only puts a header before the values, and never touches them."""
        output = self.output
        is_converted = output.is_premultiplied or output.dtype.name == "bfloat16"
        return output.format == "npy" and not is_converted

    def encode(self, arrays: Arrays) -> File:
        pieces = self.output.pieces(arrays["out"], arrays.get("mask"))
        return File(pieces, self.output.media_type, self.output.extension)


class Gradients(NamedTuple):
    """A gradient for each of an op's inputs, laid out as that input was sent."""

    output: Output
    """The result that the op would have."""
    inputs: Sequence[Input]

    @property
    def arrays(self) -> dict[str, Strided]:
        """In the order of the kernel's arguments."""
        arrays = {
            _gradient_name(input): Strided(self._dtype(input.dtype), input.shape, input.strides)
            for input in self.inputs
        }
        if isinstance(options := self.output.options, TransformOptions):
            shape = _matrix(options, self.inputs[0]).shape
            arrays["grad_matrix"] = _dense(shape, np.dtype(np.float64))
        return arrays

    def encode(self, arrays: Arrays) -> File:
        entries, format = dict(arrays), self.output.format
        for input in self.inputs:
            entries[_gradient_name(input)] = input.as_stored(arrays[_gradient_name(input)])
        return File([encode_arrays(format, entries)], media_type(format), f".{format}")

    def _dtype(self, own: np.dtype[Any]) -> np.dtype[Any]:
        if self.output.options.precision != "auto":
            return self.output.dtype
        return own if is_float(own) else sum_dtype(own)


def for_gradients(options: Options) -> Options:
    """The options with the format that gradients get, unless they ask for what has none."""
    if options.format not in (None, *_GRADIENT_FORMATS):
        raise InvalidInputError(
            f"`format={options.format}` cannot hold gradients. Use npz or safetensors.",
            code="unwritable_result",
        )
    for name in ("mask", "range"):
        if getattr(options, name):
            detail = f"`{name}` is for an op's result, not for its gradients. Leave it out."
            raise InvalidInputError(detail, code="invalid_option")
    return options.model_copy(update={"format": options.format or "npz"})


def check_invertible(options: TransformOptions, image: Input) -> None:
    """For gradients the matrix reaches the kernels as a tensor, whose values they do not check."""
    matrix = _matrix(options, image)
    if not options.inverse and np.linalg.slogdet(matrix[:, : len(matrix)]).sign == 0:
        raise InvalidInputError(
            "`matrix` is singular. Set `inverse` if it leads from destination to source."
        )


def _matrix(options: TransformOptions, image: Input) -> NDArray[np.float64]:
    return np.reshape(options.matrix, (-1, len(image.size) + 1))


def _gradient_name(input: Input) -> str:
    return f"grad_{input.part.partition('[')[0]}"


def _dense(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Strided:
    strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    return Strided(dtype, shape, strides)
