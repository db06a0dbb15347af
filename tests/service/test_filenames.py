"""A reply names its file, and an uploaded name can do no harm there."""

import gzip
from email.message import EmailMessage

import nibabel
import numpy as np
import pytest

from gridwarp.contract.ops import OPS
from gridwarp_service.rest.replies import content_disposition, result_stem
from tests.service.bodies import post_json
from tests.service.forms import make_flow, make_image, npy, picture

PHOTO, FLOW = ("photo.jpg", picture(make_image(), "jpeg")), ("1to2.npy", npy(make_flow()))
SCAN = nibabel.Nifti1Image(np.zeros((4, 5, 6), np.int16), np.eye(4)).to_bytes()


def name_in(reply):
    message = EmailMessage()
    message["content-disposition"] = reply.raise_for_status().headers["content-disposition"]
    assert message.is_attachment()
    return message.get_filename()


@pytest.mark.parametrize(
    ("route", "files", "options", "name"),
    [
        ("warp", {"flow": FLOW, "image": PHOTO}, {}, "photo-warp.jpg"),
        ("resize", {"image": PHOTO}, {"width": 4, "format": "webp"}, "photo-resize.webp"),
        ("resize", {"image": PHOTO}, {"width": 4, "mean": 1}, "photo-resize.npy"),
        ("resize", {"image": ("a.nii", SCAN)}, {"scale": 1}, "a-resize.nii"),
        ("resize", {"image": ("a.nii.gz", gzip.compress(SCAN))}, {"scale": 1}, "a-resize.nii.gz"),
        ("resize", [("image", PHOTO)] * 2, {"width": 4}, "resize.zip"),
        ("resize", {"image": PHOTO}, {"width": 4, "boxes": "0,0,4,4;1,1,5,5"}, "photo-resize.zip"),
        ("resize", {"image": (None, PHOTO[1])}, {"width": 4}, "resize.jpg"),
        (
            "resize/backward",
            {"image": FLOW, "grad": FLOW},
            {"scale": 1},
            "1to2-resize-backward.npz",
        ),
        ("flow-resize", {"flow": FLOW}, {"format": "flo"}, "1to2-flow-resize.flo"),
        ("flow-view", {"flow": FLOW}, {}, "1to2-flow-view.png"),
    ],
)
def test_a_result_is_named_after_its_input_op_and_format(server, route, files, options, name):
    assert name_in(server.http.post(f"/v1/{route}", files=files, data=options)) == name


def test_json_has_no_file_names(server):
    assert name_in(post_json(server, "resize", image=PHOTO[1], width=4)) == "resize.jpg"


@pytest.mark.parametrize(
    ("uploaded", "stem"),
    [
        ("my photo.v2.JPG", "my photo.v2-warp"),
        ("../../.bashrc.png", "bashrc-warp"),
        ("C:\\Users\\me\\--help.png", "help-warp"),
        ('a"; filename="b.exe.png', "a__ filename__b.exe-warp"),
        ("a\r\nSet-Cookie: b%0a.png", "a__Set-Cookie_ b_0a-warp"),
        ("<b>$(a)`b`\u202egnp.exe", "b___a__b__gnp-warp"),
        ("...", "warp"),
        ("語" * 999, "語" * 53 + "-warp"),
    ],
)
def test_only_harmless_letters_are_kept(uploaded, stem):
    assert result_stem(OPS["warp"], [uploaded]) == stem


def test_a_name_beyond_ascii_comes_encoded_and_plain(server):
    reply = server.http.post("/v1/flow-view", files={"flow": ("Straße.npy", FLOW[1])})
    assert reply.headers["content-disposition"] == content_disposition("Straße-flow-view.png")
    assert content_disposition("Straße 1.png") == (
        "attachment; filename=\"Stra_e 1.png\"; filename*=UTF-8''Stra%C3%9Fe%201.png"
    )
