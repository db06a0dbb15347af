"""Warps and their gradients, as stages that hand a span of one row on in the first-level cache.

    gather     locate, interior, rim, write
    slope      locate, interior, rim, read, chain
    scatter    locate, read, deposit; where threads share an image, first locate, survey
    antialias  locate, measure, interior, rim, refilter, write

    locate    the field becomes whole and fractional positions, and the mask
    interior  filters vectors of pixels whose taps all lie inside the image, with wide loads
    rim       filters the rest, tap by tap, under any padding and any strides
    read      converts pixels of any dtype and layout to the dtype of sums
    write     rounds them back
    chain     turns each channel's slope into the field's gradient
    survey    notes which rows a span's taps reach
    deposit   adds each pixel to its taps
    measure   finds where the warp shrinks, and each footprint there
    refilter  filters over those footprints

Each stage is compiled apart, so their variants add up where a fused kernel's would multiply.
Tensors are named for their part in a gather, also where data flows from `out` to `image`.
"""
