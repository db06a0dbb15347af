"""The playground and /docs, in headless Chromium."""

import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image
from playwright.sync_api import sync_playwright

from tests.service.guarded import KEY
from tests.service.process import PATIENCE_SECONDS

pytestmark = pytest.mark.lengthy

OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
PIXELS = np.random.default_rng(0).integers(256, size=(12, 16, 3), dtype=np.uint8)


@pytest.fixture(scope="module")
def browser():
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    if executable is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=OFFLINE)


@pytest.fixture
def page(browser, server):
    yield from open_page(browser, server)


@pytest.fixture
def guarded_page(browser, guarded):
    yield from open_page(browser, guarded)


def open_page(browser, server):
    """A page that must end with no script error, and without having asked another host."""
    faults = []
    with browser.new_context(
        base_url=server.url, ignore_https_errors=True, viewport={"width": 1280, "height": 800}
    ) as context:
        context.set_default_timeout(1000 * PATIENCE_SECONDS)
        context.route(
            re.compile(f"^(?!{re.escape(server.url)}/)"),
            lambda route: (faults.append(route.request.url), route.abort()),
        )
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
        yield page
    assert faults == []


@pytest.fixture
def playground(page):
    page.goto("/")
    assert settled(page) == ""
    return page


def settled(page):
    """Wait for the request in flight, and give the error that the page then shows."""
    page.wait_for_selector("#panels[aria-busy=false]")
    return page.text_content("#error")


def drawn(page, panel):
    read = """canvas => {
        const {width, height} = canvas;
        return [height, width, [...canvas.getContext("2d").getImageData(0, 0, width, height).data]];
    }"""
    height, width, values = page.eval_on_selector(f"#{panel} canvas", read)
    return np.uint8(values).reshape(height, width, 4)[..., :3]


def drop(page, target, *paths):
    transfer = page.evaluate_handle(
        """files => {
            const transfer = new DataTransfer();
            for (const [name, bytes] of files)
                transfer.items.add(new File([new Uint8Array(bytes)], name));
            return transfer;
        }""",
        [[path.name, list(path.read_bytes())] for path in paths],
    )
    page.dispatch_event(target, "drop", {"dataTransfer": transfer})
    return settled(page)


@pytest.fixture
def own_files(playground, tmp_path):
    """The playground with an image, and a flow of one pixel to the right, dropped on it."""
    Image.fromarray(PIXELS).save(image := tmp_path / "my photo, it's small.png")
    np.save(flow := tmp_path / "flow.npy", np.full((12, 16, 2), [1, 0], np.float32))
    assert drop(playground, "body", flow, image) == ""
    return playground


def test_every_op_runs_on_a_sample(playground):
    assert playground.locator("canvas:visible").count() == 4
    for op in ("remap", "grid-sample", "transform", "resize", "splat"):
        playground.select_option("[name=op]", op)
        assert settled(playground) == ""
        assert f"/v1/{op} " in playground.text_content("#curl")
        assert playground.is_visible("#result canvas")
    terms = playground.locator("#timings dt").all_text_contents()
    assert terms == ["decode", "queue", "compute", "encode", "round trip", "backend"]


def test_dropped_files_are_warped_and_drawn(own_files):
    shifted = np.pad(PIXELS[:, 1:], [(0, 0), (0, 1), (0, 0)])
    assert_array_equal(drawn(own_files, "input"), PIXELS)
    assert drawn(own_files, "mask")[0, -2:, 0].tolist() == [255, 0]
    assert drawn(own_files, "flow")[0, 0].argmax() == 0, "rightwards is red"
    for precision, dtype in [("auto", "uint8"), ("fp16", "fp16"), ("bf16", "bf16")]:
        own_files.select_option("[name=precision]", precision)
        assert settled(own_files) == ""
        assert own_files.text_content("#result figcaption span") == f"16×12 {dtype}"
        assert_array_equal(drawn(own_files, "result"), shifted)


