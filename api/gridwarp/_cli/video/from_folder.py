"""Run an op over a folder's pictures, and make a clip of the results."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video.reformatter import ColorRange
from numpy.typing import NDArray

from gridwarp._cli.folders import Row, one_each
from gridwarp._cli.video.calls import (
    NOT_FOR_VIDEO,
    FrameCalls,
    blaming,
    in_order,
    refuse_flags,
    targets_of,
)
from gridwarp._cli.video.encoding import Encoder, Encoding, Timing
from gridwarp._cli.video.flags import VideoFlags
from gridwarp._cli.video.recording import Recording, is_opaque
from gridwarp._client.sending import CallSender
from gridwarp._results.files import open_picture, read_image
from gridwarp._video.appearance import BT709, BT2020, Appearance, Colours
from gridwarp._video.pixels import rgb_format_of, size_of
from gridwarp.contract.errors import InvalidInputError
from gridwarp.contract.ops import Op
from gridwarp.contract.pictures import png

_LOSSLESS = "ffv1"
_COLOUR_CHUNKS = b"iCCP", b"cICP", b"gAMA", b"cHRM"


def record_folder(
    op: Op,
    rows: Sequence[Row],
    shared: Mapping[str, Any],
    options: Mapping[str, Any],
    flags: VideoFlags,
    service: AbstractContextManager[CallSender],
    output: Path,
    concurrency: int,
) -> None:
    given = {**options, **shared, **rows[0].files}
    refuse_flags((*NOT_FOR_VIDEO, *targets_of(op)), given, "a video")
    columns = one_each(op, options, len(rows), "files")
    columns |= {part: [row.files[part] for row in rows] for part in rows[0].files}
    encoders, rate = Encoder.candidates(output, "", flags), flags.rate

    def work(index: int) -> av.VideoFrame:
        with blaming(rows[index].leader):
            pixels, own_codes = _picture(calls, index)
            if own_codes != codes:
                detail = (
                    f"Its colours are tagged unlike {rows[0].leader}'s. Give frames of one kind."
                )
                raise InvalidInputError(detail, code="batch_mismatch")
            return recording.frame_of(pixels)

    with Recording(output) as recording, service as sender:
        calls = FrameCalls(op, sender, shared, options, columns)
        with blaming(rows[0].leader):
            first, codes = _picture(calls, 0)
        wanted, timing = _describe(first, codes, encoders[0]), Timing(rate, 1 / rate, len(rows))
        recording.start(Encoding.plan(encoders, wanted, timing, is_opaque(first)), wanted.format)
        frames = in_order(work, range(len(rows)), concurrency)
        for number, frame in enumerate(calls.with_progress(frames, len(rows))):
            recording.add(frame, number / rate, (number + 1) / rate)


def _picture(calls: FrameCalls, index: int) -> tuple[NDArray[Any], bytes]:
    """Give a result as RGB or RGBA, with the numbers of its primaries and curve if it has them.

    Colours that only a profile describes are converted to sRGB, as players do not read one.
    """
    file = calls.send(index, is_draft=True, format="png").files[0].content
    chunks = {each.kind: each.content for each in png.read_chunks(memoryview(file))}
    codes = bytes(chunks.get(b"cICP", b"")[:2])
    if b"acTL" in chunks:
        raise InvalidInputError("It is an animation, and a frame is one picture. Leave it out.")
    again = calls.geometry.even_sides(open_picture("png", file).size, None)
    if not codes and chunks.keys() & _COLOUR_CHUNKS:
        again["colorspace"] = "srgb"
    file = calls.send(index, True, format="png", **again).files[0].content if again else file
    image = open_picture("png", file)
    if image.mode == "P" or "transparency" in image.info:
        return np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB")), codes
    pixels = np.atleast_3d(read_image("png", file))
    if pixels.shape[2] < 3:  # Grey, perhaps with alpha.
        pixels = np.dstack([pixels[..., :1], pixels[..., :1], pixels])
    return pixels, codes


def _describe(pixels: NDArray[Any], codes: bytes, encoder: Encoder) -> Appearance:
    """Choose 4:2:0, which every player takes, or for a lossless encoder the pictures' own RGB."""
    primaries, curve = codes or (BT709, BT709)
    colours = Colours(BT2020 if primaries == BT2020 else BT709, ColorRange.MPEG, primaries, curve)
    how = Appearance(size_of(pixels), "yuv420p", colours)
    if encoder.name == _LOSSLESS:
        return how.in_rgb(rgb_format_of(pixels))
    return how.in_420(pixels.shape[2] == 4, bits=8 if pixels.itemsize == 1 else 10)
