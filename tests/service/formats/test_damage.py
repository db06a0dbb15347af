"""Whatever happens to a file, it is read or refused; nothing else is raised."""

import struct
import zlib

import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_array_equal
from PIL import Image

from gridwarp import InvalidInputError, RequestError
from gridwarp.contract.options import WarpOptions
from gridwarp_service.formats import probe_field, probe_image
from tests.service.formats.files import (
    exif_block,
    flo_file,
    hdf5_file,
    kitti_file,
    noise,
    npy_file,
    npz_file,
    pfm_file,
    pil_file,
    png_file,
    tiff_file,
)

FLOW = noise((5, 7, 2), np.float32)
PALETTE = Image.fromarray(noise((5, 7, 3))).quantize(4)
METADATA = {"exif": exif_block(6), "icc_profile": bytes(16) + b"RGB "}
FILES = {
    "png": png_file(noise((5, 7, 3))),
    "jpeg": pil_file(noise((17, 19, 3)), "JPEG"),
    "progressive": pil_file(noise((17, 19, 3)), "JPEG", progressive=True),
    "npy": npy_file(FLOW),
    "npz": npz_file(image=FLOW),
    "deflated": npz_file(np.savez_compressed, image=FLOW),
    "flo": flo_file(FLOW),
    "pfm": pfm_file(FLOW[..., 0]),
    "kitti": kitti_file(FLOW),
    "components": npz_file(u=FLOW[..., 0], v=FLOW[..., 1]),
    "safetensors": safetensors.numpy.save({"image": FLOW}),
    "labels": pil_file(PALETTE, "PNG", transparency=1, **METADATA),
    "metadata": pil_file(noise((8, 8)), "JPEG", **METADATA),
    "tiff": pil_file(noise((5, 7, 4)), "TIFF", compression="tiff_lzw", **METADATA),
    "pages": tiff_file(noise((5, 5, 7)), metadata=None),
    "shaped": tiff_file(noise((5, 5, 7)), compression="zlib"),
    "webp": pil_file(noise((5, 7, 4)), "WEBP", **METADATA),
    "avif": pil_file(noise((5, 7, 3)), "AVIF"),
    "gif": pil_file(PALETTE, "GIF"),
    "bmp": pil_file(noise((5, 7, 3)), "BMP"),
}


def probe(name, content):
    if name in ("flo", "kitti", "components", "hdf5"):
        return probe_field(memoryview(content), "flow", image_size=(5, 7))
    return probe_image(memoryview(content), "flow", WarpOptions(mode="nearest"))


def attempt(name, content):
    """Return the decoded values, or the error that refuses the file."""
    try:
        probed = probe(name, content)
        return probed.load() if probed.nbytes < 2**24 else None
    except RequestError as refusal:
        return refusal


@pytest.mark.parametrize("name", FILES)
def test_truncated_file_is_refused_unless_every_value_arrived(name):
    whole = probe(name, FILES[name]).load()
    for length in range(len(FILES[name])):
        outcome = attempt(name, FILES[name][:length])
        if isinstance(outcome, RequestError):
            assert "`flow`" in outcome.detail
        else:
            assert_array_equal(outcome, whole)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", FILES)
def test_corrupt_file_is_read_or_refused(name):
    rng = np.random.default_rng(0)
    refusals = []
    for _ in range(300):
        content = np.frombuffer(FILES[name], np.uint8).copy()
        content[rng.integers(len(content), size=2)] = rng.integers(256, size=2)
        if isinstance(outcome := attempt(name, content.tobytes()), RequestError):
            refusals.append(outcome.detail)
    assert refusals
    assert all("`flow`" in detail for detail in refusals)


def test_damaged_hdf5_is_refused():
    content = hdf5_file(flow=FLOW)
    for damaged in (content[:-1], content[:-40] + bytes(40)):
        assert attempt("hdf5", damaged).code == "damaged_file"


@pytest.mark.parametrize("rounds", [3, pytest.param(200, marks=pytest.mark.slow)])
def test_corrupt_hdf5_is_read_or_refused(rounds):
    rng, whole = np.random.default_rng(0), np.frombuffer(hdf5_file(flow=FLOW), np.uint8)
    refusals = []
    for _ in range(rounds):
        content = whole.copy()
        content[rng.integers(len(content), size=30)] = rng.integers(256, size=30)
        if isinstance(outcome := attempt("hdf5", content.tobytes()), RequestError):
            refusals.append(outcome.detail)
    assert refusals
    assert all("`flow`" in detail for detail in refusals)


def with_size(name, old, new, layout):
    return FILES[name].replace(struct.pack(layout, *old), struct.pack(layout, *new), 1)


def png_claiming(side):
    header = b"IHDR" + struct.pack(">II", side, side) + FILES["png"][24:29]
    return FILES["png"][:12] + header + struct.pack(">I", zlib.crc32(header)) + FILES["png"][33:]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("png", png_claiming(50_000)),
        ("npy", FILES["npy"].replace(b"(5, 7, 2), }      ", b"(5000, 7000, 2), }")),
        ("npy", FILES["npy"].replace(b"(5, 7, 2), }  ", b"(-5, -7, 2), }")),
        ("npy", FILES["npy"] + b"more"),
        ("jpeg", with_size("jpeg", (17, 19), (9000, 9000), ">HH")),
        ("gif", with_size("gif", (7, 5), (9000, 9000), "<HH")),
        ("bmp", with_size("bmp", (7, 5), (9000, 9000), "<ii")),
        ("tiff", with_size("tiff", (256, 3, 1, 7), (256, 4, 1, 10**7), "<HHII")),
        ("pfm", FILES["pfm"].replace(b"7 5", b"70000 50000")),
        ("safetensors", FILES["safetensors"].replace(b"[5,7,2]", b"[99999]")),
        ("safetensors", struct.pack("<Q", 2**32 - 1) + FILES["safetensors"][8:]),
        ("flo", b"PIEH" + struct.pack("<ii", 2**31 - 1, 2**31 - 1) + FLOW.tobytes()),
        ("flo", b"PIEH" + struct.pack("<ii", -7, -5) + FLOW.tobytes()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_lying_header_is_refused_before_decoding(name, content):
    with pytest.raises(InvalidInputError, match="`flow` is a damaged"):
        probe(name, content)
