"""Gather, as four stages that hand a span of one row to each other in the first-level cache.

    locate    the field becomes whole and fractional positions, and the mask
    interior  filters vectors of pixels whose taps all lie inside the image, with wide loads
    rim       filters the rest, tap by tap, under any padding and any strides
    write     rounds to the result's dtype and layout

Each stage is compiled apart, so their variants add up where a fused kernel's would multiply.
"""
