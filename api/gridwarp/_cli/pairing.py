"""Pair the files of several folders, such as frames and flows, by their order and names.

Names are compared by their labels: the words and numbers that differ within a folder. In folders
of similar names, `frame_0007.png`, `7.npy` and `FlowIntoFuture_0007_L.pfm` all have the label (7,).
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import pairwise
from pathlib import Path

from gridwarp.contract.errors import InvalidInputError

# These flows start at the next frame, and are often named after it.
_FROM_NEXT_FRAME = ("backward_flow", "then")

_Label = tuple[int | str, ...]
_Reading = list[tuple[_Label, _Label]]
"""The labels of two folders, paired by position. The folders match if each pair is equal."""

_CAPITAL = re.compile(r"(?<=[a-z])(?=[A-Z])")
_TOKEN = re.compile(r"(\d+)|([^\W\d_]+)")


class SkippedFrame(StrEnum):
    """Which frame has no flow, when there is one flow fewer than frames."""

    FIRST = "first"
    LAST = "last"


@dataclass(frozen=True)
class Pairing:
    """The settings for matching each frame with a file of every other folder."""

    skip: SkippedFrame | None
    """The frame that gets no file."""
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
            is_next = part.endswith(_FROM_NEXT_FRAME) and not self.skip
            columns[part] = self._line_up(frames, files, may_be_next=is_next)
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def list_for_video(self, folders: Mapping[str, Path]) -> dict[str, list[Path]]:
        """List each folder for a video's frames, which have neither names nor gaps."""
        columns = {part: files_in(folder) for part, folder in folders.items()}
        leaders = next(iter(columns.values()), [])
        for part, files in columns.items():
            self._refuse(_find_gap(files))
            if len(files) == len(leaders):  # The video's length will tell which is at fault.
                is_next = part.endswith(_FROM_NEXT_FRAME) or bool(self.skip)
                columns[part] = self._line_up(leaders, files, may_be_next=is_next)
        return columns

    def _without_skipped(self, frames: list[Path]) -> list[Path]:
        return (
            frames[1:] if self.skip is SkippedFrame.FIRST else frames[:-1] if self.skip else frames
        )

    def _line_up(self, frames: Sequence[Path], files: list[Path], may_be_next: bool) -> list[Path]:
        """Give `files` in the order of `frames`, of which there are as many or one more."""
        if self.by_position or (may_be_next and _are_next(frames, files)):
            return files
        start = len(frames) - len(files) if self.skip is SkippedFrame.FIRST else 0
        if ordered := _order_like(frames[start:][: len(files)], files):
            return ordered
        self._refuse(_find_conflict(frames, files, start))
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
        if not self.by_position and (conflict := _find_conflict(*compared)):
            return f"{conflict} Give as many of one as of the other."
        if part == "image" and is_one_short:
            # Either guess would write a folder of plausible, wrong pictures.
            return (
                "Say which frame has none: `--skip-frame first` to warp each frame onto the one "
                "before it, or `--skip-frame last` to splat it onto the next."
            )
        return "Give as many of one as of the other."


def files_in(folder: Path) -> list[Path]:
    """List a folder with frame2 before frame10, skipping hidden files and inner folders."""
    files = [path for path in folder.iterdir() if path.name[0] != "." and not path.is_dir()]
    if not files:
        raise InvalidInputError(f"The folder {folder} has no files.", code="empty_input")
    return _in_natural_order(files)


def inner_folders(tops: Iterable[Path], output: Path) -> list[Path]:
    """List where any of these folders has files, at any depth, as paths from its top.

    Hidden folders are skipped. Links are followed, unless they lead back up.
    """
    found, filled = set(), output.resolve()

    def search(top: Path, inner: Path, above: tuple[Path, ...]) -> None:
        if (real := (top / inner).resolve()) in above:
            return
        if filled.is_relative_to(real):
            detail = f"The output {output} is within the input {top}. Give -o another folder."
            raise InvalidInputError(detail, code="unwritable_result")
        for path in (path for path in (top / inner).iterdir() if path.name[0] != "."):
            if path.is_dir():
                search(top, inner / path.name, (*above, real))
            else:
                found.add(inner)

    for top in tops:
        search(top, Path(), ())
    return _in_natural_order(found) or [Path()]


def _in_natural_order(paths: Iterable[Path]) -> list[Path]:
    from natsort import natsorted, ns

    # Sorted twice, so that names which tie, as 1.png and 01.png do, have one order everywhere.
    return natsorted(sorted(paths), alg=ns.PATH)


def stem_of(path: Path) -> str:
    """Give a file's name without its suffix, which may be double, as `.nii.gz` is."""
    return Path(path.name.removesuffix(".gz")).stem


def _order_like(frames: Sequence[Path], files: Sequence[Path]) -> list[Path] | None:
    """Order `files` to match the labels of `frames`. None unless they match one to one.

    Sorting is not enough: `a` comes before `a_b`, but `a_flow` after `a_b_flow`.
    """
    by_label, wanted = dict(zip(_labels(files), files, strict=True)), _labels(frames)
    is_whole = len(by_label) == len(files) == len(wanted) and by_label.keys() == set(wanted)
    return [by_label[label] for label in wanted] if is_whole else None


