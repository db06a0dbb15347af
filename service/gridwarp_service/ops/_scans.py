"""What is different for a NIfTI image: it lies in a body, and is sampled as ITK samples."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gridwarp import InvalidInputError
from gridwarp.contract.calls import Call
from gridwarp.contract.options import (
    Options,
    ResizeOptions,
    SamplingOptions,
    SplatOptions,
    WarpOptions,
)
from gridwarp.contract.pictures.scan import LPS_TO_RAS, Grid, Slices
from gridwarp_service.formats import Input, Output, derive_map, probe_weight
from gridwarp_service.ops._items import Source
from gridwarp_service.ops._library import rules
from gridwarp_service.ops._plan import Plan

_Floats = NDArray[np.float64]
_STRIP_VOXELS = 2**15


def with_defaults(options: Options, image: Input) -> Options:
    """Choose options that never blend a label map, where the caller has named no others."""
    if not (image.scan and image.scan.holds_labels):
        return options
    given = options.model_fields_set
    if "mode" not in given:
        if isinstance(options, ResizeOptions) and options.align_corners:
            raise InvalidInputError(
                f"`{image.part}` is a label map, which is sampled with `nearest`, and that has no "
                "`align_corners`. Leave it out, or set `mode=bilinear` to blend the labels.",
                code="invalid_option",
            )
        options = options.model_copy(update={"mode": "nearest"})
    if isinstance(options, SplatOptions) and options.mode == "nearest" and "reduce" not in given:
        return options.model_copy(update={"reduce": "max"})
    return options


def like_itk(plan: Plan, options: Options) -> Plan:
    """With ITK's edges and ties, where the caller has named no others."""
    if not isinstance(options, SamplingOptions):
        return plan
    keywords, cost, given = dict(plan.keywords), plan.cost, options.model_fields_set
    if "ties" not in given:
        keywords["ties"] = "up"
    if options.padding is None:
        keywords["padding"] = rules.VOXEL_EDGES
        cost = cost._replace(taps=2 * cost.taps, result_arrays=cost.result_arrays + 3)
    return plan._replace(keywords=keywords, cost=cost)


def placed(output: Output, plan: Plan, image: Input, field: Input | None) -> Output:
    """Give the result its grid, and what else of the image's header is still true."""
    assert image.scan
    grid, slices = image.scan.grid, Slices()
    if field and field.scan:
        grid = field.scan.grid
    elif plan.kernel == "resize" and plan.matrices is not None:
        if len(plan.matrices) > 1 and output.format == "nifti":
            detail = "Each of `boxes` lies in a place of its own. Send one, or use `format=npz`."
            raise InvalidInputError(detail, code="unwritable_result")
        to_source, axis = np.linalg.inv(_in_space(plan.matrices[0])), image.scan.slices.axis
        grid = grid.resized(to_source.astype(np.float64))
        if axis is None or np.allclose(to_source[axis], np.eye(4)[axis], atol=1e-3):
            slices = image.scan.slices
    scan = image.scan._replace(grid=grid, slices=slices)
    if not _keeps_meaning(output.options, image):
        scan = scan.without_meaning()
    return replace(output, picture=replace(output.picture, scan=scan))


def refuse_physical(field: Input) -> None:
    if field.scan:
        raise InvalidInputError(
            f"`{field.part}` is a NIfTI field, in millimetres. Only `warp` takes one, as the "
            "`flow` of a NIfTI image, with no gradient. Otherwise send vectors in pixels, as npy.",
            code="invalid_field",
        )


def kernel_sources(call: Call, options: Options, sources: tuple[Source, ...]) -> tuple[Source, ...]:
    """The sources that a kernel takes: a map for a flow in millimetres, and labels' own weight."""
    image, *others = sources
    is_plain = len(others) == 1 and not call.op.is_backward
    if isinstance(options, WarpOptions) and is_plain and image.input.scan and others[0].input.scan:
        return image, _as_map(others[0], image.input, options)
    for other in others:
        if not other.input.part.startswith("weight"):
            refuse_physical(other.input)
    needs_weight = getattr(options, "reduce", None) == "max" and "weight" not in call.parts
    if needs_weight and image.input.scan and image.input.scan.holds_labels:
        # Of labels that land together the greatest wins, so that none is lost to the background.
        weight = probe_weight(image.data, f"weight[for {image.input.part}]", image.input.size)
        return *sources, Source(image.data, weight)
    return sources


def _keeps_meaning(options: Options, image: Input) -> bool:
    """Whether the result's values are still the kind that the image's header describes."""
    assert image.scan
    every_channel = tuple(range(image.channels))
    has_other_channels = options.channels not in (None, every_channel)
    if options.normalises or options.range or options.adds_pixels or has_other_channels:
        return False
    picks_voxels = options.copies_pixels or getattr(options, "reduce", None) == "max"
    return picks_voxels or not image.scan.holds_labels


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
    grid, per_millimetre = _to_voxels(image.scan.grid, field.scan.grid, axes := field.channels)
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


def _to_voxels(image: Grid, field: Grid, axes: int) -> tuple[_Floats, _Floats]:
    """What takes the field's voxels to the image's, and what takes its vectors there."""
    of_image, of_field = image.as_itk_reads(axes), field.as_itk_reads(axes)
    for name, affine in {"image": of_image, "flow": of_field}.items():
        if not (np.isfinite(affine).all() and abs(np.linalg.det(affine)) > 1e-30):
            detail = f"`{name}` is a slice that stands on edge, and a 2-D field has only x and y."
            raise InvalidInputError(f"{detail} Send both as volumes.", code="invalid_field")
    to_image = np.linalg.inv(of_image)
    return (to_image @ of_field)[:-1], to_image[:-1, :-1] @ LPS_TO_RAS[:axes, :axes]


def _in_space(matrix: _Floats) -> _Floats:
    """A 2-D matrix, or a 3-D one, as 4×4."""
    whole, kept = np.eye(4), [*range(len(matrix) - 1), 3]
    whole[np.ix_(kept, kept)] = matrix
    return whole
