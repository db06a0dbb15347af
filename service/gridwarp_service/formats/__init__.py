"""Files in and files out: pictures, tensors and flows, recognised by content.

Each module without an underscore reads one format, or a few small related ones. `_format.py` says
what a format declares, and `_registry.py` lists them all.

Reading and writing each take two steps, so that a request is refused before it costs anything::

    image = probe_image(data, "image", options)         # headers only; check limits on .nbytes
    flow = probe_field(data, "flow", options, image_size=image.size)
    output = plan_output(image, options, size=image.size, batch=max(image.batch, flow.batch))

    if image.offset is None:                            # else the values lie at data[offset:]
        image.decode_into(buffer)                       # any writable buffer of .nbytes
    output.check_values(image.view(buffer))
    ...                                                 # a kernel fills output.view(result)
    file = output.encode(output.finish(output.view(result), mask))

`Input` and `Output` are both `Strided`: a dtype, a shape and strides that present flat bytes in the
kernels' order, N×C×[D×]H×W for images and N×[D×]H×W×V for fields. They hold no pixels, so the
caller decides where memory comes from. bf16 is `ml_dtypes.bfloat16`, which makes every dtype's
`name` the name of the same dtype in torch.

A picture with alpha is decoded to premultiplied floats, and one for `linear_light` to light.
`finish` undoes that. So a kernel takes its dtypes from `Input` and `Output`, and its fill from
`Input.fill`.

Every refusal is a `gridwarp.RequestError` that names the part or option and the cure.
"""

from gridwarp_service.formats._flow_outputs import plan_flow_output
from gridwarp_service.formats._format import Encoded, without_bfloat16
from gridwarp_service.formats._inputs import (
    Input,
    check_orientation,
    derive_map,
    describe_frame,
    describe_map,
    describe_rows,
    probe_canvas,
    probe_field,
    probe_image,
    probe_labels,
    probe_weight,
)
from gridwarp_service.formats._layouts import Strided, resolve_field_layout
from gridwarp_service.formats._maps import check_is_in_pixels, may_be_st
from gridwarp_service.formats._outputs import Output, plan_output
from gridwarp_service.formats._registry import ARRAY_FORMAT, header_of
from gridwarp_service.formats._tags import turn_of

__all__ = [
    "ARRAY_FORMAT",
    "Encoded",
    "Input",
    "Output",
    "Strided",
    "check_is_in_pixels",
    "check_orientation",
    "derive_map",
    "describe_frame",
    "describe_map",
    "describe_rows",
    "header_of",
    "may_be_st",
    "plan_flow_output",
    "plan_output",
    "probe_canvas",
    "probe_field",
    "probe_image",
    "probe_labels",
    "probe_weight",
    "resolve_field_layout",
    "turn_of",
    "without_bfloat16",
]