def _find_conflict(frames: Sequence[Path], files: Sequence[Path], start: int = 0) -> str | None:
    """Describe the first sign that `files` are not those of `frames[start:]`, place by place.

    With a frame to spare, each file lies between two frames, and may be named after either.
    """
    served, neighbours = (frames[first:][: len(files)] for first in (start, 1 - start))
    ours, theirs = _labels(served), _labels(files)
    readings = [(served, _cut(ours, theirs, at_end)) for at_end in (False, True)]
    if len(frames) == len(files) + 1:
        readings.append((neighbours, list(zip(_labels(neighbours), theirs, strict=True))))
    agreed, named = max(
        ((_count_agreed(reading), named) for named, reading in readings), key=lambda each: each[0]
    )
    if agreed == len(files):
        # Where frame 3 has gone with its flow, frame 4 would get the flow that is named after 2.
        return _find_gap(frames) if named is neighbours and _are_mostly_even(frames) else None

    if (old := _numbers(frames)) and (new := _numbers(files)):
        are_comparable = not _is_renumbered(old, new)
    else:
        shared = set(ours) & set(theirs) or set(map(_split, frames)) & set(map(_split, files))
        are_comparable = bool(shared) or any(_overlaps(reading) for _, reading in readings)
    if are_comparable:
        return f"{named[agreed]} lines up with {files[agreed]}, but their names disagree."
    return _find_gap(frames) or _find_gap(files)


def _find_gap(files: Sequence[Path]) -> str | None:
    """Describe the first place where evenly numbered files leave a number out."""
    steps = _steps(_numbers(files))
    least = min(steps, default=1)
    if any(step % least for step in steps):  # Timestamps, say, where nothing can be missed.
        return None
    for step, (before, after) in zip(steps, pairwise(files), strict=False):
        if step > least:
            return f"There is a gap between {before} and {after.name}."
    return None


def _are_next(frames: Sequence[Path], files: Sequence[Path]) -> bool:
    """Tell whether each file is named after the frame that follows its own, or `2_1` for `1_2`."""
    ours, theirs = _labels(frames), _labels(files)
    is_shifted = ours[1:] == theirs[:-1] and not _find_gap(files)
    return is_shifted or [label[::-1] for label in ours] == theirs


def _split(path: Path) -> _Label:
    tokens = _TOKEN.findall(_CAPITAL.sub(" ", stem_of(path)).casefold())
    return tuple(word or int(number) for number, word in tokens)


def _labels(files: Sequence[Path]) -> list[_Label]:
    """Give each file's label: its name without the words and numbers that all names share."""
    names = list(map(_split, files))
    words = {each for each in set(names[0]).intersection(*names) if isinstance(each, str)}
    names = [tuple(each for each in name if each not in words) for name in names]
    for _ in range(2):  # Places are counted from the start, and then from the end.
        fixed = {i for i, place in enumerate(zip(*names, strict=False)) if len(set(place)) == 1}
        names = [tuple(t for i, t in enumerate(name) if i not in fixed)[::-1] for name in names]
    return names


def _cut(ours: Sequence[_Label], theirs: Sequence[_Label], at_end: bool) -> _Reading:
    """Keep one end of the longer of two labels, so that `7_8` stands for 7, or else for 8."""
    reading: _Reading = []
    for a, b in zip(ours, theirs, strict=True):
        length = min(len(a), len(b)) or max(len(a), len(b))
        kept = slice(-length, None) if at_end else slice(length)
        reading.append((a[kept], b[kept]))
    return reading


def _count_agreed(reading: _Reading) -> int:
    return next((index for index, (a, b) in enumerate(reading) if a != b), len(reading))


def _overlaps(reading: _Reading) -> bool:
    """Tell whether most labels occur on both sides. A few may by chance, as the ends of hashes."""
    ours, theirs = map(set, zip(*reading, strict=True))
    return 2 * len(ours & theirs) > len(reading)


def _numbers(files: Sequence[Path]) -> list[int]:
    """Give the rising numbers that the labels start with, or none if they do not."""
    numbers = [label[0] for label in _labels(files) if label and isinstance(label[0], int)]
    are_numbered = len(numbers) == len(files) and min(_steps(numbers), default=0) > 0
    return numbers if are_numbered else []


def _steps(numbers: Sequence[int]) -> list[int]:
    return [after - before for before, after in pairwise(numbers)]


def _are_mostly_even(files: Sequence[Path]) -> bool:
    steps = _steps(_numbers(files))
    return 2 * steps.count(min(steps, default=0)) > len(steps)


def _is_renumbered(frames: Sequence[int], files: Sequence[int]) -> bool:
    """Tell whether the files are just counted, from 0 or 1, whatever the frames' own numbers."""
    is_count = files[0] <= 1 and min(_steps(files)) == 1
    start_differently = {frames[0], files[0]} == {0, 1}
    steps = _steps(frames)
    are_sparse = len(steps) > 1 and min(steps) > 1 and max(steps) < 1.5 * min(steps)
    return is_count and (start_differently or are_sparse or frames[0] > files[-1])
