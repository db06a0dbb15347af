"""`warp`: the result has the image's size."""

from gridwarp.contract.options import WarpOptions
from gridwarp_service.formats import Input
from gridwarp_service.ops._checks import check_alike, check_flow
from gridwarp_service.ops._plan import Plan, plan_sampling, vector_options

_OF_FLOWS = "flow_scale", "flow_resize", "disparity"


def plan(options: WarpOptions, image: Input, flow: Input, backward: Input | None = None) -> Plan:
    if flow.scan:  # It has become a map.
        return plan_sampling("remap", options, image, flow.size, _OF_FLOWS)
    check_flow(options, image, flow)
    sampling = plan_sampling("warp", options, image, image.size)
    sampling.keywords.update(vector_options(flow, backward or flow))
    if backward is None:
        return sampling
    check_flow(options, image, backward)
    check_alike(flow, backward)
    cost = sampling.cost
    return sampling._replace(cost=cost._replace(passes=15, pixel_bytes=80 * len(image.size)))