def test_a_warning_is_shown_beside_the_result_until_it_is_heeded(own_files):
    own_files.fill("[name=more]", "fill=255")
    own_files.press("[name=more]", "Enter")
    assert settled(own_files) == ""
    assert "Set `padding=constant`" in own_files.inner_text("#warnings")
    assert own_files.is_visible("#result canvas")
    own_files.select_option("[name=padding]", "constant")
    assert settled(own_files) == ""
    assert not own_files.is_visible("#warnings")


def test_keyboard_sets_options_and_the_snippets_give_what_is_shown(own_files, tmp_path):
    own_files.focus("[name=op]")
    for key in ["Tab", "ArrowDown", "ArrowDown", "Tab", "End", "Tab", "Tab"]:
        own_files.keyboard.press(key)
    own_files.keyboard.type("flow_scale=1.5 fill=0,255,0\n")
    assert settled(own_files) == ""
    assert 'mode="bicubic", padding="constant"' in own_files.text_content("#python")
    for snippet, runner in [("curl", "sh"), ("python", sys.executable)]:
        code = own_files.text_content(f"#{snippet}")
        subprocess.run([runner, "-c", code], cwd=tmp_path, check=True)
        assert_array_equal(Image.open(tmp_path / "out.png"), drawn(own_files, "result"))
        (tmp_path / "out.png").unlink()

    reached = []
    for _ in range(8):
        own_files.keyboard.press("Tab")
        reached.append(own_files.evaluate("document.activeElement.type || 'link'"))
    assert reached == ["checkbox", "submit", "file", "link", "file", "link", "button", "button"]


def test_errors_are_shown_as_text_and_cleared(own_files, tmp_path):
    own_files.fill("[name=more]", "mode=<b>bold</b>")
    own_files.press("[name=more]", "Enter")
    assert "<b>bold</b>" in settled(own_files)
    assert not own_files.is_visible("#result canvas")

    own_files.fill("[name=more]", "")
    (junk := tmp_path / "junk.txt").write_text("not a flow")
    assert "`flow`" in drop(own_files, "#flow", junk)
    own_files.select_option("[name=sample]", "ripples")
    assert settled(own_files) == ""
    assert own_files.is_visible("#result canvas")


def test_docs_need_no_other_host(page):
    page.goto("/docs")
    page.wait_for_selector(".opblock, .errors-wrapper, .version-pragma")
    assert page.locator("[data-path='/v1/warp']").count() == 1


def test_the_playground_asks_for_a_key_and_keeps_it_out_of_the_snippets(
    guarded_page, guarded, tmp_path
):
    page = guarded_page
    page.goto("/")
    assert settled(page) == "Enter the server's API key."
    for key, error in [("wrong", "The server refused this API key."), (KEY, "")]:
        page.fill("[name=key]", key)
        page.press("[name=key]", "Enter")
        assert settled(page) == error

    Image.fromarray(PIXELS).save(image := tmp_path / "image.png")
    np.save(flow := tmp_path / "flow.npy", np.zeros((12, 16, 2), np.float32))
    assert drop(page, "body", flow, image) == ""
    trust = dict.fromkeys(("CURL_CA_BUNDLE", "SSL_CERT_FILE"), str(guarded.ca_file))
    env = os.environ | trust | {"GRIDWARP_API_KEY": KEY}
    for snippet, runner in [("curl", "sh"), ("python", sys.executable)]:
        code = page.text_content(f"#{snippet}")
        assert KEY not in code
        subprocess.run([runner, "-c", code], cwd=tmp_path, env=env, check=True)
        assert_array_equal(Image.open(tmp_path / "out.png"), PIXELS)
        (tmp_path / "out.png").unlink()


def test_the_docs_page_sends_the_key_that_it_is_given(guarded_page):
    page = guarded_page
    page.goto("/docs")
    page.click("button.authorize")
    page.fill(".auth-container input", KEY)
    page.click(".auth-container button.authorize")
    page.click("button.btn-done")
    page.click("[data-path='/v1/info']")
    with page.expect_response("**/v1/info") as answer:
        page.click("button.execute")
    assert answer.value.status == 200
