"""Chooses the format, dtype and strides of a flow op's result."""

import numpy as np

from gridwarp.contract import flow_files
from gridwarp.contract.formats import AnyFormat
from gridwarp.contract.options import FlowResultOptions, Options
from gridwarp.contract.pictures import Picture, Scan
from gridwarp_service.formats import _layouts
from gridwarp_service.formats._format import ArrayWriter
from gridwarp_service.formats._inputs import Input
from gridwarp_service.formats._outputs import PRECISIONS, Output
from gridwarp_service.formats._registry import FORMATS


def plan_flow_output(
    flow: Input,
    options: FlowResultOptions,
    *,
    shape: tuple[int, ...],
    dtype: str,
    wants_arrays: bool,
    scan: Scan | None = None,
) -> Output:
    """Choose the format, dtype and strides of a flow op's N×[D×]H×W×V result.

    The vectors are `dtype` unless the options say otherwise. A tensor keeps `flow`'s layout.
    `scan` is the result's header, if its vectors are millimetres.
    """
    format: AnyFormat = options.format or ("nifti" if scan else "npy")
    if options.store or wants_arrays:  # A stored field needs its grid.
        format = "nifti" if scan and options.store else "safetensors"
    flow_files.check_units(format, is_in_millimetres=bool(scan))
    final = PRECISIONS.get(options.precision) or np.dtype(dtype)
    layout = flow.layout if "C" in flow.layout or shape[-1] == 1 else f"{flow.layout}C"
    writer = FORMATS[format].writer
    if format in flow_files.FORMATS:
        flow_files.check_fits(format, shape)
        writer = ArrayWriter(
            lambda arrays: flow_files.write(format, arrays["flow"]), is_in_place=False
        )
        layout, final = "HWC", np.dtype(np.float32)
    elif scan and format == "nifti":
        writer = ArrayWriter(
            lambda arrays: [flow_files.write_nifti(arrays["flow"], scan)], is_in_place=False
        )
        final = np.promote_types(final, np.float32)
    assert writer
    layout = layout if shape[0] == 1 else f"N{layout.removeprefix('N')}"
    extents = dict(zip(flow.axes, shape, strict=True))
    strided = _layouts.rearrange(
        tuple(map(extents.__getitem__, layout)), layout, _layouts.image_axes(layout)
    )
    picture = Picture(scan=scan)
    return Output(final, *strided, format, writer, layout, Options(), final, final, None, picture)
