"""Puts functions in the place of their namesakes in `torch.nn.functional`, and takes them back."""

import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, Self

import torch

Function = Callable[..., Any]


class Patch:
    """What `patch_torch` did. It is undone by `undo`, or at the end of a `with` block."""

    def __init__(self, *drop_ins: Function) -> None:
        self._swaps = {
            each.__name__: (getattr(torch.nn.functional, each.__name__), _twin(each))
            for each in drop_ins
        }
        for name, (before, patched) in self._swaps.items():
            _rebind(name, before, patched)

    def undo(self) -> None:
        for name, (before, patched) in self._swaps.items():
            _rebind(name, patched, before)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.undo()


def _twin(function: Function) -> Function:
    """The same under another identity, so that `undo` spares those who imported the drop-in."""

    @functools.wraps(function)
    def twin(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    return twin


def _rebind(name: str, old: Function, new: Function) -> None:
    """In every module, since some, like torchvision's, import the function by name."""
    for module in list(sys.modules.values()):
        if issubclass(type(module), ModuleType):  # cffi's libraries only claim to be modules.
            names = object.__getattribute__(module, "__dict__")  # `vars` would load a lazy module.
            if names.get(name) is old:
                names[name] = new
