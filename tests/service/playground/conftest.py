import os
import shutil

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

from tests.service.playground.browser import PIXELS, RIGHTWARDS, Playground, open_page

OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]


@pytest.fixture(scope="module")
def browser():
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    if executable is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=OFFLINE)


@pytest.fixture
def page(browser, server):
    with open_page(browser, server) as page:
        yield page


@pytest.fixture
def playground(page, tmp_path):
    playground = Playground(page, tmp_path)
    assert playground.open() == ""
    return playground


@pytest.fixture
def own(playground, tmp_path):
    """The playground with an image, and a flow of one pixel to the right, dropped on it."""
    Image.fromarray(PIXELS).save(image := tmp_path / "photo.png")
    np.save(flow := tmp_path / "flow.npy", RIGHTWARDS)
    assert playground.drop("body", flow, image) == ""
    return playground
