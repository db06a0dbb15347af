"""`flow_view`: a flow, drawn with the Middlebury colour wheel. It needs no worker."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gridwarp import InvalidInputError
from gridwarp.contract.calls import File
from gridwarp.contract.options import FlowViewOptions
from gridwarp.contract.pictures import Picture, png
from gridwarp_kernels import rules
from gridwarp_service.formats import Input, without_bfloat16
from gridwarp_service.ops.checks import check_axes_are_known
from gridwarp_service.ops.scans import refuse_physical

_BLOCK_PIXELS = 1 << 16
# Red, yellow, green, cyan, blue, magenta and red again, spaced as the eye tells them apart.
_HUES = np.array([(1, 0, 0), (1, 1, 0), (0, 1, 0), (0, 1, 1), (0, 0, 1), (1, 0, 1), (1, 0, 0)])
_HUE_STEPS = np.cumsum([0, 15, 6, 4, 11, 13, 6])


def scratch_bytes(flow: Input, file_bytes: int) -> int:
    """Estimate the heap that drawing takes: the flow's values, its colours and their PNG."""
    return flow.decoding_bytes(file_bytes) + flow.nbytes + 12 * math.prod(flow.size)


def draw(flow: Input, options: FlowViewOptions) -> File:
    """Draw a flow as a PNG: hue is direction, saturation is length, and unknown is black."""
    refuse_physical(flow)
    if flow.batch != 1 or len(flow.size) != 2 or max(flow.size) > png.MAX_SIDE:
        detail = f"`{flow.part}` has shape {flow.encoded.shape}. Send one 2-D flow that fits a PNG."
        raise InvalidInputError(detail, code="invalid_field")
    check_axes_are_known(flow)
    if (flow.channels == 1) != (options.disparity is not None):
        raise InvalidInputError(
            f"`{flow.part}` has one value for each pixel. Set `disparity` to left or right."
            if flow.channels == 1
            else f"`disparity` is for one-channel fields; `{flow.part}` holds vectors.",
            code="invalid_field",
        )

    values = without_bfloat16(flow.load()).reshape(-1, flow.channels)
    if (mark := flow.encoded.nodata) is not None:
        with np.errstate(over="ignore"):
            values = np.where((values == mark).all(axis=1, keepdims=True), np.nan, values)
    values = values[:, ::-1] if flow.encoded.vector_order == "yx" else values
    blocks = [slice(at, at + _BLOCK_PIXELS) for at in range(0, len(values), _BLOCK_PIXELS)]
    longest = options.max_flow or max(
        np.hypot(*_vectors(values[block], options)).max() for block in blocks
    )
    pixels = np.empty((len(values), 3), np.uint8)
    for block in blocks:
        colours = _colours(*_vectors(values[block], options), longest or 1)
        pixels[block] = colours * is_known(values[block])[:, np.newaxis]
    return File("png", [png.encode(pixels.reshape(*flow.size, 3), Picture())])


def is_known(vectors: NDArray[Any]) -> NDArray[Any]:
    """Tell which rows hold neither NaN nor the huge values that mark an unknown flow."""
    return np.asarray((np.abs(vectors, dtype=np.float64) <= rules.UNKNOWN_FLOW).all(axis=1))


def _vectors(values: NDArray[Any], options: FlowViewOptions) -> tuple[NDArray[Any], NDArray[Any]]:
    """Give u and v, which are 0 where the flow is unknown."""
    values = np.where(is_known(values)[:, np.newaxis], values.astype(np.float64), 0)
    if options.disparity is None:
        return values[:, 0], values[:, 1]
    return values[:, 0] * (-1 if options.disparity == "left" else 1), np.zeros(len(values))


def _colours(u: NDArray[Any], v: NDArray[Any], longest: float) -> NDArray[Any]:
    # The wheel stops one step short of red, as in the figures that papers print.
    step = np.arctan2(v, u) % (2 * np.pi) / (2 * np.pi) * (_HUE_STEPS[-1] - 1)
    hue = np.stack([np.interp(step, _HUE_STEPS, channel) for channel in _HUES.T], axis=1)
    length = np.hypot(u, v)[:, np.newaxis]
    paled = 1 - np.minimum(length, longest) / longest * (1 - hue)
    return np.asarray(np.rint(255 * np.where(length <= longest, paled, 0.75 * hue)), np.uint8)
