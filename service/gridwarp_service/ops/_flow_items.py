"""Validation for the ops that take flows and give one."""

import math

from gridwarp.contract.calls import Call, bytes_in
from gridwarp.contract.flow_files import FORMATS
from gridwarp.contract.options import FlowResultOptions
from gridwarp_service.formats import plan_flow_output, probe_field, resolve_field_layout
from gridwarp_service.ops._items import Item, Source, common_batch, select
from gridwarp_service.ops._library import rules
from gridwarp_service.ops._limits import check_input, check_size
from gridwarp_service.ops._plan import Planner
from gridwarp_service.ops._results import FlowArrays
from gridwarp_service.ops._scans import refuse_physical
from gridwarp_service.settings import Settings


def plan_flow_item(
    call: Call, planner: Planner, stored: Source | None, index: int, limits: Settings
) -> Item:
    options = call.options
    assert isinstance(options, FlowResultOptions)
    sources = [_probe_first(call, options, stored, index)]
    flow = sources[0].input
    if "then" in call.parts:
        part, label = select(call, "then", index)
        sources.append(
            Source(bytes_in(part), probe_field(part, label, options, image_size=flow.size))
        )
    inputs = [source.input for source in sources]
    for input in inputs:
        check_input(input, limits)
        refuse_physical(input)
    batch = common_batch({input.part: input.batch for input in inputs})
    plan = planner(options, *inputs)
    components = len(flow.size) if options.disparity else flow.channels
    output = plan_flow_output(
        flow,
        options,
        shape=(batch, *plan.size, components),
        dtype=rules.sum_dtype(*(input.dtype.name for input in inputs)),
        wants_arrays=call.wants_arrays,
    )
    check_size("The result", batch * math.prod(plan.size), output.nbytes, limits)
    # A tensor keeps the order that it came in. The formats for flows have x first.
    is_reversed = output.format in FORMATS and flow.encoded.vector_order == "yx"
    return Item(tuple(sources), None, plan, FlowArrays(output, is_reversed))


def _probe_first(
    call: Call, options: FlowResultOptions, stored: Source | None, index: int
) -> Source:
    if stored:
        flow = probe_field(stored.input.encoded, "flow", options, image_size=None)
        source = stored._replace(input=flow)
    else:
        part, label = select(call, "flow", index)
        source = Source(bytes_in(part), flow := probe_field(part, label, options, image_size=None))
    if flow.encoded.layout is None:  # No image will come to settle a doubt about the axes.
        resolve_field_layout(flow.encoded.shape, None, None, flow.part)
    return source
