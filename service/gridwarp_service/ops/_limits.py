"""The limits on one array, which are checked before anything is decoded or allocated."""

import math

from gridwarp import TooLargeError
from gridwarp_service.formats import Input
from gridwarp_service.settings import Settings


def check_input(input: Input, limits: Settings) -> None:
    """Refuse a file whose values are past the limits."""
    check_size(f"`{input.part}`", input.batch * math.prod(input.size), input.nbytes, limits)


def check_size(what: str, pixels: int, nbytes: int, limits: Settings) -> None:
    if pixels > limits.max_pixels:
        raise TooLargeError(
            f"{what} has {pixels:,} pixels, and `max_pixels` is {limits.max_pixels:,}. "
            "Work on something smaller."
        )
    if nbytes > limits.max_array_bytes:
        raise TooLargeError(
            f"{what} takes {nbytes:,} bytes, and `max_array_bytes` is {limits.max_array_bytes:,}. "
            "Work on something smaller."
        )
