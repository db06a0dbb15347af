"""`splat`: the result has the image's size, and a dtype wide enough for its weight or its sum."""

import numpy as np

from gridwarp import InvalidInputError
from gridwarp.contract.options import SplatOptions
from gridwarp_service.formats import Input
from gridwarp_service.ops._checks import check_flow, size_mismatch
from gridwarp_service.ops._library import rules
from gridwarp_service.ops._plan import Cost, Plan, filter_taps, padded_options, vector_options


def plan(options: SplatOptions, image: Input, flow: Input, weight: Input | None = None) -> Plan:
    is_weighted = options.reduce in ("linear", "softmax", "max")
    if is_weighted and weight is None:
        detail = f"`weight` is missing, and `reduce={options.reduce}` needs it. Send it as a file."
        raise InvalidInputError(detail, code="missing_part")
    if weight and not is_weighted:
        raise InvalidInputError(
            f"`reduce={options.reduce}` does not use `weight`. Leave that out, or set `reduce` to "
            "linear, softmax or max.",
            code="invalid_option",
        )
    if weight and weight.size != image.size:
        raise size_mismatch(weight, image, "Send a weight for each pixel of the image")
    check_flow(options, image, flow)
    dtype = rules.splat_dtype(
        image.dtype.name, weight.dtype.name if weight else None, options.reduce
    )
    taps = filter_taps(options.mode, image.size)
    cost = Cost(taps, scatters=True, has_wide_sums=options.deterministic)
    if options.reduce in ("max", "softmax"):  # These go tap by tap, at worst, and in fp64.
        each = 1 if options.mode == "nearest" else 2 ** len(image.size)
        cost = cost._replace(passes=5 * each, pixel_bytes=60 * each, has_wide_sums=True)
    keywords = padded_options(options, image) | vector_options(flow)
    return Plan("splat", keywords, image.size, cost, np.dtype(dtype))
