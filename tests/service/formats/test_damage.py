"""Whatever happens to a file, it is read or refused; nothing else is raised."""

import struct
import zlib

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gridwarp import InvalidInputError, RequestError
from gridwarp_service._formats import probe_field, probe_image
from tests.service.formats.files import (
    flo_file,
    noise,
    npy_file,
    npz_file,
    pil_file,
    png_file,
)

FLOW = noise((5, 7, 2), np.float32)
FILES = {
    "png": png_file(noise((5, 7, 3))),
    "jpeg": pil_file(noise((17, 19, 3)), "JPEG"),
    "progressive": pil_file(noise((17, 19, 3)), "JPEG", progressive=True),
    "npy": npy_file(FLOW),
    "npz": npz_file(image=FLOW),
    "deflated": npz_file(np.savez_compressed, image=FLOW),
    "flo": flo_file(FLOW),
}


def probe(name, content):
    if name == "flo":
        return probe_field(memoryview(content), "upload", image_size=(5, 7))
    return probe_image(memoryview(content), "upload")


def attempt(name, content):
    """The values, or the refusal."""
    try:
        probed = probe(name, content)
        return probed.load() if probed.nbytes < 2**24 else None
    except RequestError as refusal:
        return refusal


@pytest.mark.parametrize("name", FILES)
def test_truncated_file_is_refused_unless_every_value_arrived(name):
    whole = attempt(name, FILES[name])
    for length in range(len(FILES[name])):
        outcome = attempt(name, FILES[name][:length])
        if isinstance(outcome, RequestError):
            assert "`upload`" in outcome.detail
        else:
            assert_array_equal(outcome, whole)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", FILES)
def test_corrupt_file_is_read_or_refused(name):
    rng = np.random.default_rng(0)
    refusals = []
    for _ in range(1000):
        content = np.frombuffer(FILES[name], np.uint8).copy()
        content[rng.integers(len(content), size=2)] = rng.integers(256, size=2)
        if isinstance(outcome := attempt(name, content.tobytes()), RequestError):
            refusals.append(outcome.detail)
    assert refusals
    assert all("`upload`" in detail for detail in refusals)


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
        ("flo", b"PIEH" + struct.pack("<ii", 2**31 - 1, 2**31 - 1) + FLOW.tobytes()),
        ("flo", b"PIEH" + struct.pack("<ii", -7, -5) + FLOW.tobytes()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_lying_header_is_refused_before_decoding(name, content):
    with pytest.raises(InvalidInputError, match="`upload` is a damaged"):
        probe(name, content)
