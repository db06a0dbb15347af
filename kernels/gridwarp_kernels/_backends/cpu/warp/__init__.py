"""Warps and their gradients, each a list of small kernels called stages.

A span, up to 256 result pixels of one row, goes through all its op's stages in turn. They pass
their results on in scratch memory that fits the first-level cache.

    gather          locate, sample_interior, sample_general, store_span
    field_gradient  locate, sample_interior, sample_general, load_span, chain_rule
    both gradients  field_gradient's, and scatter_add
    scatter         locate, load_span, scatter_add; if threads share an image, find_rows first
    around holes    locate, sample_around_holes, store_span
    rank            scatter's, with rank_arrivals for scatter_add
    antialias       gather's, with find_footprints before sampling and filter_footprints after;
                    likewise its gradients, with scatter_footprints or footprint_slopes;
                    by a matrix, choose_filter may run gather's with a stretched tent instead

Stages are compiled separately, so their variants add up where a fused kernel's would multiply.
Tensors are named for their part in a gather: a scatter reads `out` and adds to `image`.
"""
