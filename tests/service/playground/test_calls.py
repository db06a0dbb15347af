"""The playground's samples, controls, snippets and messages; and /docs."""

import io
import subprocess

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image
from playwright.sync_api import expect

import gridwarp
from gridwarp.contract.ops import CHAIN, FLOW_OPS, OPS
from tests.service.guarded import KEY
from tests.service.playground.browser import (
    PHONE,
    PIXELS,
    RIGHTWARDS,
    SHIFTED,
    Playground,
    open_page,
)

pytestmark = pytest.mark.lengthy


def test_every_sample_runs_and_its_snippets_give_what_is_shown(playground, page):
    ran = set()
    for sample in page.locator("#sample optgroup option").all_text_contents():
        assert playground.pick("sample", sample) == "", sample
        assert not page.is_visible("#warnings"), sample
        assert page.is_visible("#result canvas")
        playground.save_inputs()
        if (saved := playground.check_snippets()).suffix == ".png":
            assert_array_equal(Image.open(saved), playground.drawn("result"), sample)
        ran.add(page.input_value("#op"))
    assert ran == {op.route for op in (*OPS.values(), CHAIN, *FLOW_OPS.values())}
    terms = page.locator("#timings dt").all_text_contents()
    assert terms == ["decode", "queue", "compute", "encode", "round trip", "backend"]


def test_the_samples_make_their_points(playground, page):
    playground.pick("sample", "Occlusion")
    assert playground.drawn("result")[192, 370].tolist() == [0, 255, 0]
    page.click("#part-backward_flow .remove")
    assert playground.settled() == ""
    assert playground.drawn("result")[192, 370].max() < 50, "the ball's ghost"

    playground.pick("sample", "Antialiasing")
    smooth = playground.drawn("result")[:10].std()
    playground.set(antialias=False)
    assert playground.drawn("result")[:10].std() > 3 * smooth

    playground.pick("sample", "Holes")
    for nodata, is_smeared in [("0", False), ("", True)]:
        playground.set(nodata=nodata)
        metres = np.load(playground.save("result"))
        assert ((metres > 0) & (metres < 2)).any() == is_smeared


def test_the_controls_follow_the_schema_even_for_a_new_op(page, server, tmp_path):
    schema = server.http.get("/openapi.json").json()
    schema["paths"]["/v1/twirl"] = schema["paths"].pop("/v1/resize")
    body = schema["paths"]["/v1/twirl"]["post"]["requestBody"]["content"]["multipart/form-data"]
    body["schema"]["properties"]["turns"] = {"type": "number", "description": "How <i>often</i>."}
    page.route("**/openapi.json", lambda route: route.fulfill(json=schema))
    playground = Playground(page, tmp_path)
    playground.open()

    for op in (OPS["warp"], OPS["reproject"], FLOW_OPS["flow_compose"]):
        playground.pick("op", op.route)
        assert page.locator("#parts b").all_text_contents() == list(op.parts)
        names = set(page.locator("#options label").all_text_contents())
        assert names - {"field_id"} == set(op.options.model_fields)
    playground.pick("op", "twirl")
    playground.set(turns="2")
    assert page.text_content("#about-turns") == "How <i>often</i>."
    assert "client.twirl(" in page.text_content("#python")
    assert "turns=2" in page.text_content("#curl")


def test_a_result_is_saved_in_a_format_that_suits_it(own, tmp_path):
    assert_array_equal(own.drawn("part-image"), PIXELS)
    assert own.drawn("part-flow")[0, 0].argmax() == 0, "rightwards is red"
    assert_array_equal(Image.open(own.save("result")), SHIFTED)
    assert_array_equal(Image.open(own.save("mask")), np.tile([255] * 15 + [0], (12, 1)))

    for precision in ("fp16", "bf16"):
        assert own.set(precision=precision) == ""
        assert own.page.text_content("#result figcaption span") == (
            f"out.npy · 16×12×3 {precision}, drawn from 0 to 255"
        )
        assert_array_equal(own.drawn("result"), SHIFTED)
    assert_array_equal(np.load(own.check_snippets()), SHIFTED)
    assert own.set(std="255", range="0,1") == ""
    assert_array_equal(Image.open(own.check_snippets()), SHIFTED)
    own.set(std="", range="", mask=True, out_layout="NCHW")
    assert np.load(own.check_snippets())["image"].shape == (1, 3, 12, 16)

    Image.fromarray(PIXELS).save(photo := tmp_path / "out.jpg")
    own.set(precision="auto", mask=False, out_layout="", quality="20")
    assert own.choose("image", photo) == ""
    saved = own.check_snippets()
    assert saved.name == "out_new.jpg"
    assert np.abs(np.int16(Image.open(saved)) - own.drawn("result")).max() <= 1
    own.set(mask=True)
    assert Image.open(own.check_snippets()).mode == "RGBA"


