"""What the `torch.library` ops share: registration, derivatives, options and new results."""

import inspect
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch.autograd import forward_ad

from gridwarp_kernels._ops import direct

P = ParamSpec("P")
R = TypeVar("R")
Options = TypeVar("Options", bound=tuple[Any, ...])
Gradients = tuple[Tensor | None, ...]

_LIBRARY = torch.library.Library("gridwarp", "DEF")  # type: ignore[no-untyped-call]
# What autograd and `torch.func` need, and a dispatch mode such as torch.compile's hides from an op.
_HIDDEN_KEYS = (
    "ADInplaceOrView",
    "ZeroTensor",
    "FuncTorchGradWrapper",
    "FuncTorchDynamicLayerFrontMode",
    "FuncTorchDynamicLayerBackMode",
)
_set_key_excluded = getattr(torch._C, "_SetExcludeDispatchKeyGuard", None)


def op(fake: Callable[..., Any]) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Register `<name>_op` as `gridwarp::<name>`, with its fake and batch rule.

    Tensors lead with N.

    `torch.custom_op_op` would do, but its layers of Python cost more than a small warp.
    """

    def register(function: Callable[P, R]) -> Callable[P, R]:
        own_name = function.__name__.removesuffix("_op")
        name = f"gridwarp::{own_name}"
        schema = torch.library.infer_schema(function, mutates_args=())
        # Tables cached on the device would count as leaks in torch.compile's CUDA graphs.
        tags = torch.Tag.pt2_compliant_tag, torch.Tag.cudagraph_unsafe
        torch.library.define(name, schema, lib=_LIBRARY, tags=tags)
        torch.library.impl(name, "default", function, lib=_LIBRARY)
        torch.library.register_fake(name, fake, lib=_LIBRARY)
        registered: Callable[P, R] = getattr(torch.ops.gridwarp, own_name).default
        torch.library.register_vmap(name, _batch_rule(registered), lib=_LIBRARY)
        return registered

    return register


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


def differentiable(
    op: Callable[..., R], function: type[torch.autograd.Function]
) -> Callable[..., R]:
    """Give `op` the derivatives of `function`, whose `forward` it becomes.

    Autograd is skipped when no derivative can be asked for. `register_autograd` is not used
    because it fails under `torch.func.grad` and makes `jvp` return zeros.
    """

    def forward(*inputs: Any) -> Any:
        return op(*inputs)

    # `apply` would work this out again on every call.
    forward.__signature__ = inspect.signature(forward)  # type: ignore[attr-defined]
    function.forward = staticmethod(forward)  # type: ignore[method-assign]

    def call(*inputs: Any) -> Any:
        return (function.apply if is_differentiated(*inputs) else op)(*inputs)

    return call


def is_differentiated(*inputs: object) -> bool:
    """Tell whether a derivative may be asked for, with respect to any of these."""
    # Under vmap, a tensor does not show that an outer grad is tracking it.
    return direct.may_be_transformed() or any(map(_is_tracked, inputs))


def _is_tracked(value: object) -> bool:
    if not isinstance(value, Tensor):
        return False
    is_recorded = value.requires_grad and torch.is_grad_enabled()  # Not in a plain backward pass.
    return is_recorded or forward_ad.unpack_dual(value).tangent is not None


class Function(torch.autograd.Function):
    """The derivatives of an op whose arguments are some tensors and then some options."""

    generate_vmap_rule = True

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        tensors = [value for value in inputs if isinstance(value, Tensor)]
        ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)
        ctx.options = inputs[len(tensors) :]

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        raise NotImplementedError(
            "warps and splat have no forward-mode derivative; use vjp or jacrev"
        )


@contextmanager
def differentiating() -> Iterator[None]:
    """Let an op's own body use autograd and `torch.func`, which torch switches off around it."""
    if _set_key_excluded is None:  # Going on without it could give a wrong gradient.
        raise NotImplementedError(
            f"with torch {torch.__version__}, an antialiased warp has no gradient under "
            "torch.compile or torch.func; call it eagerly, or pass antialias=False"
        )
    with ExitStack() as stack:
        for key in _HIDDEN_KEYS:
            stack.enter_context(_set_key_excluded(getattr(torch.DispatchKey, key), False))
        with torch.inference_mode(False), torch.enable_grad():
            yield


def traceable(function: Callable[P, R]) -> Callable[P, R]:
    """Have torch.compile trace the ops that `function` calls, and not its Python."""
    torch.compiler.allow_in_graph(function)  # type: ignore[no-untyped-call]
    return function


def pack(options: tuple[Any, ...]) -> str:
    """Encode options as JSON, since an op's schema cannot hold a named tuple."""
    return json.dumps(options)


def unpack(kind: type[Options], packed: str) -> Options:
    return kind(*_values(packed))


@lru_cache(maxsize=256)
def _values(packed: str) -> tuple[Any, ...]:
    return tuple(tuple(v) if isinstance(v, list) else v for v in json.loads(packed))


def is_interleaved(image: Tensor) -> bool:
    """Tell whether a pixel's channels lie side by side in memory."""
    return image.shape[1] > 1 and image.stride(1) == 1 and image.stride(-1) != 1


def new_image(like: Tensor, size: Sequence[int], dtype: torch.dtype, interleaved: bool) -> Tensor:
    """Allocate an uninitialised image with the N and C of `like`."""
    channels_last = torch.channels_last if len(size) == 2 else torch.channels_last_3d
    order = channels_last if interleaved else torch.contiguous_format
    shape = (*like.shape[:2], *size)
    return torch.empty(shape, dtype=dtype, device=like.device, memory_format=order)


def image_like(image: Tensor, *arguments: Any) -> Tensor:
    *_, size, _, dtype, interleaved, _ = arguments
    return new_image(image, size, dtype, interleaved)
