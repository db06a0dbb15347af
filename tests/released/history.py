"""The releases that are recorded here, and their sources."""

import subprocess
from pathlib import Path

FOLDER = Path(__file__).parent
ROOT = FOLDER.parents[1]
RELEASES = sorted(file.stem for file in FOLDER.glob("*.txt"))


def extract(commit, target, *paths):
    """Unpack these paths of a commit. Raises if Git or the commit is absent."""
    command = ["git", "archive", commit, *paths]
    archive = subprocess.run(command, cwd=ROOT, capture_output=True, check=True)
    subprocess.run(["tar", "-x"], cwd=target, input=archive.stdout, check=True)