def test_volumes_lone_boxes_and_stored_fields_have_working_snippets(own, server, tmp_path):
    with gridwarp.Client(server.url) as client:
        assert own.set(field_id=client.store_field(-RIGHTWARDS).id) == ""
    assert_array_equal(np.array(Image.open(own.check_snippets()))[:, 1:], PIXELS[:, :-1])

    own.pick("op", "resize")
    assert own.set(boxes="[[0, 0, 8, 8]]", width="4") == ""
    assert own.run_snippet("python") == {"out-0000.png": own.save("result").read_bytes()}

    np.save(volume := tmp_path / "volume.npy", PIXELS.transpose(2, 0, 1))
    own.set(boxes="", width="", scale="1", layout="DHW")
    assert own.choose("image", volume) == ""
    assert_array_equal(np.load(own.check_snippets())[1], own.drawn("result")[:12, 20:, 0])
    assert np.load(own.save("mask")).shape == (3, 12, 16)

    own.pick("op", "flow-invert")
    assert own.set(store=True) == ""
    printed = subprocess.check_output(own.page.text_content("#curl"), shell=True, cwd=tmp_path)
    assert own.page.text_content("#result figcaption span").split()[-1].encode() in printed
    assert own.run_snippet("python") == {}


def test_any_file_name_and_option_stays_text(own, tmp_path):
    names = ['it\'s "a", b;type=c \\ $(echo d) `e` <b>é.png', "-", " spaced .png"]
    for name in names:
        Image.fromarray(PIXELS).save(image := tmp_path / name, "png")
        assert own.drop("#part-image", image) == ""
        assert own.page.text_content("#part-image figcaption span").startswith(name)
        assert_array_equal(Image.open(own.check_snippets()), SHIFTED)
    for key in ['@it\'s;type="$a" \\', "1,2"]:
        np.savez(archive := tmp_path / "fields.npz", **{key: RIGHTWARDS, "flow": -RIGHTWARDS})
        own.choose("flow", archive)
        assert own.set(field_key=key, padding="constant, wrap", fill="[0 0 0]") == ""
        assert_array_equal(Image.open(own.check_snippets()), SHIFTED)


def test_copy_gives_the_lines_for_what_was_just_typed_and_says_so(playground, page):
    for language, value in [("curl", "0.5"), ("python", "0.25")]:
        page.fill("#option-flow_scale", value)
        page.click(f"#copy-{language}")
        page.wait_for_selector(f"#copy-{language}:text('Copied')")
        copied = page.evaluate("navigator.clipboard.readText()")
        assert f"flow_scale={value}" in copied
        assert copied == page.text_content(f"#{language}")


def test_an_error_stands_beside_its_cause_and_the_snippets_give_it_too(own, page, tmp_path):
    error = own.set(flow_scale="half", padding="<b>bold</b>")
    assert "<b>bold</b>" in page.inner_text("#note-padding")
    assert "number" in page.inner_text("#note-flow_scale")
    assert page.locator("[aria-invalid=true]").count() == 2
    assert page.locator("#result :is(canvas, .save):visible").count() == 0
    with pytest.raises(gridwarp.InvalidInputError) as refusal:
        own.run_snippet("python")
    assert refusal.value.detail.replace("`", "") == error
    with pytest.raises(subprocess.CalledProcessError) as failure:
        own.run_snippet("curl")
    assert b"<b>bold</b>" in failure.value.stdout

    assert own.set(flow_scale="", padding="", fill="1,2") == page.inner_text("#note-fill") != ""
    own.set(fill="")
    (junk := tmp_path / "junk.txt").write_text("not a flow")
    assert own.drop("#part-flow", junk) == page.inner_text("#note-flow") != ""
    assert own.pick("sample", "Swirl") == ""
    assert page.locator(".note:visible").count() == 0


def test_a_warning_is_shown_until_it_is_heeded(playground, page):
    assert playground.pick("sample", "Letterbox") == playground.set(fit="cover") == ""
    assert "only with fit=pad" in page.inner_text("#warnings")
    assert page.inner_text("#note-fit") == page.inner_text("#warnings")
    assert playground.set(fit="pad") == ""
    assert not page.is_visible("#warnings")
    assert playground.drawn("result")[0, 0].tolist() == [114] * 3


