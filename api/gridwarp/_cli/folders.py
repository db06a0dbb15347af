"""Pair the files of several folders: frames with their flows, in natural order."""

from collections.abc import Mapping
from enum import StrEnum
from pathlib import Path

from gridwarp.contract.errors import InvalidInputError


class Frame(StrEnum):
    FIRST = "first"
    LAST = "last"


def pair(folders: Mapping[str, Path], skip: Frame | None) -> list[dict[str, Path]]:
    """One file from each folder for every job. `skip` leaves out one of the images."""
    columns = {part: files_in(folder) for part, folder in folders.items()}
    if skip:
        del columns["image"][0 if skip is Frame.FIRST else -1]
    (first, leading), *others = columns.items()
    for part, files in others:
        if len(files) == len(leading):
            continue
        cure = "Give as many of one as of the other."
        if first == "image" and not skip and len(leading) == len(files) + 1:
            # Either guess would write a folder of plausible, wrong pictures.
            cure = (
                "Say which frame has none: `--skip-frame first` to warp each frame onto the one "
                "before it, or `--skip-frame last` to splat it onto the next."
            )
        raise InvalidInputError(
            f"Cannot pair {len(leading)} files of {folders[first]} with {len(files)} of "
            f"{folders[part]}. {cure}",
            code="batch_mismatch",
        )
    return [dict(zip(columns, files, strict=True)) for files in zip(*columns.values(), strict=True)]


def files_in(folder: Path) -> list[Path]:
    """frame2 comes before frame10. Hidden files and folders within are passed over."""
    from natsort import natsorted, ns

    files = [path for path in folder.iterdir() if path.name[0] != "." and not path.is_dir()]
    if not files:
        raise InvalidInputError(f"The folder {folder} has no files.", code="empty_input")
    # Sorted twice, so that names which tie, as 1.png and 01.png do, have one order everywhere.
    return natsorted(sorted(files), alg=ns.PATH)
