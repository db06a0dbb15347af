"""What is the user's stays theirs, and nothing of a sample's gets into their call."""

import cv2
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from tests.service.playground.browser import PIXELS, RIGHTWARDS, SHIFTED

pytestmark = pytest.mark.lengthy


@pytest.fixture
def write(tmp_path):
    def write(name, values=PIXELS):
        if (path := tmp_path / name).suffix == ".flo":
            cv2.writeOpticalFlow(str(path), values)
        elif path.suffix == ".npy":
            np.save(path, values)
        elif values.dtype == np.uint16:
            cv2.imwrite(str(path), values[..., ::-1])
        else:
            Image.fromarray(values).save(path)
        return path

    return write


@pytest.fixture
def large(write):
    return write("large.jpg", cv2.resize(PIXELS, (900, 600)))


def test_a_damaged_image_is_called_damaged(playground, page, large, write):
    large.write_bytes(large.read_bytes()[:-5000])
    error = playground.choose("image", large)
    assert "damaged" in error
    assert page.inner_text("#note-image") == error
    assert playground.choose("flow", write("small.flo", RIGHTWARDS)) == error


def test_no_sample_leaves_anything_in_a_call_on_the_users_image(playground, page, write):
    for sample in page.locator("#sample optgroup:not([label^=flow]) option").all_text_contents():
        playground.pick("sample", sample)
        error = playground.choose("image", write("photo.png"))
        assert bool(error) == (page.input_value("#op") == "reproject"), (sample, error)
        marked = page.locator(".stand-in > label, .stand-in figcaption b").all_text_contents()
        assert playground.sent().keys() == {"image", *marked}, sample
        assert all(name in page.inner_text("#point") for name in marked)
        assert not {"backward_flow", "weight", "camera", "labels", "fit", "fill"} & {*marked}


@pytest.mark.parametrize("sample", ["Occlusion", "Forward warp"])
def test_with_the_users_image_and_flow_the_call_is_the_plain_one(playground, write, sample):
    playground.pick("sample", sample)
    playground.choose("image", write("frame.png"))
    flow = RIGHTWARDS if sample == "Occlusion" else -RIGHTWARDS
    assert playground.choose("flow", write("own.flo", flow)) == ""
    assert playground.sent() == {"image": "@frame.png", "flow": "@own.flo"}
    assert_array_equal(playground.drawn("result"), SHIFTED)


def test_options_that_the_user_set_stay_and_replace_a_stand_in(playground, page, write):
    playground.pick("sample", "Letterbox")
    playground.set(mode="nearest")
    playground.choose("image", write("photo.png"))
    assert playground.sent() == {"image": "@photo.png", "mode": "nearest", "scale": "0.5"}
    assert [page.input_value(f"#option-{name}") for name in ("fit", "fill")] == ["stretch", ""]
    assert playground.set(width="4") == ""
    assert playground.sent() == {"image": "@photo.png", "mode": "nearest", "width": "4"}
    assert page.input_value("#option-scale") == ""

    page.click("#part-image .remove")
    playground.settled()
    assert playground.sent()["fit"] == "pad", "with no file of the user's, the sample is back"


def test_changing_the_op_brings_no_sample_in(own, page):
    assert own.pick("op", "splat") == ""
    assert own.sent() == {"image": "@photo.png", "flow": "@flow.npy"}
    assert page.locator("#sample option:checked").text_content() == "Your own"
    assert own.pick("sample", "Swirl") == ""
    assert own.sent() == {"image": "@sample.png", "flow": "@swirl.flo"}


def test_a_stand_in_takes_its_options_with_it(playground, page, large, write):
    assert playground.choose("image", large) == ""
    assert page.input_value("#option-flow_resize") == "scale"
    playground.save("part-flow", ".")
    assert Image.open(playground.check_snippets()).size == (900, 600)
    assert "flow is 16×12" in playground.choose("flow", write("small.flo", RIGHTWARDS))
    assert page.input_value("#option-flow_resize") == ""


def test_a_smaller_stand_in_map_still_covers_a_large_image(playground, large):
    playground.pick("op", "remap")
    assert playground.choose("image", large) == ""
    positions = cv2.readOpticalFlow(str(playground.save("part-map")))
    assert positions[..., 0].size < 2**18 + 1500
    assert np.median(positions, axis=(0, 1)) == pytest.approx([450, 300], abs=5)


def test_dropped_files_are_sorted_by_content_and_then_by_name(playground, page, write):
    flowers, forward = write("flowers.jpg"), write("forward.flo", RIGHTWARDS)
    backward = write("backward.flo", -RIGHTWARDS)
    expected = {"image": "@flowers.jpg", "flow": "@forward.flo", "backward_flow": "@backward.flo"}
    for files in [(backward, forward, flowers), (flowers, forward, backward)]:
        playground.pick("sample", "Occlusion")
        assert playground.drop("body", *files) == ""
        assert playground.sent() == expected

    kitti = np.full((12, 16, 3), [2**15 + 64, 2**15, 1], np.uint16)
    for image, flow in [
        (write("flow_chart.png"), write("0001.npy", RIGHTWARDS.transpose(2, 0, 1))),
        (write("road map.png"), write("flowOcc_10.png", kitti)),
    ]:
        playground.pick("sample", "Swirl")
        assert playground.drop("body", flow, image) == ""
        assert_array_equal(playground.drawn("result"), SHIFTED)

    playground.pick("sample", "Labels and points")
    assert playground.drop("body", write("a_mask.png", PIXELS[..., 0]), flowers) == ""
    assert playground.sent()["labels"] == "@a_mask.png"


def test_a_drop_that_would_take_a_guess_is_refused(own, page, write):
    before = own.sent()
    own.drop("body", write("a.flo", RIGHTWARDS), write("b.flo", RIGHTWARDS), write("new.png"))
    assert "Either a.flo or b.flo could be flow" in page.inner_text("#unsorted")
    assert own.sent() == before
    own.drop("#part-flow", write("b.flo", RIGHTWARDS))
    assert not page.is_visible("#unsorted")


def test_a_link_leaves_the_users_files_in_place(own, page):
    for name in ("API docs", "Server info"):
        with page.context.expect_page():
            page.click(f"text={name}")
    assert_array_equal(own.drawn("result"), SHIFTED)
