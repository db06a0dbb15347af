"""The manual's links resolve, its jargon stays in place, and the README's picture is true."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
FOR_OPERATORS = (
    "server limits operations observability security docker architecture performance testing"
)


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors_of(page):
    headings = re.findall(r"^#+ (.+)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"


def test_pages_for_callers_do_not_speak_of_the_servers_insides():
    for page in (page for page in PAGES if page.stem not in FOR_OPERATORS.split()):
        words = re.sub(r"`[^`]*`|\]\([^)]*\)", "", prose_of(page))
        assert not re.findall(r"\b(?:(?:an?|each|one) front|fronts|hub|lanes)\b", words), page.name


@pytest.mark.lengthy
def test_the_demo_draws_the_readmes_picture_and_its_files_suit_the_first_example(tmp_path):
    subprocess.run([sys.executable, ROOT / "examples/demo.py"], cwd=tmp_path, check=True)
    out = tmp_path / "out"
    example = re.search(r"```python\n(.*?)```", PAGES[0].read_text(), re.DOTALL)[1]
    subprocess.run([sys.executable, "-c", example], cwd=out, check=True)

    shown, drawn, result = (
        np.asarray(Image.open(path), int)[:360]  # The captions' font is Pillow's.
        for path in (ROOT / "docs/images/chain.png", out / "chain.png", out / "straight.png")
    )
    assert np.abs(drawn - shown).mean() < 0.1
    assert np.abs(result - shown[:, -640:])[:, 540:].max() <= 1, "beside the inset and the marks"
