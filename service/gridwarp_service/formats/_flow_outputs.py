"""Decide what file a flow will become."""

from functools import partial

import numpy as np

from gridwarp.contract import flow_files
from gridwarp.contract.calls import Arrays
from gridwarp.contract.formats import AnyFormat
from gridwarp.contract.options import FlowResultOptions, Options
from gridwarp.contract.pictures import Picture
from gridwarp_service.formats import _layouts
from gridwarp_service.formats._inputs import Input
from gridwarp_service.formats._outputs import PRECISIONS, Output
from gridwarp_service.formats._record import ArrayWriter, Pieces
from gridwarp_service.formats._registry import FORMATS


def plan_flow_output(
    flow: Input,
    options: FlowResultOptions,
    *,
    shape: tuple[int, ...],
    dtype: str,
    wants_arrays: bool,
) -> Output:
    """For N×[D×]H×W×V vectors, which are `dtype` unless the options say otherwise.

    A tensor keeps `flow`'s layout.
    """
    format: AnyFormat = "safetensors" if wants_arrays or options.store else options.format or "npy"
    final = PRECISIONS.get(options.precision) or np.dtype(dtype)
    layout = flow.layout if "C" in flow.layout or shape[-1] == 1 else f"{flow.layout}C"
    writer = FORMATS[format].writer
    if format in flow_files.FORMATS:
        flow_files.check_fits(format, shape)
        writer = ArrayWriter(partial(_write, format), is_in_place=False)
        layout, final = "HWC", np.dtype(np.float32)
    assert writer
    layout = layout if shape[0] == 1 else f"N{layout.removeprefix('N')}"
    extents = dict(zip(flow.axes, shape, strict=True))
    strided = _layouts.rearrange(
        tuple(map(extents.__getitem__, layout)), layout, _layouts.image_axes(layout)
    )
    return Output(
        final, *strided, format, writer, layout, Options(), final, final, False, Picture()
    )


def _write(format: str, arrays: Arrays) -> Pieces:
    return flow_files.write(format, arrays["flow"])
