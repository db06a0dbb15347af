"""Plans the kernel calls of a request from its options and headers, and estimates their cost.

Each op is one `OpDefinition`. `validate` takes a call through the checks that all ops share, and
asks the definition for the rest.
"""

from gridwarp_service.ops.checks import check_input
from gridwarp_service.ops.cost import check_work, most_work, recipe_work, scratch_bytes
from gridwarp_service.ops.plan import Item, Recipe, Source, are_stacked
from gridwarp_service.ops.validation import validate

__all__ = [
    "Item",
    "Recipe",
    "Source",
    "are_stacked",
    "check_input",
    "check_work",
    "most_work",
    "recipe_work",
    "scratch_bytes",
    "validate",
]
