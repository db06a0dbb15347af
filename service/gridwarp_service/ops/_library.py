"""The kernel library's rules for sizes, dtypes and batches, and its geometry.

Importing any module of that library runs its `__init__`, which loads torch to register its ops. A
front must not, so it runs these two by themselves, under names of its own.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from types import ModuleType
from typing import TYPE_CHECKING

from gridwarp import InvalidInputError


def _load_alone(name: str) -> ModuleType:
    library = find_spec("gridwarp_kernels")
    assert library
    spec = PathFinder.find_spec(f"{__name__}.{name}", library.submodule_search_locations)
    assert spec
    assert spec.loader
    sys.modules[spec.name] = module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


if TYPE_CHECKING:
    from gridwarp_kernels import geometry, rules
else:
    geometry, rules = _load_alone("geometry"), _load_alone("rules")

__all__ = ["geometry", "refusing_bad_geometry", "rules"]


@contextmanager
def refusing_bad_geometry(code: str = "invalid_option") -> Iterator[None]:
    try:
        yield
    except geometry.GeometryError as error:
        raise InvalidInputError(str(error), code=code) from None
