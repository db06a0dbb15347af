import numpy as np
import pytest

from gridwarp import InvalidInputError
from gridwarp.contract.options import TransformOptions, WarpOptions


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ({" Mode ": " BiCubic\r\n", "layout": "nchw"}, {"mode": "bicubic", "layout": "NCHW"}),
        ({"mode": "", "fill": "  ", "format": None}, {}),
        *(({"mask": word}, {"mask": True}) for word in ("True", "1", " yes ", "ON")),
        *(({"premultiply": word}, {"premultiply": False}) for word in ("FALSE", "0", "No")),
        *(({"mode": word}, {"mode": "bilinear"}) for word in ("linear", "trilinear")),
        ({"mode": "cubic", "format": "JPG"}, {"mode": "bicubic", "format": "jpeg"}),
        ({"padding_mode": "replicate"}, {"padding": ("border",)}),
        ({"padding": "Circular , edge"}, {"padding": ("wrap", "border")}),
        ({"padding": '["reflect_101", "zeros"]'}, {"padding": ("reflection", "zeros")}),
        *(({"precision": word}, {"precision": "fp16"}) for word in ("float16", "half")),
        ({"precision": "bfloat16", "flow-scale": " -1 "}, {"precision": "bf16", "flow_scale": -1}),
        ({"fill": "(255, 0, 7)"}, {"fill": (255, 0, 7)}),
    ],
    ids=str,
)
def test_options_as_typed(typed, meant):
    assert WarpOptions.parse(typed).model_dump(exclude_unset=True) == meant


@pytest.mark.parametrize(
    "matrix",
    [
        "1,2,3,4,5,-6",
        "[[1, 2, 3], [4, 5, -6e0]]",
        "[\n  [\n    1,\n    2,\n    3\n  ],\n  [\n    4,\n    5,\n    -6\n  ]\n]",
        "[1 2 3; 4 5 -6]",
        str(np.array([[1.0, 2, 3], [4, 5, -6]])),
        np.array([[1, 2, 3], [4, 5, -6]]),
    ],
)
def test_matrix_as_typed(matrix):
    assert TransformOptions.parse({"matrix": matrix}).matrix == (1, 2, 3, 4, 5, -6)


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        ({"padding": "Reflect"}, "NumPy.*OpenCV.*`reflection`.*`symmetric`"),
        ({"paddding": "zeros"}, "Did you mean `padding`"),
        ({"mode": "bicubc"}, "Did you mean `bicubic`"),
        ({"padding": "replicat"}, "Did you mean `border`"),
        ({"padding": "zeros", "padding_mode": "wrap"}, "given twice"),
        ({"matrix": "[[1, 0], [0, 1], [5, 5]]"}, "3 rows of 2"),
        ({"matrix": [[1, 0, 0, 0], [1, 0]]}, "2 rows of 2 or 4"),
    ],
    ids=str,
)
def test_refusal_says_what_to_type(typed, words):
    with pytest.raises(InvalidInputError, match=words):
        TransformOptions.parse({"matrix": "1,0,0,0,1,0"} | typed)
