"""Gives schemathesis real files and few options, so that its requests get past validation."""

import base64

import schemathesis
from hypothesis import strategies

from tests.service.forms import make_flow, make_image, npy, picture

FLOW = npy(make_flow())
IMAGES = [FLOW, picture(make_image()), npy(make_image()), npy(make_flow()[..., 0])]
SOUND = dict.fromkeys(("image", "flow", "map", "grid", "grad", "field"), FLOW)
SOUND |= {"matrix": "1,0.1,0,0,1,2", "width": 17}


@schemathesis.hook
def flatmap_case(context, case):
    return mostly_sound(case) if isinstance(case.body, dict) else strategies.just(case)


@strategies.composite
def mostly_sound(draw, case):
    content = case.operation.definition.raw["requestBody"]["content"][case.media_type]
    sound = SOUND | {"image": draw(strategies.sampled_from(IMAGES))}
    form = {name: sound[name] for name in content["schema"]["properties"] if name in sound}
    if case.media_type == "application/json":
        files = {name: value for name, value in form.items() if isinstance(value, bytes)}
        form |= {name: base64.b64encode(file).decode() for name, file in files.items()}
    names = strategies.lists(strategies.sampled_from(sorted(case.body)), max_size=3)
    case.body = form | {name: case.body[name] for name in (draw(names) if case.body else ())}
    return case
