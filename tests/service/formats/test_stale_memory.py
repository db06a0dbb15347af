"""No decoder or encoder hands on a byte that its own request did not write."""

import io
import random
import zlib

import h5py
import imagecodecs
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gridwarp_service.formats.tiff import _checks
from tests.fuzz.mutations import mutated, retagged
from tests.fuzz.replies import reply_to
from tests.fuzz.samples import KINDS
from tests.service.formats import awkward, files

pytestmark = pytest.mark.filterwarnings("ignore")

CLEAR, END = 256, 257
PIXELS = files.noise((24, 24, 3))
PLANES = {"photometric": "rgb", "planarconfig": "separate", "compression": "zlib", "metadata": None}
TIFF = files.tiff_file(PIXELS.transpose(2, 0, 1), **PLANES)
PLANAR_CONFIGURATION = 284


def lzw(codes, *, is_old_style=False):
    """Pack codes as TIFF does, with widths that grow from each Clear."""
    bits, entries = "", 0
    for code in codes:
        spelt = f"{code:0{min(12, max(9, (entries + (not is_old_style)).bit_length()))}b}"
        bits += spelt[::-1] if is_old_style else spelt
        entries = END if code == CLEAR else entries + 1
    order = "little" if is_old_style else "big"
    return np.packbits([bit == "1" for bit in bits], bitorder=order).tobytes()


def hdf5_with_chunk(chunk, **filters):
    with h5py.File(file := io.BytesIO(), "w") as archive:
        array = archive.create_dataset("image", (99, 99), "u1", chunks=(99, 99), **filters)
        array.id.write_direct_chunk((0, 0), chunk)
    return file.getvalue()


@pytest.mark.lengthy
@pytest.mark.parametrize("kind", KINDS)
def test_a_reply_is_the_same_whatever_memory_held_before(kind):
    sound, draw = KINDS[kind][2], random.Random(kind)
    assert isinstance(reply_to(kind, sound), list)
    for _ in range(0 if kind == "hdf5" else 30):  # That one's reader is a new process each time.
        reply = reply_to(kind, mutated(sound, draw))
        assert isinstance(reply, list) or reply[0] in (413, 415, 422)


@pytest.mark.parametrize(
    ("values", "keeps_old"),
    [([3], False), ([0], False), ([4], False), ([1, 1], False), ([1], True)],
)
def test_doubt_about_a_tiffs_planes_is_refused(values, keeps_old):
    status, detail = reply_to("tiff", retagged(TIFF, (PLANAR_CONFIGURATION, values, keeps_old)))
    assert status == 422
    assert "PlanarConfiguration must be 1 or 2" in detail


def test_that_tag_is_passed_over_where_it_leaves_no_doubt():
    grey = retagged(files.tiff_file(PIXELS[..., 0]), (PLANAR_CONFIGURATION, [0], False))
    assert_array_equal(files.read_pixels(grey), PIXELS[..., :1])
    assert_array_equal(files.read_pixels(retagged(TIFF, (PLANAR_CONFIGURATION, [2], True))), PIXELS)


def test_what_a_library_leaves_unfilled_is_black(monkeypatch):
    monkeypatch.setattr(_checks, "_check_planes", lambda page, part: None)
    decoded, _ = reply_to("tiff", retagged(TIFF, (PLANAR_CONFIGURATION, [3], False)))
    assert decoded == (PIXELS * np.uint8([1, 0, 0])).tobytes()

    monkeypatch.setattr(imagecodecs, "png_decode", lambda file, out: out)
    decoded, _ = reply_to("png", files.png_file(PIXELS))
    assert decoded == bytes(PIXELS.nbytes)


@pytest.mark.parametrize("fill_order", [1, 2])
def test_an_lzw_code_cannot_reach_into_an_earlier_files_table(fill_order):
    strip = lzw([CLEAR, 300, 0, 258, END])
    strip = imagecodecs.bitorder_decode(strip) if fill_order == 2 else strip
    file = awkward.plain_tiff(strip, 1, 4, t258=8, t259=5, t262=1, t266=fill_order)
    status, detail = reply_to("tiff", file)
    assert status == 422
    assert "LZW code refers to a table that is still empty" in detail


@pytest.mark.parametrize("is_old_style", [False, True])
def test_the_lzw_check_finds_every_clear_code(is_old_style):
    draw = random.Random(0)
    for _ in range(20):
        lengths = draw.choices([0, 1, 9, 252, 253, 254, 255, 256, 766, 767, 1791, 3838], k=4)
        runs = [[CLEAR, *draw.choices(range(256), k=length)] for length in lengths]
        sound = lzw([code for run in runs for code in run], is_old_style=is_old_style)
        assert len(imagecodecs.lzw_decode(sound)) == sum(lengths)
        _checks.check_lzw(sound)
        draw.choice(runs).insert(1, draw.randrange(258, 512))
        with pytest.raises(ValueError, match="still empty"):
            _checks.check_lzw(lzw([c for run in runs for c in run], is_old_style=is_old_style))


def test_a_fax_tile_that_ends_inside_a_row_is_refused():
    # A white row, then 2 white and 2 black pixels, then the end of the block.
    codes = np.packbits([bit == "1" for bit in "1" + "001011111" + "000000000001" * 2 + "0" * 64])
    status, detail = reply_to("tiff", awkward.one_tile(codes.tobytes(), 32))
    assert status == 422
    assert "end before its last row" in detail


def test_a_jpeg_that_libjpeg_refuses_goes_to_no_other_decoder(monkeypatch):
    tried = []
    monkeypatch.setattr(imagecodecs, "ljpeg_decode", lambda *_, **__: tried.append(True))
    file = bytearray(KINDS["lossless jpeg tiff"][2])
    file[file.index(b"\xff\xc4") + 5] = 200  # More codes of one bit than there can be.
    assert reply_to("tiff", bytes(file))[0] == 422
    assert not tried


@pytest.mark.parametrize(
    ("chunk", "filters", "status", "cause"),
    [
        (zlib.compress(b"abc"), {"compression": "gzip"}, 422, "ends early"),
        pytest.param(b"\2abc", {"compression": "lzf"}, 422, "early", marks=pytest.mark.lengthy),
        pytest.param(b"abc", {"shuffle": True}, 422, "ends early", marks=pytest.mark.lengthy),
        pytest.param(b"abc", {"scaleoffset": 0}, 415, "scaleoffset", marks=pytest.mark.lengthy),
    ],
    ids=["gzip", "lzf", "shuffle", "scaleoffset"],
)
def test_a_short_hdf5_chunk_is_not_made_up_from_the_heap(chunk, filters, status, cause):
    reply = reply_to("hdf5", hdf5_with_chunk(chunk, **filters))
    assert reply[0] == status
    assert cause in reply[1]


@pytest.mark.lengthy
@pytest.mark.parametrize("compression", [None, "gzip", "lzf"])
def test_whole_hdf5_chunks_are_read(compression):
    with h5py.File(file := io.BytesIO(), "w") as archive:
        filters = {"compression": compression, "shuffle": True, "fletcher32": True}
        archive.create_dataset("image", data=PIXELS // 200, chunks=(16, 16, 2), **filters)
    assert_array_equal(files.read_pixels(file.getvalue()), PIXELS // 200)
