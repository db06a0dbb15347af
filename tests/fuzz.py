"""Mutates small generated files for each of our parsers. `make fuzz` runs it.

A file must give a result or a 4xx, within the caps on time and memory. Each kind is tried in a
process of its own, so that a crash is reported too. A file that fails is kept in out/fuzz.
"""

import argparse
import gzip
import logging
import multiprocessing
import random
import resource
import signal
import sys
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import nibabel
import numpy as np
import psutil
from PIL import Image

from gridwarp import RequestError
from gridwarp.contract.calls import Call
from gridwarp.contract.ops import OPS
from gridwarp_service import ops
from gridwarp_service.settings import Settings
from tests import calibrations
from tests.service.formats import awkward, files, test_damage

SECONDS, BYTES = 5, 2**29
KEPT = Path("out/fuzz")
LIMITS = Settings(max_pixels=2**20, max_array_bytes=2**24)
EXTREMES = [bytes([byte]) * count for byte in (0, 1, 0x7F, 0x80, 0xFF) for count in (1, 2, 4, 8)]
WORDS = [
    b"-1",
    b"1e999",
    b"nan",
    b"9" * 30,
    b"[]",
    b"{}",
    b"null",
    b"[[[[",
    b"&a [*a]",
    b'"',
    b"\n",
]

