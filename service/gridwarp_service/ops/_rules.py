"""The kernel library's rules for sizes, dtypes and batches.

Importing any module of that library runs its `__init__`, which loads torch to register its ops. A
front must not, so it runs this one file by itself.
"""

from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gridwarp_kernels import rules
else:
    _folders = find_spec("gridwarp_kernels").submodule_search_locations
    rules = module_from_spec(_spec := PathFinder.find_spec("gridwarp_kernels.rules", _folders))
    _spec.loader.exec_module(rules)

__all__ = ["rules"]
