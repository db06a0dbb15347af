"""The library's manual and examples run."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]


def test_the_manuals_code():
    names = {}
    for block in re.findall(r"```python\n(.*?)```", (ROOT / "docs/library.md").read_text(), re.S):
        exec(block, names)
    assert names["flow"].grad.any()
    assert names["small"].shape == (1, 3, 16, 16)


@pytest.mark.lengthy
def test_registration_finds_the_flow(capsys):
    runpy.run_path(str(ROOT / "examples/register.py"), run_name="__main__")
    before, after = map(float, re.findall(r"([\d.]+) px", capsys.readouterr().out))
    assert before > 1
    assert after < 0.1


def test_the_checkerboard_picture_is_todays(tmp_path):
    pillow = pytest.importorskip("PIL.Image")
    runpy.run_path(str(ROOT / "examples/checkerboard.py"))["main"](tmp_path / "new.png")
    new, shown = (
        np.asarray(pillow.open(path), int)
        for path in (tmp_path / "new.png", ROOT / "docs/images/antialias.png")
    )
    assert np.abs(new - shown).max() <= 1
