"""Small calibration files that stand for huge ones are refused before they take memory."""

import io
import struct
import time
import tracemalloc
import zipfile

import numpy as np
import pytest

from gridwarp_kernels.geometry import (
    MAX_CALIBRATION_BYTES,
    CameraChoice,
    GeometryError,
    read_cameras,
)
from tests.calibrations import ENTRIES, FILES, LENS, MATRIX, npz, stored


def read_camera(file, label):
    return read_cameras({label: file}, CameraChoice())[0]


def understating(compression):
    """An npz whose one entry inflates to 32 MiB, and says that it has 200 bytes."""
    with zipfile.ZipFile(file := io.BytesIO(), "w", compression, compresslevel=1) as archive:
        archive.writestr("K.npy", bytes(2**25))
    return file.getvalue().replace(struct.pack("<I", 2**25), struct.pack("<I", 200))


COSTLY = {
    "empty rows": (lambda: npz(K=np.zeros((10**7, 0)), D=LENS), r"shape \(10000000, 0\)"),
    "deflated": (lambda: understating(zipfile.ZIP_DEFLATED), "Bad CRC"),
    "bzip2": (lambda: understating(zipfile.ZIP_BZIP2), "compression that NumPy does not use"),
    "entity": (
        lambda: b'<!DOCTYPE a [<!ENTITY e "%b">]><a><K>%b</K></a>' % (b"1 " * 99, b"&e;" * 99_999),
        "DOCTYPE defines entities",
    ),
    "namespace": (
        lambda: (
            b'<a xmlns="%b">%b</a>' % (b"x" * 99_999, b"".join(b"<a%d/>" % n for n in range(999)))
        ),
        "lacks its camera matrix",
    ),
    "deep xml": (lambda: b"<a>" * 250 + b"</a>" * 250, "nested more than 32 deep"),
    "deep yaml": (
        lambda: b"K: [%b]" % ((b"[" * 250 + b"]" * 250 + b",") * 200),
        "more than 32 deep",
    ),
    "deep json": (lambda: b'{"K": ' + b"[" * 99_999, "recursion"),
    "long yaml": (lambda: b"K: [%b]" % (b"1," * 200_000), "over 131,072 values"),
    "tags": (lambda: b"%%TAG ! %b\n---\nK: [%b]" % (b"x" * 99_999, b"!a 1," * 999), "%TAG"),
    "aliases": (
        lambda: (
            b"a0: &a0 [1, 1]\n%bK: *a40"
            % b"".join(b"a%d: &a%d [*a%d, *a%d]\n" % (n + 1, n + 1, n, n) for n in range(40))
        ),
        "not all finite numbers",
    ),
}


@pytest.mark.parametrize(("make", "cause"), COSTLY.values(), ids=COSTLY)
def test_a_costly_file_is_refused_within_a_few_megabytes(make, cause):
    file = make()
    tracemalloc.start()
    try:
        with pytest.raises(GeometryError, match=cause):
            read_camera(file, "camera")
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()


def aliased(key, value, count, *lines):
    """YAML in which many keys stand for one value. `*a3` is 83,521 empty lists."""
    nested = [f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 17}]" for n in range(3)]
    keys = (f"{key(n)}: {value}" for n in range(count))
    return "\n".join([f"a0: &a0 [{'[],' * 17}]", *nested, *lines, *keys]).encode()


SLOW = {
    "open strings": (b'{"/' + b'\\"' * 400_000, "Unterminated"),
    "open comments": (b"{" + b"/* " * 300_000, "cannot be read"),
    "long key": (b"a" * 900_000, "cannot be read"),
    "indents": (b"a:" + (b"\n" + b" " * 90_000) * 10 + b"b", "lacks its camera matrix"),
    "COLMAP cameras": (b"".join(b"%d A 1\n" % n for n in range(90_000)), "over 16,384 cameras"),
    "COLMAP numbers": (b"1 PINHOLE " + b"1 " * 400_000, "not all finite numbers"),
    "ini cameras": (b"[image]\n" + b"".join(b"[%d]\n" % n for n in range(90_000)), "over 16,384"),
    "frames": (b'{"fl_x": 1, "frames": [%b{}]}' % (b"{}," * 90_000), "over 16,384 cameras"),
    "aliased names": (aliased(lambda n: f"K{'_' * n}1", "*a3", 500), "stereo pair"),
    "aliased lenses": (aliased(lambda n: f"coef{n}", "*a3", 2000, "matrix: *a3"), "finite"),
    "aliased frame": (
        aliased(str, 0, 0, "f: &f {fl_x: *a3, file_path: *a3}", f"frames: [{'*f,' * 2000}]"),
        "lacks its `w`",
    ),
}


@pytest.mark.parametrize(("file", "cause"), SLOW.values(), ids=SLOW)
def test_no_file_is_scanned_over_and_over(file, cause):
    start = time.process_time()
    with pytest.raises(GeometryError, match=cause):
        read_camera(file, "camera")
    assert time.process_time() - start < 2


@pytest.mark.parametrize("suffix", [".yml", ".xml", ".json"])
def test_a_file_that_is_full_of_views_is_within_the_limits(suffix):
    corners = np.random.default_rng(0).uniform(0, 640, (500, 54, 2)).astype(np.float32)
    file = stored(suffix, **ENTRIES, image_points=corners)
    assert MAX_CALIBRATION_BYTES / 2 < len(file) <= MAX_CALIBRATION_BYTES
    assert read_camera(file, "camera").matrix == tuple(MATRIX.ravel())


def test_opencvs_compact_mappings_are_passed_over():
    file = FILES["yaml"] + b"boards:\n   - { x:167, size:[ 9, 6 ], at:{ y:1 } }\n"
    assert read_camera(file, "camera") == read_camera(FILES["yaml"], "camera")


def test_a_doctype_that_defines_nothing_is_passed_over():
    file = FILES["xml"].replace(b"<opencv_storage>", b"<!DOCTYPE opencv_storage><opencv_storage>")
    assert read_camera(file, "camera") == read_camera(FILES["xml"], "camera")
