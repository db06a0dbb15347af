"""What validation makes of a call: an item for each image or flow, and its sources."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from gridwarp import InvalidInputError
from gridwarp.contract.calls import Call, Part, part_label
from gridwarp_service.formats import Input
from gridwarp_service.ops._library import rules
from gridwarp_service.ops._plan import Plan
from gridwarp_service.ops._results import FlowArrays, GradientArrays, ImageArrays
from gridwarp_service.protocol import name_of


class Recipe(NamedTuple):
    """A field that follows from a call's options. It is made once, and then stored."""

    id: str
    make: Callable[[memoryview], Iterator[None]]
    """Writes the values, and yields wherever it may be stopped."""
    work: float
    """The most that making it takes, in taps."""


class Source(NamedTuple):
    """The bytes of a part or a stored field, and the array that its headers promise."""

    data: memoryview
    input: Input
    field_id: str | None = None
    recipe: Recipe | None = None


class Item(NamedTuple):
    """One image's share of a call."""

    sources: tuple[Source, ...]
    """The image, then the op's other parts."""
    grad: Source | None
    plan: Plan
    result: ImageArrays | GradientArrays | FlowArrays

    @property
    def image(self) -> Input:
        """In an op on flows, the first of those."""
        return self.sources[0].input

    @property
    def result_bytes(self) -> int:
        return sum(array.nbytes for array in self.result.arrays.values())

    @property
    def is_written_in_place(self) -> bool:
        """Gradients never are: they may have to be put back into their inputs' layouts."""
        return self.result.output.is_written_in_place and self.grad is None

    @property
    def sum_itemsize(self) -> int:
        """The bytes of each running sum that its kernel keeps."""
        dtype = rules.sum_dtype(name_of(self.image.dtype), name_of(self.result.output.dtype))
        return 8 if self.plan.cost.has_wide_sums or dtype == "float64" else 4


def are_stacked(items: Sequence[Item]) -> bool:
    """Whether their results are to be joined along N."""
    outputs = [item.result.output for item in items]
    if len(items) == 1 or items[0].grad or "N" not in (outputs[0].options.out_layout or ""):
        return False
    return len({(output.shape[1:], output.final_dtype, output.channels) for output in outputs}) == 1


def select(call: Call, name: str, index: int) -> tuple[Part, str]:
    """The part of this name that goes with an image, and what errors call it."""
    given = call.parts[name]
    return given[index if len(given) > 1 else 0], part_label(name, index, len(given))


def common_batch(batches: dict[str, int]) -> int:
    """The N of parts and options together, given each one's by its name."""
    largest = max(batches, key=batches.__getitem__)
    for name, batch in batches.items():
        if rules.common_batch(batch, batches[largest]) is None:
            raise InvalidInputError(
                f"`{name}` is a batch of {batch} and `{largest}` of {batches[largest]}. "
                "Make them equal, or send one for all.",
                code="batch_mismatch",
            )
    return batches[largest]
