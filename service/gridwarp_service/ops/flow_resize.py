"""`flow_resize`: the sizes are those of `resize`, and a disparity may stay one."""

from gridwarp.contract.options import FlowResizeOptions
from gridwarp_service.formats import Input
from gridwarp_service.ops import resize
from gridwarp_service.ops._checks import check_disparity
from gridwarp_service.ops._plan import Plan, flow_options


def plan(options: FlowResizeOptions, flow: Input) -> Plan:
    if options.disparity:
        check_disparity(options.disparity, flow)
    size = resize.new_size(options, flow)
    cost = resize.cost("bilinear", flow.size, size)._replace(sum_arrays=5, passes=12)
    keywords = flow_options(options, flow) | {"size": None if size == flow.size else size}
    return Plan("flow_resize", keywords, size, cost)
