"""What is different for a NIfTI image: it lies in a body, and is sampled as ITK samples."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gridwarp import InvalidInputError
from gridwarp.contract.calls import Call
from gridwarp.contract.options import Options, SamplingOptions, WarpOptions
from gridwarp.contract.pictures import Scan
from gridwarp.contract.pictures.record import LPS_TO_RAS
from gridwarp_service.formats import Input, Output, derive_map
from gridwarp_service.ops._items import Source
from gridwarp_service.ops._library import rules
from gridwarp_service.ops._plan import Plan

_Floats = NDArray[np.float64]
_STRIP_VOXELS = 2**15


def like_itk(plan: Plan, options: Options) -> Plan:
    """With ITK's edges and ties, where the caller has named no others."""
    if not isinstance(options, SamplingOptions):
        return plan
    keywords, cost, given = dict(plan.keywords), plan.cost, options.model_fields_set
    if "ties" not in given:
        keywords["ties"] = "up"
    if "padding" not in given:
        keywords["padding"] = rules.VOXEL_EDGES
        cost = cost._replace(taps=2 * cost.taps, result_arrays=cost.result_arrays + 3)
    return plan._replace(keywords=keywords, cost=cost)


def placed(output: Output, plan: Plan, image: Input, field: Input | None) -> Output:
    """With the affine of the result's grid: a resized one, a field's, or else the image's."""
    assert image.scan
    matrix, space = image.scan.matrix, image.scan.space
    if field and field.scan:
        matrix, space = field.scan.matrix, field.scan.space
    elif plan.kernel == "resize" and plan.matrices is not None:
        if len(plan.matrices) > 1 and output.format == "nifti":
            detail = "Each of `boxes` lies in a place of its own. Send one, or use `format=npz`."
            raise InvalidInputError(detail, code="unwritable_result")
        matrix = matrix @ np.linalg.inv(_in_space(plan.matrices[0]))
    scan = image.scan._replace(affine=tuple(matrix.ravel().tolist()), space=space)
    return replace(output, picture=replace(output.picture, scan=scan))


def refuse_physical(field: Input) -> None:
    if field.scan:
        raise InvalidInputError(
            f"`{field.part}` is a NIfTI field, in millimetres. Only `warp` takes one, as the "
            "`flow` of a NIfTI image, with no gradient. Otherwise send vectors in pixels, as npy.",
            code="invalid_field",
        )


def in_voxels(call: Call, options: Options, sources: tuple[Source, ...]) -> tuple[Source, ...]:
    """The sources, with a map in place of a flow in millimetres."""
    image, *others = sources
    is_plain = len(others) == 1 and not call.op.is_backward
    if isinstance(options, WarpOptions) and is_plain and image.input.scan and others[0].input.scan:
        return image, _as_map(others[0], image.input, options)
    for other in others:
        if not other.input.part.startswith("weight"):
            refuse_physical(other.input)
    return sources


def _as_map(flow: Source, image: Input, options: WarpOptions) -> Source:
    """On the flow's own grid, the positions among the image's voxels."""
    field = flow.input
    assert image.scan
    assert field.scan
    if options.disparity or options.flow_resize or field.encoded.vector_order != "xy":
        raise InvalidInputError(
            f"`{field.part}` is a NIfTI field, which says where it lies and what its vectors "
            "mean. Leave out `disparity`, `flow_resize` and `vector_order`.",
            code="invalid_option",
        )
    grid, per_millimetre = _to_voxels(image.scan, field.scan, axes := field.channels)
    matrix = np.hstack([grid, per_millimetre * options.flow_scale])

    def fill(map: NDArray[Any]) -> None:
        vectors = (field.view(flow.data) if flow.field_id else field.load()).reshape(-1, axes)
        for start in range(0, len(vectors), _STRIP_VOXELS):
            strip = vectors[start : start + _STRIP_VOXELS]
            voxels = np.unravel_index(np.arange(start, start + len(strip)), field.size)[::-1]
            with np.errstate(all="ignore"):  # Not `@`, for which BLAS would start threads.
                places = np.einsum("ij,jp->pi", matrix, [*voxels, np.ones(len(strip)), *strip.T])
                if field.encoded.nodata is not None:
                    places[(strip == field.encoded.nodata).all(axis=1)] = np.nan
            map.reshape(-1, axes)[start : start + len(strip)] = places

    return Source(flow.data, derive_map(f"{field.part}[for {image.part}]", field, fill))


def _to_voxels(image: Scan, field: Scan, axes: int) -> tuple[_Floats, _Floats]:
    """What takes the field's voxels to the image's, and what takes its vectors there."""
    kept = np.ix_(*[[*range(axes), 3]] * 2)
    if not abs(np.linalg.det(image.matrix[kept])) > 1e-30:
        detail = "`image` is a slice that stands on edge, and a 2-D field has only x and y."
        raise InvalidInputError(f"{detail} Send both as volumes.", code="invalid_field")
    to_image = np.linalg.inv(image.matrix[kept])
    return (to_image @ field.matrix[kept])[:-1], (to_image @ LPS_TO_RAS[kept])[:-1, :-1]


def _in_space(matrix: _Floats) -> _Floats:
    """A 2-D matrix, or a 3-D one, as 4×4."""
    whole, kept = np.eye(4), [*range(len(matrix) - 1), 3]
    whole[np.ix_(kept, kept)] = matrix
    return whole
