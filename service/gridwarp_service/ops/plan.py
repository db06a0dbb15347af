"""What validation makes of a call: for each image its sources, its kernel call and its result."""

import math
from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gridwarp import RequestWarning
from gridwarp.contract.calls import Arrays
from gridwarp_kernels import rules
from gridwarp_service.formats import Input, Output, Strided
from gridwarp_service.protocol import name_of


class Recipe(NamedTuple):
    """How to make a field that follows from a call's options. It is made once, and then stored."""

    id: str
    make: Callable[[memoryview], Iterator[None]]
    """Writes the values, and yields wherever it may be stopped."""
    work: float
    """The most that making it takes, in taps."""


class Source(NamedTuple):
    """The bytes of a part or a stored field, and the array that its headers describe."""

    data: memoryview
    input: Input
    field_id: str | None = None
    recipe: Recipe | None = None


class Cost(NamedTuple):
    """What a kernel reads, and the memory it needs beside its inputs and result, for one image."""

    taps: float
    """How many pixels its filter reads in all."""
    footprint_taps: tuple[float, float] = (0, 0)
    """How many more antialiasing is expected to read, and the most that it can."""
    sum_arrays: float = 0
    """How many arrays of running sums it keeps, each as large as the image and result together."""
    extra_pixels: int = 0
    """Further pixels in each of those arrays."""
    result_arrays: int = 0
    """How many arrays of running sums it keeps that are only as large as the result."""
    passes: int = 0
    """How many plain torch ops go over all values of the image and the result."""
    pixel_bytes: int = 0
    """The bytes that those ops keep for each pixel of the image, whatever its channels."""
    table_bytes: int = 0
    """The bytes of weight tables and of other buffers that do not grow with the pixel count."""
    scatters: bool = False
    """Whether it adds pixels and their weights into place, which takes several arrays of sums."""
    has_wide_sums: bool = False
    """Whether its sums take 64 bits whatever the dtypes, as deterministic ones do."""
    other_work: float = 0
    """What else a result takes, in taps, whatever its channels."""
    step_bytes: int = 0
    """The share of `table_bytes` that each step of a chain gives back before the next."""


class Plan(NamedTuple):
    """One call of the kernel library. It is cached, so it must not refer to a request's memory."""

    kernel: str
    """The name of the library's function."""
    keywords: dict[str, Any]
    size: tuple[int, ...]
    """The result's ([depth,] height, width)."""
    cost: Cost
    dtype: np.dtype[Any] | None = None
    """What `precision=auto` means, where that is not the image's dtype."""
    matrix_shape: tuple[int, ...] | None = None
    """The shape of the keyword `matrix`, which has a gradient as the parts do."""
    matrices: NDArray[np.float64] | None = None
    """From the image to each result, if the caller or the result's metadata needs them."""
    warnings: tuple[RequestWarning, ...] = ()
    """Only for what changes neither the pixels nor how they are shown."""


class ImageArrays(NamedTuple):
    """An op's result, with its mask and matrices if they are needed."""

    output: Output
    matrices: NDArray[np.float64] | None = None

    @property
    def arrays(self) -> dict[str, Strided]:
        """The arrays that the worker writes, by the kernel library's names for them."""
        if not self.output.options.mask:
            return {"out": self.output}
        batch, _, *size = self.output.shape
        return {"out": self.output, "mask": _dense((batch, *size), np.dtype(np.bool_))}

    def finish(self, written: Arrays) -> Arrays:
        """Turn the arrays that the worker wrote into the entries of the reply."""
        arrays = self.output.finish(written["out"], written.get("mask"))
        if self.matrices is None:
            return arrays
        count = self.output.shape[0] if len(self.matrices) == 1 else len(self.matrices)
        shape = count, *self.matrices.shape[1:]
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
    inputs: dict[str, Input]
    """By the name of their part, in the order of the kernel's arguments."""
    matrix_shape: tuple[int, ...] | None
    parts: Container[str]
    """The op's parts. Any other input, such as a camera's map, has no gradient in the reply."""

    @property
    def arrays(self) -> dict[str, Strided]:
        arrays = {
            f"grad_{name}": Strided(self._dtype(input.dtype), input.shape, input.strides)
            for name, input in self.inputs.items()
        }
        if self.matrix_shape:
            arrays["grad_matrix"] = _dense(self.matrix_shape, np.dtype(np.float64))
        return arrays

    def finish(self, written: Arrays) -> Arrays:
        gradients = {
            f"grad_{name}": input.in_file_layout(written[f"grad_{name}"])
            for name, input in self.inputs.items()
            if name in self.parts
        }
        return gradients | ({"grad_matrix": written["grad_matrix"]} if self.matrix_shape else {})

    def _dtype(self, own: np.dtype[Any]) -> np.dtype[Any]:
        is_auto = self.output.options.precision == "auto"
        return np.dtype(rules.gradient_dtype(own.name)) if is_auto else self.output.dtype


class Item(NamedTuple):
    """Everything that is planned for one image or flow of a call."""

    sources: tuple[Source, ...]
    """The image, then the kernel's other arrays."""
    grad: Source | None
    plan: Plan
    result: ImageArrays | GradientArrays | FlowArrays
    is_stored: bool = False
    """Whether the result is kept as a field, and the reply is its id."""
    target: str = ""
    """Its name in the reply, if it is one of a chain's targets and no image alone."""

    @property
    def image(self) -> Input:
        """The image, or in an op on flows the first flow."""
        return self.sources[0].input

    def finish(self, written: Arrays) -> Arrays:
        """Turn the arrays that the worker wrote into entries, with the image's named `target`."""
        entries = self.result.finish(written).items()
        return {self.target or name if name == "image" else name: each for name, each in entries}

    @property
    def result_bytes(self) -> int:
        return sum(array.nbytes for array in self.result.arrays.values())

    @property
    def is_written_in_place(self) -> bool:
        """Whether the worker's output is the file's content. Gradients may need rearranging."""
        return self.result.output.is_written_in_place and self.grad is None

    @property
    def sum_itemsize(self) -> int:
        """The bytes of each running sum that its kernel keeps."""
        dtype = rules.sum_dtype(name_of(self.image.dtype), name_of(self.result.output.dtype))
        return 8 if self.plan.cost.has_wide_sums or dtype == "float64" else 4


def are_stacked(items: Sequence[Item]) -> bool:
    """Tell whether the items' results are to be joined along N."""
    outputs = [item.result.output for item in items]
    are_images = len(items) > 1 and not (items[0].grad or items[0].target)
    if not are_images or "N" not in (outputs[0].options.out_layout or ""):
        return False
    return len({(output.shape[1:], output.final_dtype, output.channels) for output in outputs}) == 1


def _dense(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Strided:
    strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    return Strided(dtype, shape, strides)
