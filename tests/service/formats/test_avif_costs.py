"""An AVIF is admitted by the size of its picture, so it may not hold far more than that."""

import struct
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from gridwarp import InvalidInputError
from gridwarp_service.formats import avif
from tests.service.formats.awkward import avif_parts, grid_avif
from tests.service.formats.files import noise, pil_file, read_image, read_pixels
from tests.service.forms import assert_problem, post

TILE = pil_file(noise((64, 64, 3)), "AVIF")
CODING, STREAM = avif_parts(TILE)
PADDING = b"\x7a\x00"  # An empty unit.
TOO_LARGE = "far larger than its picture"


def flat(side):
    return pil_file(np.zeros((side, side, 3), np.uint8), "AVIF", speed=10)


def understated(file):
    at = file.index(b"ispe") + 8
    return file[:at] + struct.pack(">II", 64, 64) + file[at + 8 :]


def tiles(stream=STREAM, tile=(64, 64), size=(64, 64), **layout):
    return grid_avif(CODING, stream, tile, size, **layout)


def with_empty_pieces(file):
    """Rewrite the `iloc` table so that the first item has 65,535 extents of no bytes."""
    at = file.index(b"iloc") + 8
    return file[:at] + b"\0" + file[at + 1 : at + 10] + b"\xff\xff" + file[at + 12 :]


def with_references(file, count):
    """Add `count` references to items that the file lacks."""
    more = struct.pack(
        f">I4s{count + 2}H", 12 + 2 * count, b"dimg", 9, count, *range(10, 10 + count)
    )
    file = bytearray(file)
    for at in (file.index(b"meta") - 4, file.index(b"iref") - 4):
        struct.pack_into(">I", file, at, int.from_bytes(file[at : at + 4]) + len(more))
    end = file.index(b"iprp") - 4
    return bytes(file[:end] + more + file[end:])


FILES = {
    "frame": (lambda: understated(flat(2100)), TOO_LARGE),
    "tile": (lambda: tiles(tile=(8192, 8192)), TOO_LARGE),
    "tiles": (lambda: tiles(avif_parts(flat(512))[1], across=32, size=(2048, 64)), TOO_LARGE),
    "frames": (lambda: tiles(STREAM * 2000), TOO_LARGE),
    "shared bytes": (lambda: tiles(STREAM + bytes(10**5), across=250, size=(16000, 64)), TOO_LARGE),
    "units": (lambda: tiles(PADDING * 20_000 + STREAM), "over 16,384 units"),
    "pieces": (lambda: tiles(pieces=1000), "pieces of one of its items overlap"),
    "empty pieces": (lambda: with_empty_pieces(tiles()), "more pieces than it describes"),
    "tables": (lambda: tiles(pieces=20_000), "over 128 KiB"),
    "entries": (lambda: with_references(tiles(), 60_000), "over 8,192 entries"),
}


@pytest.mark.parametrize(("make", "cause"), FILES.values(), ids=FILES)
def test_it_is_refused_from_its_headers(make, cause):
    with pytest.raises(InvalidInputError, match=cause):
        read_image(make())


def test_the_server_names_the_cause(server):
    reply = post(server, "resize", image=understated(flat(2100)), scale=1)
    assert_problem(reply, 422, "damaged_file", TOO_LARGE)


def test_tiles_may_share_their_bytes_and_overhang_the_picture():
    pixels = read_pixels(tiles(across=40, size=(2500, 64)))
    # Chroma is interpolated across the seams.
    columns = [x for x in range(2498) if 2 <= x % 64 < 62]
    assert pixels.shape == (64, 2500, 3)
    assert_array_equal(pixels[:, columns], np.tile(read_pixels(TILE), (40, 1))[:, columns])


# Two grey frames of 96×64 from video encoders, whose headers are longer than a still picture's.
# A later frame with a size of its own counts as the most that its fields can describe.
VIDEOS = {
    "libaom, with timing and frame ids": (
        "12000a1e040000000400000065780000000a530000035f915f90bb2dfff81fff3008"
        "32111000fcfc010009f800001200001001b9fd",
        "1200322a30067e7f0180204000000000000000000000000000000000000000000000"
        "a80000005000000000993990",
        (96 * 64, 96 * 64),
    ),
    "SVT-AV1, coded at half size": (
        "12000a0a000000032dffc6af9804321312017bf002f001f4b400820410000002002fc0",
        "1200321131020009256dbb1800000200000800add0",
        (48 * 32, 2**7 * 2**6),
    ),
    "SVT-AV1, in a sequence of 16384×8704": (
        "12000a0c000000fb77fff87fc6af98043213120005f00fc8b4008204100000020028f40bc0",
        "1200321131020009256dba8c0000010000040093f4",
        (96 * 64, 2**14 * 2**14),
    ),
}


@pytest.mark.parametrize(("first", "second", "pixels"), VIDEOS.values(), ids=VIDEOS)
def test_a_frame_counts_by_its_own_size(first, second, pixels):
    frames = [memoryview(bytes.fromhex(frame)) for frame in (first, second)]
    assert avif.count_av1_pixels(frames[:1]) == pixels[0]
    assert avif.count_av1_pixels(frames) == sum(pixels)


def test_broken_exif_tags_write_nothing_to_the_log():
    (exif := Image.Exif())[270] = "a" * 3000
    sound = exif.tobytes().removeprefix(b"Exif\0\0")
    tags = b"".join(struct.pack(">HHII", 1000 + n, 7, 9999, 8) for n in range(200))
    broken = (b"MM\0*" + struct.pack(">IH", 8, 200) + tags).ljust(len(sound), b"\0")
    file = pil_file(noise((8, 8, 3)), "AVIF", exif=exif).replace(sound, broken)
    assert broken in file
    # In a process of its own, because pytest replaces the filters on warnings.
    script = "import sys, gridwarp_service.formats as f; f.probe_image(sys.stdin.buffer.read())"
    run = subprocess.run([sys.executable, "-c", script], input=file, capture_output=True)
    assert (run.returncode, run.stderr) == (0, b"")
