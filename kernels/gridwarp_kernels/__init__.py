"""Image warping and resizing as PyTorch operators, on CUDA (Triton) and on CPUs (Numba).

Pixel centres are at integers, x runs right and y down, and vectors are (x, y[, z]). Images are
N×C×[D×]H×W with any strides; fields are N×[D×]H×W×2|3.

Importing this package does not import torch, so `geometry`, `rules` and the option types serve a
process that has none. The functions load on first use, or as soon as the program has imported
torch. That registers the `gridwarp::` ops, without which torch cannot load a saved model that
calls them.
"""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import TYPE_CHECKING, Any

from gridwarp_kernels._options import Backend, Mode, Padding, Reduce, ResizeMode

if TYPE_CHECKING:
    from gridwarp_kernels import functional
    from gridwarp_kernels._ops.chain import Moved, chain
    from gridwarp_kernels._ops.flows import flow_compose, flow_invert, flow_resize
    from gridwarp_kernels._ops.reproject import reproject
    from gridwarp_kernels._ops.resize import resize
    from gridwarp_kernels._ops.splat import splat
    from gridwarp_kernels._ops.transform import transform
    from gridwarp_kernels._ops.warp import grid_sample, remap, warp
    from gridwarp_kernels._warming import warm_up
    from gridwarp_kernels.functional import patch_torch

__all__ = [
    "Backend",
    "Mode",
    "Moved",
    "Padding",
    "Reduce",
    "ResizeMode",
    "chain",
    "flow_compose",
    "flow_invert",
    "flow_resize",
    "functional",
    "grid_sample",
    "patch_torch",
    "remap",
    "reproject",
    "resize",
    "splat",
    "transform",
    "warm_up",
    "warp",
]

_MODULE_OF = {
    **dict.fromkeys(("grid_sample", "remap", "warp"), "_ops.warp"),
    **{name: f"_ops.{name}" for name in ("reproject", "resize", "splat", "transform")},
    **dict.fromkeys(("chain", "Moved"), "_ops.chain"),
    **dict.fromkeys(("flow_compose", "flow_invert", "flow_resize"), "_ops.flows"),
    **dict.fromkeys(("functional", "patch_torch"), "functional"),
    "warm_up": "_warming",
}
_TORCH_FREE = {"_options", "geometry", "rules"}


def _load(name: str) -> Any:
    """Import one of the exported names that need torch."""
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import_module("torch")  # First, so that all threads take the modules' locks in one order.
    module = import_module(f"{__name__}.{_MODULE_OF[name]}")
    return globals().setdefault(name, module if name == "functional" else getattr(module, name))


def _load_all() -> None:
    """Import every exported name, unless a module of this package is in the midst of importing."""
    started = {name.split(".")[1] for name in [*sys.modules] if name.startswith(f"{__name__}.")}
    if started <= _TORCH_FREE:
        for name in _MODULE_OF:
            _load(name)


class _TorchFinder:
    """Finds torch as the other finders do, and has its loader call `_load_all` at the end."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "torch":
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_load(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == "torch":  # A frozen program has one loader for all modules.
                    _load_all()

            spec.loader.exec_module = execute_and_load  # type: ignore[method-assign]
        return spec


def __dir__() -> list[str]:
    return [*{*globals(), *__all__}]


if not TYPE_CHECKING:  # A type checker would let any misspelt name pass.
    __getattr__ = _load

if sys.modules.get("torch"):
    _load_all()
else:
    sys.meta_path.insert(0, _TorchFinder())
