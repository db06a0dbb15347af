"""The playground as a user meets it, in headless Chromium."""

import contextlib
import re
import shlex
import subprocess
import zipfile
from itertools import pairwise

import numpy as np

from tests.service.process import PATIENCE_SECONDS

DESKTOP = {"viewport": {"width": 1360, "height": 860}}
PHONE = {"viewport": {"width": 360, "height": 780}, "is_mobile": True, "has_touch": True}

PIXELS = np.random.default_rng(0).integers(256, size=(12, 16, 3), dtype=np.uint8)
SHIFTED = np.pad(PIXELS[:, 1:], [(0, 0), (0, 1), (0, 0)])
RIGHTWARDS = np.full((12, 16, 2), [1, 0], np.float32)


@contextlib.contextmanager
def open_page(browser, server, device=DESKTOP):
    """A page that must end with no script error, and without having asked another host."""
    faults = []
    with browser.new_context(base_url=server.url, ignore_https_errors=True, **device) as context:
        context.set_default_timeout(1000 * PATIENCE_SECONDS)
        context.grant_permissions(["clipboard-read", "clipboard-write"])
        context.route(
            re.compile(f"^(?!{re.escape(server.url)}/)"),
            lambda route: (faults.append(route.request.url), route.abort()),
        )
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
        yield page
    assert faults == []


class Playground:
    """Each action waits for the call that it starts, and gives the error then shown, or ""."""

    def __init__(self, page, folder):
        self.page, self.folder = page, folder

    def open(self):
        self.page.goto("/")
        return self.settled()

    def settled(self):
        self.page.wait_for_selector("main[aria-busy=false]")
        return self.page.text_content("#error")

    def pick(self, menu, choice):
        self.page.select_option(f"#{menu}", choice)
        return self.settled()

    def set(self, **options):
        for name, value in options.items():
            control = self.page.locator(f"#option-{name}")
            if isinstance(value, bool):
                control.set_checked(value)
            elif control.evaluate("control => control.tagName") == "SELECT":
                control.select_option(value)
            else:
                control.fill(value)
        return self.settled()

    def choose(self, part, path):
        self.page.set_input_files(f"#part-{part} input", path)
        return self.settled()

    def drop(self, target, *paths):
        transfer = self.page.evaluate_handle(
            """files => {
                const transfer = new DataTransfer();
                for (const [name, bytes] of files)
                    transfer.items.add(new File([new Uint8Array(bytes)], name));
                return transfer;
            }""",
            [[path.name, list(path.read_bytes())] for path in paths],
        )
        self.page.dispatch_event(target, "drop", {"dataTransfer": transfer})
        return self.settled()

    def drawn(self, panel):
        """The RGB pixels of a panel's picture."""
        read = """canvas => {
            const {width, height} = canvas;
            const {data} = canvas.getContext("2d").getImageData(0, 0, width, height);
            return [height, width, new TextDecoder("utf-16le").decode(Uint16Array.from(data))];
        }"""
        height, width, text = self.page.eval_on_selector(f"#{panel} canvas", read)
        return np.frombuffer(text.encode("latin-1"), np.uint8).reshape(height, width, 4)[..., :3]

    def save(self, panel, folder="saved"):
        """Press a panel's Save, and give the file."""
        with self.page.expect_download() as download:
            self.page.click(f"#{panel} .save")
        download.value.save_as(path := self.folder / folder / download.value.suggested_filename)
        return path

    def save_inputs(self):
        for panel in self.page.locator("[data-part]:has(.save:visible)").all():
            self.save(panel.get_attribute("id"), ".")

    def sent(self):
        """The fields of the call, as its curl snippet has them."""
        words = shlex.split(self.page.text_content("#curl"))
        fields = (field for flag, field in pairwise(words) if flag in ("-F", "--form-string"))
        return dict(field.split("=", 1) for field in fields if not field.startswith("format="))

    def check_snippets(self):
        """Check that both write the very files that Save gives, and return that."""
        saved = self.save("result")
        expected = {saved.name: saved.read_bytes()}
        assert self.run_snippet("curl") == expected
        if saved.suffix == ".zip":
            with zipfile.ZipFile(saved) as archive:
                expected = {
                    f"out-{name}".replace("/", "-").replace("-image", ""): archive.read(name)
                    for name in archive.namelist()
                    if not name.startswith(("points", "boxes"))  # Python prints those.
                }
        assert self.run_snippet("python") == expected
        return saved

    def run_snippet(self, language):
        """Run it beside the inputs, and take away the files that it wrote, by name."""
        code, before = self.page.text_content(f"#{language}"), set(self.folder.iterdir())
        with contextlib.chdir(self.folder):
            if language == "curl":
                subprocess.run(["sh", "-c", code], check=True, capture_output=True)
            else:
                exec(code, names := {})
                if "client" in names:
                    names["client"].close()
        written = {path: path.read_bytes() for path in set(self.folder.iterdir()) - before}
        for path in written:
            path.unlink()
        return {path.name: content for path, content in sorted(written.items())}
