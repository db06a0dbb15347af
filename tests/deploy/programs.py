"""The programs that these tests drive. They are run on purpose, so a missing one is a failure."""

import shutil
import subprocess
from pathlib import Path

import pytest

DEPLOY = Path(__file__).parents[2] / "deploy"


def find(program):
    if path := shutil.which(program) or shutil.which(program, path="/usr/sbin"):
        return path
    pytest.fail(f"{program} is not on PATH; docs/testing.md says how to get it", pytrace=False)


def output_of(program, *arguments, env=None):
    """What a program prints. If it fails, a RuntimeError carries its complaint."""
    run = subprocess.run([find(program), *arguments], env=env, capture_output=True, text=True)
    if run.returncode != 0:
        raise RuntimeError(run.stdout + run.stderr)
    return run.stdout
