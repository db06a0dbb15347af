"""The files of `gridwarp chain`: those that its steps name, and its labels, points and boxes."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gridwarp.contract.chains import (
    CAMERA_AS_TEXT,
    CAMERA_PARTS,
    STEP_KINDS,
    blaming_step,
    in_step,
    list_steps,
    op_of_step,
)
from gridwarp.contract.spelling import RANKS

ARRAY_FILES = (".npy", ".json", ".txt", ".csv")


def read_chain(
    paths: Mapping[str, Any], options: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any], list[Path]]:
    """Give a chain's paths and options as any op's, and the files that were read for that.

    A step's file becomes a path named like `steps[1].flow`, so that it may be a folder too.
    """
    paths, options, text = dict(paths), dict(options), options["steps"] or ""
    paths |= {f"labels[{n}]": path for n, path in enumerate(paths.pop("labels", None) or ())}
    for name in ("points", "boxes"):
        if options[name] and os.path.isdir(options[name]):  # noqa: PTH112  # pathlib raises on long text.
            paths[name] = Path(options.pop(name))

    is_inline = text.lstrip().startswith(("[", "{")) or not text
    folder, read = Path() if is_inline else Path(text).parent, [] if is_inline else [Path(text)]
    steps = options["steps"] = []
    for index, step in enumerate(list_steps(text if is_inline else Path(text).read_bytes())):
        with blaming_step(index):
            parts = STEP_KINDS[op_of_step(step)].parts
        steps.append(own := dict(step))
        for name, value in step.items():
            if not isinstance(value, str):
                continue
            if name in parts and not (name in CAMERA_PARTS and CAMERA_AS_TEXT.match(value)):
                paths[in_step(index, name)], own[name] = folder / value, True
            elif name in RANKS and value.lower().endswith(ARRAY_FILES):
                own[name] = (folder / value).read_bytes()
                read.append(folder / value)
    return paths, options, read


def part_of(name: str) -> str:
    """Give the kind of part that a path is, such as `flow` for `steps[1].flow`."""
    return name.rpartition(".")[2].partition("[")[0]
