"""The playground's Copy and Save in Firefox, whose stock builds only WebDriver can drive."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image
from selenium import webdriver
from selenium.webdriver import Keys
from selenium.webdriver.support.ui import Select, WebDriverWait

from tests.clients.pages import find
from tests.service.process import PATIENCE_SECONDS

pytestmark = pytest.mark.clients


class Firefox(webdriver.Firefox):
    def one(self, selector):
        return self.find_element("css selector", selector)

    def wait_until(self, condition):
        WebDriverWait(self, PATIENCE_SECONDS, 0.05).until(lambda _: condition())

    def settled(self):
        self.wait_until(lambda: self.one("main").get_attribute("aria-busy") == "false")
        return self.one("#error").text


@pytest.fixture
def firefox(server, tmp_path):
    options = webdriver.FirefoxOptions()
    options.add_argument("-headless")
    options.binary_location = str(find("firefox"))
    options.set_preference("browser.download.folderList", 2)
    options.set_preference("browser.download.dir", str(tmp_path))
    with Firefox(options, webdriver.FirefoxService(str(find("geckodriver")))) as firefox:
        firefox.get(server.url)
        assert firefox.settled() == ""
        yield firefox


def test_save_gives_what_was_just_typed(firefox, tmp_path):
    firefox.one("#option-flow_scale").send_keys("0")
    for panel, name in [("result", "out.png"), ("part-image", "sample.png")]:
        firefox.one(f"#{panel} .save").click()
        path = tmp_path / name
        firefox.wait_until(lambda path=path: path.exists() and path.stat().st_size)
    assert_array_equal(*(np.array(Image.open(tmp_path / n)) for n in ("out.png", "sample.png")))


@pytest.mark.parametrize("language", ["curl", "python"])
def test_copy_gives_what_was_just_typed(firefox, language):
    firefox.one("#option-flow_scale").send_keys("0.5")
    (button := firefox.one(f"#copy-{language}")).click()
    firefox.wait_until(lambda: button.text != "Copy")
    assert button.text == "Copied"
    snippet = firefox.one(f"#{language}").get_attribute("textContent")
    Select(firefox.one("#op")).select_by_visible_text("chain")
    firefox.settled()
    (box := firefox.one("#option-steps")).send_keys(Keys.CONTROL, "a", "v")
    assert box.get_attribute("value") == snippet
    assert "flow_scale=0.5" in snippet


def test_every_sample_is_drawn(firefox):
    for sample in firefox.find_elements("css selector", "#sample optgroup option"):
        sample.click()
        assert firefox.settled() == "", sample.text
        assert firefox.one("#result canvas").is_displayed(), sample.text
