"""The files that the examples name, and what they should give."""

import cv2
import pytest

from tests.service.forms import make_flow, make_image, picture, post


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "frame2.png").write_bytes(picture(make_image(240, 320)))
    cv2.writeOpticalFlow(str(tmp_path / "flow.flo"), make_flow(240, 320))
    return tmp_path


@pytest.fixture
def warped(server, folder):
    image, flow = ((folder / name).read_bytes() for name in ("frame2.png", "flow.flo"))
    return post(server, "warp", image=image, flow=flow, mode="bicubic").raise_for_status().content
