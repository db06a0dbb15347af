"""The ops that take flows and give one: `flow_compose`, `flow_invert` and `flow_resize`."""

from typing import Any

from gridwarp.contract.options import FlowResizeOptions, FlowResultOptions
from gridwarp_service.formats import Input
from gridwarp_service.ops import displacements
from gridwarp_service.ops.checks import check_disparity, check_same_order, size_mismatch
from gridwarp_service.ops.cost import filter_taps, resize_cost
from gridwarp_service.ops.definition import OpDefinition, Parts, read_nothing, vector_options
from gridwarp_service.ops.plan import Cost, Plan, Source
from gridwarp_service.ops.resize import new_size


def _read_then(options: FlowResultOptions, parts: Parts, flow: Input) -> tuple[Source]:
    return (parts.field("then", options, None if flow.scan else flow.size),)


def _plan_compose(options: FlowResultOptions, flow: Input, then: Source) -> Plan:
    if flow.scan or then.input.scan:
        return displacements.plan_compose(options, flow, then.input)
    check_disparity(options.disparity, flow)
    check_disparity(options.disparity, then.input)
    check_same_order(flow, then.input)
    if then.input.size != flow.size:
        raise size_mismatch(then.input, flow, "Resize one of them with flow-resize")
    cost = Cost(filter_taps("bilinear", flow.size), sum_arrays=3, passes=12)
    return Plan("flow_compose", _keywords(options, flow, then.input), flow.size, cost)


def _plan_invert(options: FlowResultOptions, flow: Input) -> Plan:
    if flow.scan:
        return displacements.plan_invert(options, flow)
    check_disparity(options.disparity, flow)
    # The kernel splats a first guess, and refines it by Newton's method.
    cost = Cost(40 * filter_taps("bilinear", flow.size), sum_arrays=6, passes=30)
    return Plan("flow_invert", _keywords(options, flow), flow.size, cost)


def _plan_resize(options: FlowResizeOptions, flow: Input) -> Plan:
    if options.disparity:  # Without the option, a one-channel field is resized as it is.
        check_disparity(options.disparity, flow)
    size = new_size(options, flow)
    cost = resize_cost("bilinear", flow.size, size)._replace(sum_arrays=5, passes=12)
    if flow.scan:
        return displacements.plan_resize(options, flow, size, cost)
    keywords = _keywords(options, flow) | {"size": None if size == flow.size else size}
    return Plan("flow_resize", keywords, size, cost)


def _keywords(options: FlowResultOptions, *flows: Input) -> dict[str, Any]:
    own = {"flow_scale": options.flow_scale, "disparity": options.disparity}
    return vector_options(*flows) | own


COMPOSE = OpDefinition(_read_then, _plan_compose)
INVERT = OpDefinition(read_nothing, _plan_invert)
RESIZE = OpDefinition(read_nothing, _plan_resize)
