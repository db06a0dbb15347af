"""The files of `gridwarp chain`: those that its steps name, and its labels, points and boxes."""

import os
from collections.abc import Container, Mapping
from pathlib import Path
from typing import Any

from gridwarp._client.inputs import is_array_file
from gridwarp.contract.chains import (
    CAMERA_AS_TEXT,
    CAMERA_PARTS,
    STEP_KINDS,
    blaming_step,
    in_step,
    list_steps,
    moved_into_steps,
    op_of_step,
)
from gridwarp.contract.spelling import RANKS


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

    is_inline = is_json(text) or not text
    folder, read = Path() if is_inline else Path(text).parent, [] if is_inline else [Path(text)]
    options["steps"], files = take_files_from_steps(text if is_inline else Path(text).read_bytes())
    for name, file in files.items():
        if part_of(name) in RANKS:
            options[name] = (folder / file).read_bytes()
            read.append(folder / file)
        else:
            paths[name] = folder / file
    options = moved_into_steps(options)
    return paths, options, read


def take_files_from_steps(given: object) -> tuple[list[dict[str, Any]], dict[str, str]]:
    """Give the steps with `true` in place of each file's name, and those by `in_step`'s names."""
    steps, files = [], dict[str, str]()
    for index, step in enumerate(list_steps(given)):
        with blaming_step(index):
            parts = STEP_KINDS[op_of_step(step)].parts
        named = [name for name, value in step.items() if is_file_name(name, value, parts)]
        steps.append({**step, **dict.fromkeys(named, True)})
        files |= {in_step(index, name): step[name] for name in named}
    return steps, files


def is_json(steps: str) -> bool:
    """Tell whether `steps` is the steps' own text, and not the name of their file."""
    return steps.lstrip().startswith(("[", "{"))


def is_file_name(name: str, value: object, parts: Container[str]) -> bool:
    """Tell whether a part, or an option such as `matrix`, is given as the name of its file."""
    if not isinstance(value, str):
        return False
    if name in parts:
        return not (name in CAMERA_PARTS and CAMERA_AS_TEXT.match(value))
    return is_array_file(name, value)


def part_of(name: str) -> str:
    """Give the kind of part that a path is, such as `flow` for `steps[1].flow`."""
    return name.rpartition(".")[2].partition("[")[0]
