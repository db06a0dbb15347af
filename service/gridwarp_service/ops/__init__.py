"""A file for each op: what it checks, its result's shape and its cost.

An op's module is named after it. Its `plan` takes the options, the image and the op's other parts,
all known from their headers alone, and gives a `Plan` or says why they do not fit together.
"""

from gridwarp_service.ops._footprint import scratch_bytes
from gridwarp_service.ops._items import Item, Recipe, Source, are_stacked
from gridwarp_service.ops._limits import check_input
from gridwarp_service.ops._validation import validate
from gridwarp_service.ops._warnings import find_warnings
from gridwarp_service.ops._work import check_work, most_work, recipe_work

__all__ = [
    "Item",
    "Recipe",
    "Source",
    "are_stacked",
    "check_input",
    "check_work",
    "find_warnings",
    "most_work",
    "recipe_work",
    "scratch_bytes",
    "validate",
]
