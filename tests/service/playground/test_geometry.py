"""A chain with its overlay, pasting back, and corners that can be dragged."""

import io
import json
import re
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from tests.service.playground.browser import PHONE, PIXELS, SHIFTED, Playground, open_page

pytestmark = pytest.mark.lengthy


def marks(page, kind):
    """The numbers in the result's paths of one kind, by tile."""
    paths = page.locator(f"#result path.{kind}:not(.rim)").all()
    number = r"(?<!h)-?\d+\.?\d*"
    return [np.array(re.findall(number, path.get_attribute("d")), float) for path in paths]


def on_screen(page, panel, place):
    canvas = page.locator(f"#{panel} canvas").first
    box, width = canvas.bounding_box(), canvas.evaluate("canvas => canvas.width")
    return np.add(place, 0.5) * box["width"] / width + [box["x"], box["y"]]


def corners(page):
    return json.loads(page.input_value("#option-points"))


def test_labels_points_and_boxes_are_drawn_where_the_saved_ones_lie(playground, page):
    playground.pick("sample", "Labels and points")
    with zipfile.ZipFile(playground.save("result")) as archive:
        image, labels = (
            np.array(Image.open(archive.open(f"{n}.png"))) for n in ("image", "labels")
        )
        points, boxes = (np.load(archive.open(f"{n}.npy")) for n in ("points", "boxes"))
    assert_array_equal(playground.drawn("result"), image)
    assert_array_equal(playground.drawn("result .marks").any(axis=2), labels > 0)
    assert_allclose(marks(page, "dots")[0].reshape(-1, 2), points + 0.5)
    assert_allclose(marks(page, "frames")[0].reshape(-1, 5)[:, :4], boxes)

    def colour_at_an_eye():
        x, y = on_screen(page, "result", points[9])
        shot = page.screenshot(clip={"x": round(x), "y": round(y), "width": 1, "height": 1})
        return Image.open(io.BytesIO(shot)).getpixel((0, 0))[:3]

    assert colour_at_an_eye() == (255, 255, 255)
    page.click("#zoom-in")
    assert colour_at_an_eye() == (255, 255, 255)
    page.uncheck("#overlay")
    assert max(colour_at_an_eye()) < 50


def test_the_users_own_chain_has_panels_and_snippets_for_its_steps(own, page, tmp_path):
    assert own.pick("op", "chain") == ""
    assert_array_equal(own.drawn("result"), SHIFTED)
    Image.fromarray(PIXELS[..., 0] % 3).save(labels := tmp_path / "classes.png")
    own.choose("labels", labels)
    steps = [{"op": "warp"}, {"op": "transform", "rotate": [0, 180], "expand": False}]
    assert own.set(steps=json.dumps(steps), points="[[3, 2]]") == ""
    assert not page.is_visible("#part-camera")
    assert_allclose(marks(page, "dots"), [[2.5, 2.5], [13.5, 9.5]], atol=0.01)
    own.check_snippets()

    assert "camera" in own.set(steps='[{"op": "warp"}, {"op": "reproject", "yaw": 90}]')
    assert own.set(camera="equirect") == ""
    own.check_snippets()
    assert own.set(precision="fp32") == ""
    assert np.load(own.save("result")).keys() == {"image", "labels", "points"}

    page.click("#part-image .remove")
    assert own.set(precision="auto") == ""
    assert page.is_visible("#result canvas >> nth=0")
    own.check_snippets()


def test_pasting_back_changes_only_the_face(playground, page):
    playground.pick("sample", "Pasting back")
    photo, pasted = playground.drawn("part-onto"), playground.drawn("result")
    rows, columns = np.nonzero(np.abs(np.int16(pasted) - photo).max(axis=2) > 100)
    assert len(rows) > 800
    assert np.hypot(columns - 96, rows - 110).max() < 65
    assert_array_equal(pasted[:, 200:], photo[:, 200:])
    assert_array_equal(playground.drawn("before"), photo)


def test_a_corner_follows_the_pointer_and_the_keys(playground, page):
    playground.pick("sample", "Page")
    assert playground.drawn("result")[4:20, 4:-4].min() > 240, "the page's margin, and no desk"
    first, *others = corners(page)
    page.mouse.move(*on_screen(page, "part-image", first))
    page.mouse.down()
    for place in [(150, 40), (100, 20)]:  # The drag goes on after a result has come.
        page.mouse.move(*on_screen(page, "part-image", place), steps=3)
        assert playground.settled() == ""
    page.mouse.up()
    assert_allclose(corners(page), [(100, 20), *others], atol=1)
    assert playground.drawn("result")[4:20, 4:20].max() < 120, "the desk"

    x, y = corners(page)[0]
    page.press(".corner >> nth=0", "Shift+ArrowRight")
    playground.settled()
    assert json.loads(playground.sent()["points"])[0] == pytest.approx([x + 10, y])
    playground.save_inputs()
    playground.check_snippets()


def test_the_users_own_photo_gets_corners_of_its_own(playground, page, tmp_path):
    playground.pick("sample", "Page")
    page.press(".corner >> nth=0", "ArrowRight")
    Image.fromarray(PIXELS).save(photo := tmp_path / "photo.png")
    assert playground.choose("image", photo) == ""
    assert np.max(corners(page)) < 16
    stage = page.locator("#part-image .stage").bounding_box()
    for index, (x, y) in enumerate([(0, 0), (1, 0), (1, 1), (0, 1)]):
        page.hover(f".corner >> nth={index}")
        page.mouse.down()
        page.mouse.move(stage["x"] + x * (stage["width"] + 10) - 5, stage["y"] + y * 400 - 5)
        page.mouse.up()
        playground.settled()
    assert_array_equal(playground.drawn("result"), PIXELS)
    assert playground.set(width="8") == ""
    assert playground.drawn("result").shape == (6, 8, 3)
    page.press(".corner >> nth=0", "ArrowRight")
    assert playground.set(width="", rotate="180") == "", "the corners are for `to_points` alone"


def test_a_finger_drags_a_corner_and_not_the_page(browser, server, tmp_path):
    with open_page(browser, server, PHONE) as page:
        playground = Playground(page, tmp_path)
        playground.open()
        playground.pick("sample", "Page")
        page.locator("#part-image .stage").evaluate("stage => stage.scrollIntoView()")
        screen = page.context.new_cdp_session(page)
        touches = [("Start", corners(page)[2]), ("Move", (380, 300)), ("Move", (400, 250))]
        for kind, place in touches:
            x, y = on_screen(page, "part-image", place)
            event = {"type": f"touch{kind}", "touchPoints": [{"x": x, "y": y}]}
            screen.send("Input.dispatchTouchEvent", event)
        screen.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
        assert playground.settled() == ""
        assert_allclose(corners(page)[2], (400, 250), atol=2)
