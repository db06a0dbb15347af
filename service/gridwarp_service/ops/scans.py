"""What differs for a NIfTI image: it lies on a grid in millimetres, and is sampled as in ITK."""

from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from gridwarp import InvalidInputError
from gridwarp.contract.options import FieldOptions, Options, SamplingOptions, WarpOptions
from gridwarp.contract.pictures.scan import LPS_TO_RAS, Grid, Slices
from gridwarp_kernels import rules
from gridwarp_service.formats import Input, Output, derive_map
from gridwarp_service.ops.plan import Plan, Source

_Floats = NDArray[np.float64]
_Options = TypeVar("_Options", bound=FieldOptions)
_STRIP_VOXELS = 2**15


def holds_labels(image: Input) -> bool:
    return bool(image.scan and image.scan.holds_labels)


def nearest_by_default(options: _Options) -> _Options:
    """Set `mode=nearest`, unless the caller has given a mode."""
    is_given = "mode" in options.model_fields_set
    return options if is_given else options.model_copy(update={"mode": "nearest"})


def like_itk(plan: Plan, options: SamplingOptions) -> Plan:
    """Treat edges and round halves as ITK does, unless the caller has given `padding` or `ties`."""
    keywords, cost, given = dict(plan.keywords), plan.cost, options.model_fields_set
    if "ties" not in given:
        keywords["ties"] = "up"
    if options.padding is None:
        keywords["padding"] = rules.VOXEL_EDGES
        cost = cost._replace(taps=2 * cost.taps, result_arrays=cost.result_arrays + 3)
    return plan._replace(keywords=keywords, cost=cost)


def with_header(
    output: Output, image: Input, grid: Grid | None = None, slices: Slices | None = None
) -> Output:
    """Give the result what stays true of the image's header, on the image's grid or another."""
    assert image.scan
    scan = image.scan._replace(grid=grid or image.scan.grid, slices=slices or Slices())
    if not _keeps_meaning(output.options, image):
        scan = scan.without_meaning()
    return replace(output, picture=replace(output.picture, scan=scan))


def _keeps_meaning(options: Options, image: Input) -> bool:
    """Tell whether the result's values are still of the kind that the image's header describes."""
    every_channel = tuple(range(image.channels))
    has_other_channels = options.channels not in (None, every_channel)
    if options.normalises or options.range or options.adds_pixels or has_other_channels:
        return False
    return options.keeps_labels or not holds_labels(image)


def resized(output: Output, image: Input, matrices: _Floats) -> Output:
    """Give a resized scan its grid. The slices' timing is kept if their axis is unchanged."""
    assert image.scan
    if not len(matrices):
        return output
    if len(matrices) > 1 and output.format == "nifti":
        detail = "Each of `boxes` lies in a place of its own. Send one, or use `format=npz`."
        raise InvalidInputError(detail, code="unwritable_result")
    back, slices = to_source(matrices[0]), image.scan.slices
    axis = slices.axis
    keeps_slices = axis is None or np.allclose(back[axis], np.eye(4)[axis], atol=1e-3)
    grid = image.scan.grid.resized(back)
    return with_header(output, image, grid, slices if keeps_slices else None)


def to_source(matrix: _Floats) -> _Floats:
    """Invert a resize's 2-D or 3-D homogeneous matrix, as 4×4."""
    whole, kept = np.eye(4), [*range(len(matrix) - 1), 3]
    whole[np.ix_(kept, kept)] = matrix
    return np.linalg.inv(whole).astype(np.float64)


def refuse_physical(field: Input) -> None:
    """Refuse a field in millimetres, where vectors in pixels are needed."""
    if field.scan:
        raise InvalidInputError(
            f"`{field.part}` is a NIfTI field, in millimetres. Only the flow ops take one, and "
            "`warp` as the `flow` of a NIfTI image, with no gradient. Otherwise send vectors in "
            "pixels, as npy.",
            code="invalid_field",
        )


def check_field_options(field: Input, **options: str | None) -> None:
    """Refuse these options, and a reversed `vector_order`, which are for flows in pixels."""
    given = options | {"vector_order": field.encoded.vector_order != "xy"}
    if name := next(filter(given.get, given), None):
        raise InvalidInputError(
            f"`{field.part}` is a NIfTI field, which says where it lies and what its vectors "
            f"mean. Leave out `{name}`.",
            code="invalid_option",
        )


def as_map(flow: Source, image: Input, options: WarpOptions) -> Source:
    """Turn a flow in millimetres into a map on the flow's grid, of positions in the image."""
    field = flow.input
    check_field_options(field, disparity=options.disparity, flow_resize=options.flow_resize)
    (grid, per_millimetre), axes = to_voxels(image, field), field.channels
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


def to_voxels(image: Input, field: Input) -> tuple[_Floats, _Floats]:
    """Give the matrices that take the field's voxel indices, and its vectors, to image voxels."""
    axes = field.channels
    to_image = np.linalg.inv(_affine_of(image, axes))
    return (to_image @ _affine_of(field, axes))[:-1], to_image[:-1, :-1] @ LPS_TO_RAS[:axes, :axes]


def _affine_of(input: Input, axes: int) -> _Floats:
    assert input.scan
    affine = input.scan.grid.as_itk_reads(axes)
    if not (np.isfinite(affine).all() and abs(np.linalg.det(affine)) > 1e-30):
        detail = f"`{input.part}` is a slice that stands on edge, and a 2-D field has only x and y."
        raise InvalidInputError(f"{detail} Send volumes.", code="invalid_field")
    return affine
