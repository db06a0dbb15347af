"""`flow_invert`: the result has the flow's size. It takes a splat, and then Newton's steps."""

from gridwarp.contract.options import FlowResultOptions
from gridwarp_service.formats import Input
from gridwarp_service.ops._checks import check_disparity
from gridwarp_service.ops._plan import Cost, Plan, filter_taps, flow_options


def plan(options: FlowResultOptions, flow: Input) -> Plan:
    check_disparity(options.disparity, flow)
    cost = Cost(40 * filter_taps("bilinear", flow.size), sum_arrays=16, passes=150)
    return Plan("flow_invert", flow_options(options, flow), flow.size, cost)
