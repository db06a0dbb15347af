"""Save gives the newest result, and that is what is drawn."""

import io
import zipfile

import cv2
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from tests.service.playground.browser import DESKTOP, PHONE, PIXELS, Playground, open_page

pytestmark = pytest.mark.lengthy


def test_save_waits_for_what_was_just_typed(own, page):
    page.fill("#option-flow_scale", "0")
    assert_array_equal(Image.open(own.save("result")), PIXELS)

    downloads = []
    page.on("download", lambda download: downloads.append(download.suggested_filename))
    page.fill("#option-flow_scale", "none")
    page.click("#result .save")
    assert own.settled() != ""
    own.save("part-image")
    assert downloads == ["photo.png"], "a refused call has nothing to save"


@pytest.mark.parametrize("device", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_remove_and_save_do_not_overlap(browser, server, tmp_path, device):
    with open_page(browser, server, device) as page:
        playground = Playground(page, tmp_path)
        playground.open()
        playground.pick("sample", "Occlusion")
        panel = page.locator("#part-backward_flow")
        frame = panel.bounding_box()
        remove, save, pick = (
            panel.locator(name).bounding_box() for name in (".remove", ".save", ".pick")
        )
        assert remove["y"] + remove["height"] < min(save["y"], pick["y"])
        assert pick["x"] + pick["width"] < save["x"] or pick["y"] + pick["height"] <= save["y"]
        assert all(b["x"] + b["width"] <= frame["x"] + frame["width"] for b in (remove, save))
        assert playground.save("part-backward_flow").name == "backward.flo"
        panel.locator(".remove").click()
        playground.settled()
        assert "backward_flow" not in playground.sent()


def test_several_jpeg_crops_are_drawn_as_they_are_saved(own):
    own.pick("op", "resize")
    boxes = "[[0, 0, 8, 8], [8, 4, 16, 12]]"
    assert own.set(boxes=boxes, width="8", format="jpeg", quality="5") == ""
    with zipfile.ZipFile(own.check_snippets()) as archive:
        crops = [np.int16(Image.open(io.BytesIO(archive.read(n)))) for n in archive.namelist()]
    drawn = own.drawn("result")
    assert_allclose([drawn[:, :8], drawn[:, 12:]], crops, atol=1)
    assert np.abs(crops[0] - PIXELS[:8, :8]).mean() > 20

    assert own.set(boxes="[]") == ""
    assert own.page.inner_text("#result pre") == "There are no results."


def test_a_dark_16_bit_picture_is_drawn_dark(own, tmp_path):
    dark = 16 * PIXELS.astype(np.uint16)
    cv2.imwrite(str(image := tmp_path / "dark.png"), dark[..., ::-1])
    assert own.choose("image", image) == ""
    saved = cv2.imread(str(own.save("result")), cv2.IMREAD_UNCHANGED)[..., ::-1]
    assert_allclose(own.drawn("result"), saved / 257, atol=0.5)
    assert_allclose(own.drawn("part-image"), dark / 257, atol=0.5)


def test_an_animation_and_a_levelled_volume_are_drawn_as_they_are_saved(own, tmp_path):
    first, second = Image.fromarray(PIXELS), Image.fromarray(255 - PIXELS)
    first.save(image := tmp_path / "moving.png", save_all=True, append_images=[second])
    own.choose("image", image)
    assert own.set(format="webp", quality="5") == ""
    assert_array_equal(own.drawn("result")[:, :16], Image.open(own.save("result")).convert("RGB"))

    own.pick("op", "resize")
    np.save(volume := tmp_path / "volume.npy", PIXELS.transpose(2, 0, 1) / 255)
    own.choose("image", volume)
    assert own.set(layout="DHW", scale="1", range="0,2") == ""
    assert_array_equal(own.drawn("result")[:12, :16, 0], tifffile.imread(own.save("result"))[0])


def test_values_with_no_white_say_how_they_are_drawn(playground, page):
    playground.pick("sample", "Holes")
    assert page.text_content("#result figcaption span").endswith("fp32, drawn from 0 to 4")
