"""Plans the flow ops for NIfTI fields, whose vectors are millimetres on a grid of their own."""

import math
from typing import Any

from gridwarp import InvalidInputError
from gridwarp.contract.options import FlowResultOptions
from gridwarp.contract.pictures import Scan
from gridwarp_kernels import geometry
from gridwarp_service.formats import Input
from gridwarp_service.ops import scans
from gridwarp_service.ops.cost import filter_taps
from gridwarp_service.ops.definition import vector_options
from gridwarp_service.ops.plan import Cost, Plan

# What solving for one voxel takes, in a footprint's taps: in a field that a registration made, and
# in noise, where it starts again from every guess. The Python around those guesses takes more.
_SOLVING, _SOLVING_NOISE, _AROUND_GUESSES = 400, 9000, 10**8
# The kernels take so many voxels at a time, with these bytes for each.
_STRIP_VOXELS, _STRIP_BYTES = 2**16, 2000


def plan_compose(options: FlowResultOptions, flow: Input, then: Input) -> Plan:
    if not (flow.scan and then.scan):
        physical, other = (flow, then) if flow.scan else (then, flow)
        raise InvalidInputError(
            f"`{physical.part}` is a NIfTI field, in millimetres, and `{other.part}` is a flow in "
            "pixels. Send two NIfTI fields, or two flows.",
            code="invalid_field",
        )
    if flow.channels != then.channels:
        raise InvalidInputError(
            f"`{flow.part}` is a {flow.channels}-D field and `{then.part}` a {then.channels}-D "
            "one. Send two with the same number of axes.",
            code="invalid_field",
        )
    grid, per_millimetre = scans.to_voxels(then, flow)
    matrices = {"voxels_to_then": grid.tolist(), "millimetres_to_then": per_millimetre.tolist()}
    voxels = math.prod(then.size)
    cost = _cost(flow)._replace(extra_pixels=voxels, other_work=20 * then.channels * voxels)
    return Plan("compose_displacements", _keywords(options, flow, then) | matrices, flow.size, cost)


def plan_invert(options: FlowResultOptions, flow: Input) -> Plan:
    matrices = {"millimetres_to_voxels": scans.to_voxels(flow, flow)[1].tolist()}
    voxels = math.prod(flow.size)
    cost = _cost(flow)._replace(
        footprint_taps=(_SOLVING * voxels, _SOLVING_NOISE * voxels), other_work=_AROUND_GUESSES
    )
    return Plan("invert_displacements", _keywords(options, flow) | matrices, flow.size, cost)


def plan_resize(options: FlowResultOptions, flow: Input, size: tuple[int, ...], cost: Cost) -> Plan:
    keywords, matrix = (
        _keywords(options, flow) | {"size": size},
        geometry.matrix_of(flow.size, size),
    )
    matrices = None if size == flow.size else matrix[None]
    return Plan("resize_displacements", keywords, size, cost, matrices=matrices)


def header_of_result(flow: Input, plan: Plan) -> Scan | None:
    """Describe the result: on `flow`'s grid, or over it if resized. None for a flow in pixels.

    The intent is left to the writer, since the vectors are LPS whichever `flow`'s file had.
    """
    if not flow.scan:
        return None
    grid = flow.scan.grid
    if plan.matrices is not None:
        grid = grid.resized(scans.to_source(plan.matrices[0]))
    return Scan(grid, is_gzipped=flow.scan.is_gzipped)


def _keywords(options: FlowResultOptions, *fields: Input) -> dict[str, Any]:
    for field in fields:
        scans.check_field_options(field, disparity=options.disparity)
    nodata = vector_options(*fields)["field_nodata"]
    return {"flow_scale": options.flow_scale, "field_nodata": nodata}


def _cost(flow: Input) -> Cost:
    return Cost(
        2 * filter_taps("bilinear", flow.size),
        sum_arrays=3,
        passes=15,
        table_bytes=_STRIP_BYTES * min(math.prod(flow.size), _STRIP_VOXELS),
        has_wide_sums=True,
    )