def test_zoom_reads_pixels_and_compare_shows_the_input(own, page):
    def point_at(x, y):
        box = page.locator("#result canvas").first.bounding_box()
        side = box["width"] / 16
        place = {"x": box["x"] + side * (x + 0.5), "y": box["y"] + side * (y + 0.5)}
        page.mouse.move(**place)
        shot = page.screenshot(clip=place | {"width": 1, "height": 1})
        return side, Image.open(io.BytesIO(shot)).getpixel((0, 0))[:3]

    def readout(pixels, x, y):
        return f"x {x}, y {y}: {', '.join(map(str, pixels[y, x]))}"

    side, _ = point_at(5, 6)
    page.dispatch_event("#zoom-in", "click")
    assert point_at(6, 5) == (pytest.approx(2 * side), tuple(SHIFTED[5, 6]))
    assert page.text_content("#result output") == readout(SHIFTED, 6, 5)
    assert page.text_content("#part-image output") == readout(PIXELS, 6, 5)
    assert page.text_content("#part-flow output") == "x 6, y 5: 1, 0"
    page.press("#result .stage", "ArrowRight")
    assert page.text_content("#result output") == readout(SHIFTED, 7, 5)

    page.click("#zoom-reset")
    page.check("#compare")
    assert point_at(3, 5)[1] == tuple(PIXELS[5, 3])
    assert point_at(12, 5)[1] == tuple(SHIFTED[5, 12])
    page.fill("#wipe", "100")
    assert point_at(12, 5)[1] == tuple(PIXELS[5, 12])


def test_plus_zooms_on_the_middle_wherever_the_pointer_left(own, page):
    page.hover("#result .stage", position={"x": 20, "y": 200})
    before = page.locator("#result canvas").first.bounding_box()
    page.click("#zoom-in")
    after = page.locator("#result canvas").first.bounding_box()
    for start, side in [("x", "width"), ("y", "height")]:
        assert after[side] == pytest.approx(2 * before[side])
        assert after[start] + after[side] / 2 == pytest.approx(before[start] + before[side] / 2)


def test_a_camera_can_be_typed_and_fill_can_be_a_colour(own, page):
    assert "camera is missing" in own.pick("op", "reproject")
    assert own.set(camera="equirect", fov="90") == ""
    assert own.sent() == {"image": "@photo.png", "camera": "equirect", "fov": "90"}
    own.check_snippets()
    assert own.set(camera="equirekt") == page.inner_text("#note-camera") != ""

    own.pick("op", "warp")
    assert own.set(fill="#ff0000") == ""
    assert Image.open(own.check_snippets()).getpixel((15, 0)) == (255, 0, 0)


def test_on_a_phone_the_result_is_in_sight_while_a_control_is_changed(browser, server, tmp_path):
    with open_page(browser, server, PHONE) as page:
        playground = Playground(page, tmp_path)
        assert playground.open() == ""
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["viewport"]["width"]
        for name, value in [("flow_scale", "0.5"), ("quality", "50")]:
            page.tap(f"#option-{name}")
            assert playground.set(**{name: value}) == ""
            expect(page.locator("#result .stage")).to_be_in_viewport(ratio=1)
            expect(control := page.locator(f"#option-{name}")).to_be_in_viewport()
            result = page.locator("#result").bounding_box()
            assert control.bounding_box()["y"] >= result["y"] + result["height"]


def test_docs_need_no_other_host(page):
    page.goto("/docs")
    page.wait_for_selector(".opblock, .errors-wrapper, .version-pragma")
    assert page.locator("[data-path='/v1/warp']").count() == 1


def test_docs_fit_a_phone(browser, server):
    with open_page(browser, server, PHONE) as page:
        page.goto("/docs")
        for route in ("/v1/warp", "/v1/chain", "/v1/transform/backward", "/v1/info"):
            page.tap(f"[data-path='{route}']")
        expect(page.locator("button.execute")).to_have_count(4)
        page.locator("button.execute").last.tap()
        page.wait_for_selector(".live-responses-table")
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["viewport"]["width"]


def test_a_key_is_asked_for_and_kept_out_of_the_snippets(browser, guarded, tmp_path, monkeypatch):
    for name in ("CURL_CA_BUNDLE", "SSL_CERT_FILE"):
        monkeypatch.setenv(name, str(guarded.ca_file))
    monkeypatch.setenv("GRIDWARP_API_KEY", KEY)
    with open_page(browser, guarded) as page:
        playground = Playground(page, tmp_path)
        assert playground.open() == "Enter the server's API key."
        for key, error in [("wrong", "The server refused this API key."), (KEY, "")]:
            page.fill("#key", key)
            page.press("#key", "Enter")
            assert playground.settled() == error
        assert KEY not in page.text_content("#snippets")
        playground.save_inputs()
        playground.check_snippets()


def test_the_docs_page_sends_the_key_that_it_is_given(browser, guarded):
    with open_page(browser, guarded) as page:
        page.goto("/docs")
        page.click("button.authorize")
        page.fill(".auth-container input", KEY)
        page.click(".auth-container button.authorize")
        page.click("button.btn-done")
        page.click("[data-path='/v1/info']")
        with page.expect_response("**/v1/info") as answer:
            page.click("button.execute")
        assert answer.value.status == 200
