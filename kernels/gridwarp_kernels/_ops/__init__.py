"""The public functions, and the `torch.library` ops between them and the backends.

A function checks its arguments into a *plan*: its tensors, options, and result's size and dtype.
It runs the plan through a registered op or, in a plain eager call on the CPU, `direct`ly.

    warp, transform, reproject   plan in `fields`, `matrices` and `cameras`, choose a way in
                                 `antialias`, and run `gather`
    chain                        plans its `steps`, takes the result's `places` back along their
                                 `route`, and runs `gather` once; `paste` lays that on an image
    resize                       has its own op
    splat                        runs scatter, which is gather's adjoint
    flows                        have ops of their own, and take derivatives from `gather`
"""

# A program that imports any op may then load a saved model, which needs all of them registered.
from gridwarp_kernels._ops import antialias, flows, gather, resize, splat

__all__ = ["antialias", "flows", "gather", "resize", "splat"]
