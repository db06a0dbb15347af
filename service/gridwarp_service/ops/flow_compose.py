"""`flow_compose`: two flows of one size give a third."""

from gridwarp.contract.options import FlowResultOptions
from gridwarp_service.formats import Input
from gridwarp_service.ops._checks import check_alike, check_disparity, size_mismatch
from gridwarp_service.ops._plan import Cost, Plan, filter_taps, flow_options


def plan(options: FlowResultOptions, flow: Input, then: Input) -> Plan:
    check_disparity(options.disparity, flow)
    check_disparity(options.disparity, then)
    check_alike(flow, then)
    if then.size != flow.size:
        raise size_mismatch(then, flow, "Resize one of them with flow-resize")
    cost = Cost(filter_taps("bilinear", flow.size), sum_arrays=3, passes=12)
    return Plan("flow_compose", flow_options(options, flow, then), flow.size, cost)
