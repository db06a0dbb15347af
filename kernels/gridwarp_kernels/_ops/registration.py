"""Makes a function a `torch.library` op, and an op differentiable."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch.autograd import Function, forward_ad

P = ParamSpec("P")
R = TypeVar("R")

_LIBRARY = torch.library.Library("gridwarp", "DEF")  # type: ignore[no-untyped-call]
# What autograd and `torch.func` need, and a dispatch mode such as torch.compile's hides from an op.
_HIDDEN_KEYS = (
    torch.DispatchKey.ADInplaceOrView,
    torch.DispatchKey.ZeroTensor,
    torch.DispatchKey.FuncTorchGradWrapper,
    torch.DispatchKey.FuncTorchDynamicLayerFrontMode,
    torch.DispatchKey.FuncTorchDynamicLayerBackMode,
)


def op(fake: Callable[..., Any]) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Register `gridwarp::<name>`, whose tensors all lead with N, with its fake and batch rule.

    `torch.library.custom_op` would do, but its layers of Python cost more than a small warp.
    """

    def register(function: Callable[P, R]) -> Callable[P, R]:
        name = f"gridwarp::{function.__name__}"
        schema = torch.library.infer_schema(function, mutates_args=())
        # Tables cached on the device would count as leaks in torch.compile's CUDA graphs.
        tags = torch.Tag.pt2_compliant_tag, torch.Tag.cudagraph_unsafe
        torch.library.define(name, schema, lib=_LIBRARY, tags=tags)
        torch.library.impl(name, "default", function, lib=_LIBRARY)
        torch.library.register_fake(name, fake, lib=_LIBRARY)
        registered: Callable[P, R] = getattr(torch.ops.gridwarp, function.__name__).default
        torch.library.register_vmap(name, _batch_rule(registered), lib=_LIBRARY)
        return registered

    return register


def differentiable(op: Callable[..., R], function: type[Function]) -> Callable[..., R]:
    """`op` with the derivatives of `function`, whose `forward` it becomes.

    Autograd is skipped when no derivative can be asked for. `register_autograd` is not used
    because it fails under `torch.func.grad` and makes `jvp` return zeros.
    """

    def forward(*inputs: Any) -> Any:
        return op(*inputs)

    # `apply` would work this out again on every call.
    forward.__signature__ = inspect.signature(forward)  # type: ignore[attr-defined]
    function.forward = staticmethod(forward)  # type: ignore[method-assign]

    def call(*inputs: Any) -> Any:
        # Under vmap, a tensor does not show that an outer grad is tracking it.
        tracked = torch._C._are_functorch_transforms_active() or any(map(_is_tracked, inputs))
        return (function.apply if tracked else op)(*inputs)

    return call


@contextmanager
def differentiating() -> Iterator[None]:
    """Let an op's own body use autograd and `torch.func`, which torch switches off around it."""
    with ExitStack() as stack:
        for key in _HIDDEN_KEYS:
            stack.enter_context(torch._C._SetExcludeDispatchKeyGuard(key, False))
        with torch.inference_mode(False), torch.enable_grad():
            yield


def traceable(function: Callable[P, R]) -> Callable[P, R]:
    """Have torch.compile trace the ops that `function` calls, and not its Python."""
    torch.compiler.allow_in_graph(function)  # type: ignore[no-untyped-call]
    return function


def _is_tracked(value: object) -> bool:
    if not isinstance(value, Tensor):
        return False
    is_recorded = value.requires_grad and torch.is_grad_enabled()  # Not in a plain backward pass.
    return is_recorded or forward_ad.unpack_dual(value).tangent is not None


def _batch_rule(op: Callable[..., Any]) -> Callable[..., tuple[Any, Any]]:
    """Fold the mapped axis into N."""

    def rule(info: Any, in_dims: Sequence[Any], *arguments: Any) -> tuple[Any, Any]:
        batches = []

        def fold(value: Any, dim: Any) -> Any:
            if isinstance(value, list):
                return list(map(fold, value, dim or [None] * len(value)))
            if not isinstance(value, Tensor):
                return value
            stacked = value.expand(info.batch_size, *value.shape) if dim is None else value
            batches.append((stacked := stacked.movedim(dim or 0, 0)).shape[:2])
            return stacked.flatten(0, 1)

        results = op(*map(fold, arguments, in_dims))
        if isinstance(results, Tensor):
            return results.unflatten(0, batches[0]), 0
        kind = type(results)
        return kind(each.unflatten(0, batches[0]) for each in results), kind(0 for _ in results)

    return rule
