"""The front's side of `codecs=device`: which JPEGs a worker gets to decode and to encode.

Files take the place of their pixels in shared memory, so every limit counts as it does otherwise.
"""

import math
from collections.abc import Sequence

import numpy as np

from gridwarp.contract.calls import Arrays, File
from gridwarp.contract.pictures.jpeg import with_tags
from gridwarp_service.formats import jpeg, turn_of
from gridwarp_service.ops import Item
from gridwarp_service.protocol import FILE_LENGTH, JpegInput, Task

# Below this, a file's tables may be larger than its pixels.
_FEWEST_BYTES = 2**12
_TAPS_PER_PIXEL = 10


def hand_over(item: Item, buffer: memoryview) -> JpegInput | None:
    """Put the image's JPEG file in the buffer for its pixels, if any decoder would do for it."""
    image, file = item.image, item.sources[0].data
    if not jpeg.copy_if_plain(file, buffer):
        return None
    return JpegInput(len(file), *turn_of(image.turned_by))


def quality_for(item: Item) -> int | None:
    """None for a result that the front must encode. nvJPEG writes only colour."""
    output = item.result.output
    is_plain = output.format == "jpeg" and output.dtype == np.uint8 and output.shape[:2] == (1, 3)
    is_plain &= output.options.subsampling is None
    return output.options.quality if is_plain and output.nbytes >= _FEWEST_BYTES else None


def take_back(item: Item, written: Arrays) -> File:
    """The file that a worker has encoded."""
    memory = written["out"].ravel(order="K").data
    [length] = FILE_LENGTH.unpack_from(memory)
    file = memory[FILE_LENGTH.size :][:length]
    output = item.result.output
    return File("jpeg", [with_tags(file, output.written_picture, output.shape[2:])])


def work_of(tasks: Sequence[Task]) -> float:
    """In taps, on top of the kernels' work."""
    refs = [task.inputs[0] for task in tasks if task.jpeg_input]
    refs += [task.outputs["out"] for task in tasks if task.jpeg_quality]
    return _TAPS_PER_PIXEL * sum(math.prod(ref.shape[2:]) for ref in refs)
