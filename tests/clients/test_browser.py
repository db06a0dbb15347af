"""Chromium calls the service from a page of another origin, and downloads a result from /docs."""

import re
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import sync_playwright

from tests.clients.pages import examples, find
from tests.service.process import PATIENCE_SECONDS, Server

pytestmark = pytest.mark.clients

USE_THE_EXAMPLE = """
const [image, flow] = document.querySelector("input").files;
const result = await warp({ image, flow, mode: "bicubic" });
const code = await warp({ image }).catch((error) => error.code);
return [[...new Uint8Array(await result.arrayBuffer())], code];
"""
# JSON and the request's id each call for a preflight.
READ_HEADERS = """async (url) => {
  const [image] = document.querySelector("input").files;
  const digits = btoa([...await image.bytes()].map((byte) => String.fromCharCode(byte)).join(""));
  const reply = await fetch(`${url}/v1/resize`, {
    method: "POST",
    headers: { "Content-Type": "application/json", "X-Request-Id": "from-a-page" },
    body: JSON.stringify({ image: digits, width: 4 }),
  });
  return Object.fromEntries(reply.headers);
}"""


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=find("chromium")).new_page()
        page.set_default_timeout(1000 * PATIENCE_SECONDS)
        yield page


@pytest.fixture
def origin(folder):
    (folder / "index.html").write_text('<input type="file" multiple>')
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as site:
        threading.Thread(target=site.serve_forever).start()
        yield f"http://127.0.0.1:{site.server_port}"
        site.shutdown()


def test_a_page_of_another_origin_is_let_in_only_by_name(server, page, origin, folder, warped):
    page.goto(origin)
    page.set_input_files("input", [folder / "frame2.png", folder / "flow.flo"])
    with pytest.raises(Exception, match="Failed to fetch"):
        page.evaluate(READ_HEADERS, server.url)

    with Server(folder, cors_origins=origin) as welcoming:
        welcoming.wait_until_ready()
        [(_, example)] = examples("JavaScript", welcoming)
        function = re.search(r"async function warp.*?\n}\n", example, re.DOTALL)[0]
        result, code = page.evaluate(f"async () => {{ {function} {USE_THE_EXAMPLE} }}")
        headers = page.evaluate(READ_HEADERS, welcoming.url)
    assert (bytes(result), code) == (warped, "missing_part")
    assert headers["x-request-id"] == "from-a-page"
    assert headers["content-disposition"] == 'attachment; filename="resize.png"'


def test_the_docs_page_downloads_a_result_under_its_name(server, page, folder, warped):
    photo = (folder / "frame2.png").rename(folder / "Straße 2.png")
    page.goto(f"{server.url}/docs")
    route = page.locator("#operations-ops-warp")
    route.locator(".opblock-summary-control").click()
    route.locator('[data-property-name="image"] input[type=file]').set_input_files(photo)
    route.locator('[data-property-name="flow"] input[type=file]').set_input_files(
        folder / "flow.flo"
    )
    route.locator('[data-property-name="mode"] select').select_option("bicubic")
    route.get_by_role("button", name="Execute").click()
    with page.expect_download() as download:
        route.get_by_role("link", name="Download file").click()
    assert download.value.suggested_filename == "Straße 2-warp.png"
    assert download.value.path().read_bytes() == warped
