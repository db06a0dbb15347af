"""The front's side of `codecs=device`: which JPEGs a worker gets to decode and to encode.

Files take the place of their pixels in shared memory, so every limit counts as it does otherwise.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from gridwarp.contract.calls import Arrays, File
from gridwarp.contract.pictures.jpeg import with_tags
from gridwarp_service.formats import jpeg, turn_of
from gridwarp_service.front.codecs import while_wanted
from gridwarp_service.ops import Item
from gridwarp_service.protocol import FILE_LENGTH, JpegInput, Task

# Below this, a file's tables may be larger than its pixels.
_FEWEST_BYTES = 2**12
_TAPS_PER_PIXEL = 10


def offer(task: Task, item: Item) -> Task:
    """Have the worker decode the task's image and encode its result, as far as headers allow."""
    image, output = item.image, item.result.output
    is_as_stored = image.recolouring or not (
        output.options.linear_light or output.options.colorspace
    )
    if image.format == "jpeg" and is_as_stored and not item.grad:
        task = task._replace(
            jpeg_input=JpegInput(len(item.sources[0].data), *turn_of(image.turned_by))
        )
    # nvJPEG writes only colour.
    is_plain = output.format == "jpeg" and output.dtype == np.uint8 and output.shape[:2] == (1, 3)
    if is_plain and output.options.subsampling is None and output.nbytes >= _FEWEST_BYTES:
        task = task._replace(jpeg_quality=output.options.quality)
    return task


def hand_over(
    items: Sequence[Item],
    tasks: Sequence[Task],
    values: dict[str, memoryview],
    allocate: Callable[[int], memoryview],
) -> list[Task]:
    """Add each offered JPEG to `values`, in place of its pixels, if any decoder would do for it.

    Returns:
        The tasks, less the offers that the front must decode after all.
    """
    settled = []
    for item, task in while_wanted(zip(items, tasks, strict=True)):
        if task.jpeg_input:
            if jpeg.copy_if_plain(item.sources[0].data, buffer := allocate(item.image.nbytes)):
                values[item.image.part] = buffer
            else:
                task = task._replace(jpeg_input=None)
        settled.append(task)
    return settled


def take_back(item: Item, written: Arrays) -> File:
    """Read the file that a worker has encoded, and add its tags."""
    memory = written["out"].ravel(order="K").data
    [length] = FILE_LENGTH.unpack_from(memory)
    file = memory[FILE_LENGTH.size :][:length]
    output = item.result.output
    return File("jpeg", [with_tags(file, output.written_picture, output.shape[2:])])


def work_of(tasks: Sequence[Task]) -> float:
    """Estimate the codecs' work in taps, on top of the kernels'."""
    refs = [task.inputs[0] for task in tasks if task.jpeg_input]
    refs += [task.outputs["out"] for task in tasks if task.jpeg_quality]
    return _TAPS_PER_PIXEL * sum(math.prod(ref.shape[2:]) for ref in refs)
