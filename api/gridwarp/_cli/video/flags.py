"""The flags that concern video, and the names of the files that are taken for it."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from enum import StrEnum
from fractions import Fraction
from pathlib import Path
from typing import Annotated

import typer

from gridwarp._cli.flags import FlagGroup
from gridwarp.contract.errors import InvalidInputError

CONTAINERS = {
    ".mp4": "mp4",
    ".m4v": "mp4",
    ".mov": "mov",
    ".mkv": "matroska",
    ".webm": "webm",
    ".avi": "avi",
}
"""FFmpeg's name for each kind of file that is written."""
_ONLY_READ = ".3gp .dv .flv .m2t .m2ts .mpeg .mpg .mts .mxf .ogv .ts .vob .wmv .y4m"
_DEFAULT_FPS, _LEAST_FPS, _MOST_FPS = 25, Fraction(1, 1000), 1000
_NTSC_RATES = {"23.976": 24, "23.98": 24, "29.97": 30, "59.94": 60, "119.88": 120}


class Drop(StrEnum):
    """Something about how a clip is shown, which its result may go without."""

    ALPHA = "alpha"
    BIT_DEPTH = "bit-depth"
    CAPTIONS = "captions"
    COLOUR_TAGS = "colour-tags"
    DYNAMIC_HDR = "dynamic-hdr"
    HDR_METADATA = "hdr-metadata"
    INTERLACING = "interlacing"
    PIXEL_ASPECT = "pixel-aspect"
    SOUND = "sound"
    SPHERICAL = "spherical"
    STEREO = "stereo"
    SUBTITLES = "subtitles"


_DESCRIPTIONS = {
    Drop.ALPHA: "transparency",
    Drop.BIT_DEPTH: "bit depth",
    Drop.CAPTIONS: "closed captions",
    Drop.COLOUR_TAGS: "colour tags or profile",
    Drop.DYNAMIC_HDR: "Dolby Vision or HDR10+ metadata",
    Drop.HDR_METADATA: "HDR mastering metadata",
    Drop.PIXEL_ASPECT: "non-square pixels",
    Drop.SOUND: "sound",
    Drop.SPHERICAL: "360° projection",
    Drop.STEREO: "stereo views",
    Drop.SUBTITLES: "subtitles",
}

Codec = Annotated[
    str | None, typer.Option(help="A video's encoder, such as libx265 or ffv1. Default: its own.")
]
Crf = Annotated[int | None, typer.Option(min=0, help="Its loss: lower is finer. Default: 18.")]
Fps = Annotated[
    str | None, typer.Option(help="Frames a second, for a video made of a folder. Default: 25.")
]
Drops = Annotated[
    list[Drop] | None, typer.Option(help="What a video's result may go without. It may repeat.")
]


@dataclass(frozen=True)
class VideoFlags(FlagGroup):
    """Each field is a flag of every command that takes an image."""

    _: KW_ONLY
    codec: Codec = None
    crf: Crf = None
    fps: Fps = None
    drop: Drops = None

    def check(self, reads_video: bool, writes_video: bool) -> None:
        """Refuse a flag that would have no effect."""
        if (self.codec or self.crf is not None) and not writes_video:
            raise InvalidInputError("--codec and --crf are for writing a video. Leave them out.")
        if self.fps and (reads_video or not writes_video):
            raise InvalidInputError("--fps is for making a video of a folder. Leave it out.")
        if self.drop and not (reads_video or writes_video):
            raise InvalidInputError("--drop is for a video. Leave it out.")

    def drops(self, what: Drop) -> bool:
        return what in (self.drop or ())

    def refuse_losing(self, lost: Iterable[Drop], where: str, cure: str = "") -> None:
        """Raise `InvalidInputError` unless all that would be lost has been given up."""
        if unasked := sorted({what for what in lost if not self.drops(what)}):
            things = " and ".join(_DESCRIPTIONS[what] for what in unasked)
            flags = " ".join(f"--drop {what}" for what in unasked)
            detail = f"The {things} would be lost in {where}. {cure or 'Give'} {flags}."
            raise InvalidInputError(detail, code="unwritable_result")

    @property
    def rate(self) -> Fraction:
        if nominal := _NTSC_RATES.get(self.fps or ""):
            return Fraction(1000 * nominal, 1001)
        try:
            above, _, below = (self.fps or str(_DEFAULT_FPS)).partition("/")
            rate = Fraction(float(above) / float(below or 1)).limit_denominator(1001)
        except (ValueError, ArithmeticError):
            rate = Fraction(0)
        if not _LEAST_FPS <= rate <= _MOST_FPS:
            detail = f"--fps must be a number from 0.001 to {_MOST_FPS}, such as 30 or 30000/1001."
            raise InvalidInputError(detail, code="invalid_option")
        return rate


def is_video(path: Path) -> bool:
    return path.suffix.lower() in (*CONTAINERS, *_ONLY_READ.split())


def names_a_video(output: Path | None) -> bool:
    return bool(output and output.suffix.lower() in CONTAINERS and not output.is_dir())
