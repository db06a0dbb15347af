"""`splat`: the result has the image's size, and a dtype wide enough for its weight or its sum."""

import numpy as np

from gridwarp import InvalidInputError
from gridwarp.contract.options import SplatOptions
from gridwarp_service.formats import Input
from gridwarp_service.ops._checks import check_flow, size_mismatch
from gridwarp_service.ops._plan import Cost, Plan, padded_options
from gridwarp_service.ops._rules import rules


def plan(options: SplatOptions, image: Input, flow: Input, weight: Input | None = None) -> Plan:
    is_weighted = options.reduce in ("linear", "softmax")
    if is_weighted and weight is None:
        detail = f"`weight` is missing, and `reduce={options.reduce}` needs it. Send it as a file."
        raise InvalidInputError(detail, code="missing_part")
    if weight and not is_weighted:
        raise InvalidInputError(
            f"`reduce={options.reduce}` does not use `weight`. Leave that out, or set `reduce` to "
            "linear or softmax.",
            code="invalid_option",
        )
    if weight and weight.size != image.size:
        raise size_mismatch(weight, image, "Send a weight for each pixel of the image")
    check_flow(options, image, flow)
    dtype = rules.splat_dtype(
        image.dtype.name, weight.dtype.name if weight else None, options.reduce
    )
    cost = Cost(scatters=True, has_exact_sums=options.deterministic)
    return Plan("splat", padded_options(options, image), image.size, cost, np.dtype(dtype))
