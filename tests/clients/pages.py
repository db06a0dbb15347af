"""The examples in docs/clients.md, and the programs that run them."""

import re
import shutil
from pathlib import Path

import pytest

PAGE = Path(__file__).parents[2] / "docs/clients.md"


def examples(section, server):
    """A section's blocks as (language, code), with only the server's addresses changed."""
    text = PAGE.read_text().split(f"\n## {section}\n")[1].split("\n## ")[0]
    text = text.replace("localhost:8000", server.url.removeprefix("http://"))
    text = text.replace("localhost:50051", server.grpc_url.removeprefix("grpc://"))
    return re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL)


def find(program):
    """These tests are run on purpose, so a missing program is a failure."""
    if path := shutil.which(program):
        return Path(path)
    pytest.fail(f"{program} is not on PATH; the Makefile says what is needed", pytrace=False)
