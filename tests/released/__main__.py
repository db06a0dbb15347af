"""Record what a release's docs show of it in COMMIT.txt: `python -m tests.released COMMIT`."""

import os
import sys
import tempfile
from pathlib import Path

from tests.released.history import FOLDER, extract
from tests.released.manual import Manual
from tests.service.process import Server

PACKAGES = "api", "kernels", "service"


def record(commit, tree):
    extract(commit, tree, *PACKAGES, "README.md", "docs")
    sys.path[:0] = paths = [str(tree / package) for package in PACKAGES]
    from tests.released import surface  # Only now does it import the release's packages.

    command = sys.executable, "-m", "gridwarp", "serve"
    with Server(tree, {"PYTHONPATH": os.pathsep.join(paths)}, command=command) as server:
        server.wait_until_ready()
        sections = [surface.survey(each, server) for each in surface.SECTIONS]
    shown = map(Manual(tree).narrow, sections)
    text = "\n\n".join("\n".join(surface.to_lines(each)) for each in shown)
    (FOLDER / f"{commit}.txt").write_text(f"{text}\n")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as directory:
        record(sys.argv[1], Path(directory))