PHOTO, FLOW = files.noise((24, 24, 3)), files.noise((5, 7, 2), np.float32)
SCAN = awkward.nifti_file(files.noise((3, 4, 5), np.int16), scl_slope=2, qform_code=1)
WARP = awkward.nifti_file(files.noise((3, 4, 2, 1, 3), np.float32), intent_code=1007)
FIELDS = {name: test_damage.FILES[name] for name in ("flo", "kitti", "components", "pfm", "npy")}
IMAGES = {name: file for name, file in test_damage.FILES.items() if name not in FIELDS} | {
    "group 4": files.pil_file(PHOTO[..., 0] > 99, "TIFF", compression="group4"),
    "group 3": files.pil_file(PHOTO[..., 0] > 99, "TIFF", compression="group3"),
    "ycbcr": files.pil_file(
        Image.fromarray(PHOTO[:6]).convert("YCbCr"), "TIFF", compression="packbits"
    ),
    "palette tiff": files.pil_file(Image.fromarray(PHOTO[:6, :6]).quantize(4), "TIFF"),
    "sparse": files.tiff_file(
        iter([PHOTO[:16, :16, 0] // 200, None]),
        shape=(16, 32),
        dtype="u1",
        tile=(16, 16),
        compression="zlib",
    ),
    "12 bits": files.tiff_file(PHOTO[:4, :4, 0] * np.uint16(9), bitspersample=12),
    "time-lapse": files.tiff_file(
        PHOTO[:3, :5, :1].repeat(6, 2), imagej=True, metadata={"axes": "TYX"}
    ),
    "rare sampling": awkward.resampled_jpeg(PHOTO, b"\x31\x11\x11"),
    "cropped avif": awkward.cropped_avif(
        PHOTO[:6, :6] * np.uint16(4), 2, 2, 3, 3, bitspersample=10
    ),
    "bit fields": awkward.bit_field_bmp(files.noise((4, 4), "u2"), (0xF00, 0xF0, 0xF, 0xF000)),
    "png text": awkward.png_with_text(
        PHOTO[:2, :2], "Raw profile type exif", awkward.raw_profile(6), kind=b"tEXt"
    ),
    "nifti": SCAN,
    "nifti 2": awkward.nifti_file(files.noise((3, 4), np.uint32), kind=nibabel.Nifti2Image),
    "gzipped nifti": gzip.compress(SCAN),
}
FIXED = dict(zip(("map1", "map2"), cv2.convertMaps(FLOW, None, cv2.CV_16SC2), strict=True))
FRAME = np.zeros(calibrations.SIZE[::-1], np.uint8)
# By name: the op, the part that is mutated and its file, the other parts, and the options.
KINDS = {
    **{name: ("resize", "image", file, {}, {"scale": 1}) for name, file in IMAGES.items()},
    **{
        name: (
            "warp",
            "flow",
            file,
            {"image": FRAME},
            {"flow_resize": "keep"} | ({"disparity": "left"} if name == "pfm" else {}),
        )
        for name, file in FIELDS.items()
    },
    "fixed point": ("remap", "map", files.npz_file(**FIXED), {"image": FRAME}, {}),
    "nifti field": ("warp", "flow", WARP, {"image": SCAN}, {}),
    **{
        f"{name} calibration": ("reproject", "camera", file, {"image": FRAME}, {"width": 8})
        for name, file in calibrations.FILES.items()
    },
    **{
        f"matrices as {name}": ("transform", "matrix", file, {"image": PHOTO}, {})
        for name, file in {
            "text": b"[[[1, 0, 2.5], [0, 1, 0]]]",
            "npy": files.npy_file(np.eye(3)),
        }.items()
    },
}


class NoFields:
    def find(self, id):
        return None


def mutated(file, draw):
    file = bytearray(file)
    for _ in range(draw.choice([1, 1, 2, 4])):
        at = int(len(file) * draw.random() ** draw.choice([1, 3]))  # Headers come first.
        patch = draw.choice([draw.randbytes(1), draw.choice(EXTREMES), draw.choice(WORDS)])
        match draw.randrange(8):
            case 0:
                del file[at : at + draw.choice([1, 4, len(file)])]
            case 1:
                file[at:at] = patch
            case 2:
                file[at:at] = file[at : at + draw.randrange(64)]
            case _:
                file[at : at + len(patch)] = patch
    return bytes(file)


def attempt(kind, file):
    """All that the front does with a request, around a kernel that gives zeros."""
    op, part, _, others, options = KINDS[kind]
    parts = {name: [each] for name, each in others.items()}
    if part in OPS[op].parts:
        parts[part] = [memoryview(file)]
    else:
        options = options | {part: file}
    [item] = ops.validate(Call.parse(OPS[op], parts, options), LIMITS, NoFields())
    list(ops.find_warnings([item]))
    for source in item.sources:
        if source.recipe:
            list(source.recipe.make(bytearray(source.input.nbytes)))
        else:
            source.input.load()
    if part == "image":
        output = item.result.output
        result = item.result.finish({"out": output.view(bytearray(output.nbytes))})
        for arrays in output.split(result):
            output.encode(arrays, with_note=True)


def try_kind(kind, rounds, seed):
    warnings.simplefilter("ignore")
    logging.getLogger().addHandler(logging.NullHandler())
    attempt(kind, KINDS[kind][2])  # It is sound, and its libraries are loaded.
    cap = psutil.Process().memory_info().rss + BYTES
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 8 * BYTES,) * 2)
    draw, outcomes, path = random.Random(f"{seed} {kind}"), Counter(), KEPT / kind
    for _ in range(rounds):
        path.write_bytes(file := mutated(KINDS[kind][2], draw))
        signal.alarm(SECONDS)
        try:
            attempt(kind, file)
            outcomes["read"] += 1
        except RequestError as refusal:
            outcomes[refusal.status] += 1
        assert 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < cap, "too much memory"
    path.unlink()
    print(f"{kind}: {dict(outcomes)}", flush=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("kinds", nargs="*", default=KINDS)
    parser.add_argument("--rounds", type=int, default=5000, help="for each kind")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    KEPT.mkdir(parents=True, exist_ok=True)
    context = multiprocessing.get_context("forkserver")

    def fails(kind):
        process = context.Process(target=try_kind, args=(kind, options.rounds, options.seed))
        process.start()
        process.join()
        if process.exitcode:
            print(
                f"{kind}: FAILED with the status {process.exitcode}, on {KEPT / kind}", flush=True
            )
        return bool(process.exitcode)

    with ThreadPoolExecutor(2) as pool:
        return any(list(pool.map(fails, options.kinds)))


if __name__ == "__main__":
    sys.exit(main())
