"""What a route should answer: the reference backend in float64, on channels-last arrays."""

import numpy as np
import torch

import gridwarp_kernels as kernels


def uniform(*shape, low=0.0, high=1.0):
    return np.random.default_rng(shape).uniform(low, high, shape).astype(np.float32)


def as_form(keywords):
    """Spell the library's keyword arguments as a form's fields."""
    form = {k: ",".join(map(str, v)) if isinstance(v, tuple) else v for k, v in keywords.items()}
    if "size" in keywords:
        del form["size"]
        form |= dict(zip(("width", "height", "depth"), reversed(keywords["size"]), strict=False))
    return form


def expected_result(op, parts, **keywords):
    return _run(op, [_leaf(array) for array in parts.values()], keywords).detach().numpy()


def expected_gradients(op, parts, grad, **keywords):
    leaves = {name: _leaf(array) for name, array in parts.items()}
    if matrix := keywords.pop("matrix", None):
        leaves["matrix"] = _leaf(np.reshape(matrix, (-1, parts["image"].ndim)))
    _run(op, list(leaves.values()), keywords).backward(torch.tensor(grad, dtype=torch.float64))
    return {f"grad_{name}": leaf.grad.numpy() for name, leaf in leaves.items()}


def _leaf(array):
    return torch.tensor(array, dtype=torch.float64, requires_grad=True)


def _run(op, leaves, keywords):
    image, *fields = (leaf[None] for leaf in leaves)
    function = getattr(kernels, op.replace("-", "_"))
    return function(image.movedim(-1, 1), *fields, backend="reference", **keywords)[0].movedim(
        0, -1
    )
