"""A name that a call does not take gets the right advice or none, by every way in."""

import re

import numpy as np
import pytest
from typer.testing import CliRunner

from gridwarp import InvalidInputError, Steps
from gridwarp._cli.commands import app
from gridwarp.contract.ops import ALL_OPS, OPS

_ROUTES = {op.route: op for op in ALL_OPS}
_WARPS = "warp, remap, grid-sample, transform, splat, reproject and chain"


def advice(route, name):
    detail = _ROUTES[route].unknown_name(name).detail
    return re.fullmatch(rf"Unknown field '{name}'\. ?(.*?) {route} takes .*", detail)[1]


@pytest.mark.parametrize(
    ("route", "name", "expected"),
    [
        ("transform", "angle", "Did you mean `rotate`?"),
        ("transform/backward", "M", "Did you mean `matrix`?"),
        ("reproject", "angle", "Did you mean `yaw`, `pitch` and `roll`?"),
        ("reproject", "size", "Did you mean `width` and `height`?"),
        ("reproject", "cameraMatrix", "Did you mean `camera`?"),
        ("remap", "borderValue", "Did you mean `fill`?"),
        ("resize", "resample", "Did you mean `mode`?"),
        ("resize", "keep_aspect", "Did you mean `fit`?"),
        ("resize", "angle", "Its counterpart, `rotate`, is for transform."),
        ("resize", "padding", f"`padding` is for {_WARPS}. Did you mean `fit`?"),
        ("resize", "weight", "`weight` is for splat."),
        ("resize", "rotaet", "`rotate` is for transform."),
        ("warp", "flip", "`flip` is for transform."),
        ("chain", "rotate", "`rotate` goes in a step of transform."),
    ],
)
def test_advice(route, name, expected):
    assert advice(route, name) == expected


@pytest.mark.parametrize("op", OPS.values(), ids=OPS)
def test_a_name_with_no_counterpart_gets_no_advice(op):
    names = "center translate shear clip preserve_range reducing_gap sigma ratio space tile device"
    assert {name: text for name in names.split() if (text := advice(op.route, name))} == {}


@pytest.mark.parametrize("op", ["warp", "resize"])
def test_a_doubled_dropped_or_swapped_letter_leads_to_the_name(op):
    names = {*OPS[op].parts, *OPS[op].option_names}
    for name in (name for name in names if len(name) > 3):
        start, (a, b), end = name[:1], name[1:3], name[3:]
        for slip in {start + a + a + b + end, start + b + end, start + b + a + end} - names:
            assert advice(op, slip) == f"Did you mean `{name}`?", slip


@pytest.mark.parametrize(
    ("step", "words"),
    [
        ({"op": "transform", "angle": 3}, r"Did you mean `rotate`\?"),
        ({"op": "resize", "rotate": 3}, "`rotate` goes in a step of transform"),
        ({"op": "resize", "resample": 3}, "`mode`, goes once, outside the steps"),
        ({"op": "transform", "boxes": 3}, "in a step of resize, or once, outside the steps"),
        ({"op": "rotate"}, r"Did you mean `transform`\?"),
    ],
)
def test_steps(client, step, words):
    with pytest.raises(InvalidInputError, match=words):
        client.chain(np.zeros((4, 4)), Steps([step]))


def test_sdk(client):
    with pytest.raises(InvalidInputError, match="`rotate` is for transform"):
        client.resize(np.zeros((4, 4)), width=2, rotate=3)
    with pytest.raises(InvalidInputError, match=r"Did you mean `width` and `height`\?"):
        client.map("resize", [], dsize=(2, 2))
    with pytest.raises(InvalidInputError, match="`symmetric` to repeat the edge pixel"):
        client.transform(np.zeros((4, 4)), rotate=3, padding="cv2.BORDER_REFLECT")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("transform a.png --angle=3", "--angle. Did you mean --rotate?"),
        ("resize a.png --no-upscale --size 3", "--size. Did you mean --width and --height?"),
        ("resize a.png -o --odd.png --flip x", "--flip. --flip is for transform."),
        ("resize a.png --interpolation cubic", "--interpolation. Did you mean --mode?"),
        ("resize a.png --ouptut b.png", "--ouptut. Did you mean --output?"),
        ("warp a.png --flow_scale 2", "--flow_scale. Did you mean --flow-scale?"),
        ("warp a.png --flow b.flo", "--flow. Did you mean the argument FLOW?"),
        ("flow-view a.flo --max-flwo 2", "--max-flwo. Did you mean --max-flow?"),
        ("chain a.png --flow b.flo", "--flow. --flow goes in a step of warp."),
        ("transform a.png --shear 2", "--shear."),
    ],
)
def test_flags(line, expected):
    outcome = CliRunner().invoke(app, line.split())
    assert outcome.exit_code == 2
    assert outcome.output.splitlines()[-1] == f"Error: No such option: {expected}"
