"""Print pip requirements that hold each dependency of the package at its stated floor."""

import re
import sys
import tomllib
from pathlib import Path

PYPROJECT = Path(__file__).resolve().parents[1] / "pyproject.toml"
EXTRAS = ("kernels", "server", "traces")


def main() -> None:
    project = tomllib.loads(PYPROJECT.read_text())["project"]
    extras = (each for extra in EXTRAS for each in project["optional-dependencies"][extra])
    for requirement in (*project["dependencies"], *extras):
        if floor := re.match(r"([\w-]+)>=([\w.]+)", requirement):
            print(*floor.groups(), sep="==")
        elif not requirement.startswith(f"{project['name']}["):
            sys.exit(f"{requirement!r} states no floor.")


if __name__ == "__main__":
    main()
