"""Files in and files out: PNG, JPEG, npy, npz and .flo, recognised by content.

Reading and writing each take two steps, so that a request is refused before it costs anything::

    image = probe_image(data, layout=options.layout)    # headers only; check limits on .nbytes
    flow = probe_field(data, "flow", image_size=image.size)
    output = plan_output(image, options, size=image.size, batch=max(image.batch, flow.batch))

    if image.offset is None:                            # else the values lie at data[offset:]
        image.decode_into(buffer)                       # any writable buffer of .nbytes
    output.check_values(image.view(buffer))
    ...                                                 # a kernel fills output.view(result)
    reply = output.encode(output.view(result), mask)

`Input` and `Output` are both `Strided`: a dtype, a shape and strides that present flat bytes in the
kernels' order, N×C×[D×]H×W for images and N×[D×]H×W×V for fields. They hold no pixels, so the
caller decides where memory comes from. bf16 is `ml_dtypes.bfloat16`, which makes every dtype's
`name` the name of the same dtype in torch.

Every refusal is a `gridwarp.RequestError` that names the part or option and the cure.
"""

from gridwarp_service._formats.inputs import Input, probe_field, probe_image
from gridwarp_service._formats.layouts import Strided
from gridwarp_service._formats.outputs import Output, plan_output

__all__ = ["Input", "Output", "Strided", "plan_output", "probe_field", "probe_image"]
