"""Adds to a plan what every op on images has: holes, channels and normalisation."""

from gridwarp import InvalidInputError
from gridwarp_service.formats import Input, Output
from gridwarp_service.ops._library import rules
from gridwarp_service.ops._plan import Plan


def find_nodata(asked: float | None, image: Input, output: Output) -> float | None:
    """The option, or else the file's own where the result can hold it."""
    dtype = (output.final_dtype if output.is_premultiplied else output.dtype).name
    if asked is None:
        return image.nodata if image.nodata is None or rules.holds(dtype, image.nodata) else None
    if not rules.holds(dtype, asked):
        raise InvalidInputError(
            f"`nodata` is {asked:g}, which a result of {dtype} cannot hold. Give a value that it "
            "can, or ask for a tensor with `precision=fp32`.",
            code="invalid_option",
        )
    return asked


def with_values(plan: Plan, output: Output) -> Plan:
    keywords, cost, options = dict(plan.keywords), plan.cost, output.options
    if output.nodata is not None:
        keywords["nodata"] = output.nodata
        cost = cost._replace(
            taps=2 * cost.taps,
            sum_arrays=cost.sum_arrays + 3,
            passes=cost.passes + 8,
            has_wide_sums=cost.has_wide_sums or output.dtype.itemsize == 4 or options.normalises,
        )
    # The colours of a premultiplied result are known only once the front has divided by alpha.
    if (options.channels or options.normalises) and not output.is_premultiplied:
        keywords |= {"channels": options.channels, "mean": options.mean, "std": options.std}
        cost = cost._replace(result_arrays=cost.result_arrays + 3)
    return plan._replace(keywords=keywords, cost=cost)
