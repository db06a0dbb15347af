"""Gives schemathesis real files and few options, so that its requests get past validation."""

import schemathesis
from hypothesis import strategies

from tests.service.forms import make_flow, make_image, npy, picture

FLOW = npy(make_flow())
IMAGES = [FLOW, picture(make_image()), npy(make_image()), npy(make_flow()[..., 0])]
SOUND = dict.fromkeys(("image", "flow", "map", "grid", "grad", "field"), FLOW)
SOUND |= {"matrix": "1,0.1,0,0,1,2", "width": 17}


@schemathesis.hook
def flatmap_body(context, body):
    return mostly_sound(context, body)


@strategies.composite
def mostly_sound(draw, context, body):
    (content,) = context.operation.definition.raw["requestBody"]["content"].values()
    sound = SOUND | {"image": draw(strategies.sampled_from(IMAGES))}
    form = {name: sound[name] for name in content["schema"]["properties"] if name in sound}
    kept = draw(strategies.lists(strategies.sampled_from(sorted(body)), max_size=3))
    return form | {name: body[name] for name in kept}
