"""`warp`: the result has the image's size."""

from gridwarp.contract.options import WarpOptions
from gridwarp_service.formats import Input
from gridwarp_service.ops._checks import check_flow
from gridwarp_service.ops._plan import Plan, plan_sampling


def plan(options: WarpOptions, image: Input, flow: Input) -> Plan:
    check_flow(options, image, flow)
    return plan_sampling("warp", options, image, image.size)
