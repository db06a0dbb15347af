"""A file for each op: what it checks, its result's shape and its cost.

An op's module is named after it. Its `plan` takes the options, the image and the op's other parts,
all known from their headers alone, and gives a `Plan` or says why they do not fit together.
"""

from gridwarp_service.ops._footprint import scratch_bytes
from gridwarp_service.ops._limits import check_input
from gridwarp_service.ops._validation import Item, Source, validate
from gridwarp_service.ops._warnings import find_warnings

__all__ = ["Item", "Source", "check_input", "find_warnings", "scratch_bytes", "validate"]
