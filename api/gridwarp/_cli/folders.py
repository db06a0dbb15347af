"""Pair the files of several folders, such as frames and flows, by their order and names."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from gridwarp._cli import names
from gridwarp.contract.errors import InvalidInputError

# These flows start at the next frame, and are often named after it.
_FROM_NEXT_FRAME = ("backward_flow", "then")


class Frame(StrEnum):
    FIRST = "first"
    LAST = "last"


@dataclass(frozen=True)
class Pairing:
    """How the files of folders are given to frames."""

    skip: Frame | None
    """The frame that gets none."""
    by_position: bool
    """Whether the order alone decides, whatever the names."""

    def pair(self, folders: Mapping[str, Path]) -> list[dict[str, Path]]:
        """Give one file from each folder for every job. The first folder holds the frames."""
        (first, frames), *others = ((part, files_in(each)) for part, each in folders.items())
        columns = {first: self._without_skipped(frames)}
        for part, files in others:
            if len(files) != len(columns[first]):
                raise InvalidInputError(
                    f"Cannot pair {len(columns[first])} files of {folders[first]} with "
                    f"{len(files)} of {folders[part]}. {self._advise(first, frames, files)}",
                    code="batch_mismatch",
                )
            is_next = part in _FROM_NEXT_FRAME and not self.skip
            columns[part] = self._line_up(frames, files, may_be_next=is_next)
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def list_for_video(self, folders: Mapping[str, Path]) -> dict[str, list[Path]]:
        """List each folder for a video's frames, which have neither names nor gaps."""
        columns = {part: files_in(folder) for part, folder in folders.items()}
        leaders = next(iter(columns.values()), [])
        for part, files in columns.items():
            self._refuse(names.find_gap(files))
            if len(files) == len(leaders):  # The video's length will tell which is at fault.
                is_next = part in _FROM_NEXT_FRAME or bool(self.skip)
                columns[part] = self._line_up(leaders, files, may_be_next=is_next)
        return columns

    def _without_skipped(self, frames: list[Path]) -> list[Path]:
        return frames[1:] if self.skip is Frame.FIRST else frames[:-1] if self.skip else frames

    def _line_up(self, frames: Sequence[Path], files: list[Path], may_be_next: bool) -> list[Path]:
        """Give `files` in the order of `frames`, of which there are as many or one more."""
        if self.by_position or (may_be_next and names.are_next(frames, files)):
            return files
        start = len(frames) - len(files) if self.skip is Frame.FIRST else 0
        if ordered := names.order_like(frames[start:][: len(files)], files):
            return ordered
        self._refuse(names.find_conflict(frames, files, start))
        return files

    def _refuse(self, conflict: str | None) -> None:
        if conflict and not self.by_position:
            raise InvalidInputError(
                f"{conflict} Add what is missing, or give --by-position if the order is right.",
                code="batch_mismatch",
            )

    def _advise(self, part: str, frames: Sequence[Path], files: Sequence[Path]) -> str:
        """Say what to do about folders of unequal length."""
        count, is_one_short = min(len(frames), len(files)), len(frames) == len(files) + 1
        compared = frames[: count + is_one_short], files[:count]
        if not self.by_position and (conflict := names.find_conflict(*compared)):
            return f"{conflict} Give as many of one as of the other."
        if part == "image" and is_one_short:
            # Either guess would write a folder of plausible, wrong pictures.
            return (
                "Say which frame has none: `--skip-frame first` to warp each frame onto the one "
                "before it, or `--skip-frame last` to splat it onto the next."
            )
        return "Give as many of one as of the other."


def files_in(folder: Path) -> list[Path]:
    """frame2 comes before frame10. Hidden files and folders within are passed over."""
    from natsort import natsorted, ns

    files = [path for path in folder.iterdir() if path.name[0] != "." and not path.is_dir()]
    if not files:
        raise InvalidInputError(f"The folder {folder} has no files.", code="empty_input")
    # Sorted twice, so that names which tie, as 1.png and 01.png do, have one order everywhere.
    return natsorted(sorted(files), alg=ns.PATH)
