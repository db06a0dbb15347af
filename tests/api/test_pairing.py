"""Which files of two folders belong together, by their names as data sets and tools give them."""

import hashlib
from pathlib import Path

import pytest

from gridwarp import InvalidInputError
from gridwarp._cli.pairing import Pairing, SkippedFrame

FIRST, LAST = SkippedFrame.FIRST, SkippedFrame.LAST


def named(pattern, numbers):
    return [pattern.format(number, number + 1) for number in numbers]


def frames(*numbers):
    return named("frame_{:04}.png", numbers)


def flows(*numbers):
    return named("flow_{:04}.flo", numbers)


def pairs(*numbers):
    return named("{:04}_{:04}.flo", numbers)


HASHES = sorted(f"{hashlib.sha256(bytes([n])).hexdigest()[:12]}.jpg" for n in range(40))
TIMES = ["1305031102.911214", "1305031102.943211", "1305031102.979231", "1305031103.011215"]


@pytest.fixture
def fill(tmp_path, monkeypatch):
    """Makes a folder for each part, from a list of names or from words."""
    monkeypatch.chdir(tmp_path)

    def fill(**listings):
        for part, names in listings.items():
            Path(part).mkdir()
            for name in names.split() if isinstance(names, str) else names:
                Path(part, name).touch()
        return {part: Path(part) for part in listings}

    return fill


def pair(folders, skip=None, by_position=False):
    return [
        [file.name for file in row.values()] for row in Pairing(skip, by_position).pair(folders)
    ]


ORDINARY = {
    "other words": (frames(7, 8, 9), flows(7, 8, 9), None),
    "other padding": (frames(9, 10, 11), named("{}.npy", [9, 10, 11]), None),
    "one gap in both": (frames(2, 9, 10), flows(2, 9, 10), None),
    "Sintel, warped": (frames(1, 2, 3, 4), named("frame_{:04}.flo", [1, 2, 3]), FIRST),
    "Sintel, splatted": (frames(1, 2, 3, 4), named("frame_{:04}.flo", [1, 2, 3]), LAST),
    "named after the later frame": (frames(1, 2, 3, 4), flows(2, 3, 4), FIRST),
    "key frames": (frames(2, 9, 10, 14), flows(2, 9, 10), FIRST),
    "backward flows": (frames(1, 2, 3, 4), flows(2, 3, 4), LAST),
    "KITTI": (named("{:06}_11.png", range(9, 13)), named("{:06}_10.png", range(9, 13)), None),
    "FlyingChairs": (named("{:05}_img2.ppm", [1, 2, 4]), named("{:05}_flow.flo", [1, 2, 4]), None),
    "FlyingThings": (
        named("{:04}.png", [6, 7, 8]),
        named("OpticalFlowIntoFuture_{:04}_L.pfm", [6, 7, 8]),
        None,
    ),
    "Spring": (
        named("frame_left_{:04}.png", [1, 2, 3]),
        named("flow_FW_left_{:04}.flo5", [1, 2]),
        FIRST,
    ),
    "Middlebury": (["frame10.png", "frame11.png"], ["flow10.flo"], FIRST),
    "one file each": (["frame11.png"], ["flow10.flo"], None),
    "pairs, warped": (frames(5, 6, 7, 8), pairs(5, 6, 7), FIRST),
    "pairs, splatted": (frames(5, 6, 7, 8), pairs(5, 6, 7), LAST),
    "pairs and their later frames": (frames(6, 7, 8), pairs(5, 6, 7), None),
    "pairs from 0": (frames(1, 2, 3, 4), pairs(0, 1, 2), FIRST),
    "to one frame": (frames(5, 6, 7), named("4_to_{}.flo", [5, 6, 7]), None),
    "from 1 and from 0": (frames(1, 2, 3), flows(0, 1, 2), None),
    "from 0 and from 1": (frames(0, 1, 2), flows(1, 2, 3), None),
    "from 1 and from 0, one fewer": (frames(1, 2, 3, 4), flows(0, 1, 2), FIRST),
    "every fifth": (frames(0, 5, 10, 15), flows(0, 5, 10), FIRST),
    "every fifth, counted": (frames(*range(0, 40, 5)), flows(*range(8)), None),
    "an excerpt, counted": (frames(100, 101, 102), flows(0, 1, 2), None),
    "times": ([f"{t}.png" for t in TIMES], [f"{t}.flo" for t in TIMES[:-1]], FIRST),
    "times, counted": ([f"{t}.png" for t in TIMES], flows(0, 1, 2, 3), None),
    "milliseconds, counted": (frames(0, 33, 67, 100), flows(0, 1, 2, 3), None),
    "number and time": (["7_0.23.png", "8_0.27.png", "9_0.30.png"], flows(7, 8, 9), None),
    "scans": (["s1_T1.nii.gz", "s3_T1.nii"], ["s1_1Warp.nii.gz", "s3_1Warp.nii.gz"], None),
    "a suffix added": (["a.png", "b.jpg"], ["a.png.flo", "b.jpg.flo"], None),
    "scenes": (["a_img_1.png", "b_img_1.png"], ["a_flow_1.flo", "b_flow_1.flo"], None),
    "in another order": (["a.png", "a_b.png"], ["a_flow.flo", "a_b_flow.flo"], None),
    "nothing shared": (["cat.png", "dog.png"], ["east.flo", "west.flo"], None),
    "words, counted": (["cat.png", "dog.png", "eel.png"], flows(0, 1, 2), None),
}


@pytest.mark.parametrize(("images", "fields", "skip"), ORDINARY.values(), ids=ORDINARY)
def test_an_ordinary_layout_is_paired(fill, images, fields, skip):
    served = images[1:] if skip is FIRST else images[: len(fields)]
    expected = [list(row) for row in zip(served, fields, strict=True)]
    assert pair(fill(image=images, flow=fields), skip) == expected


def test_hashes_are_not_taken_for_numbers(fill):
    assert [flow for _, flow in pair(fill(image=HASHES, flow=flows(*range(40))))] == flows(
        *range(40)
    )


@pytest.mark.parametrize(
    ("images", "fields", "skip", "first"),
    [
        ("a.png b.png c.png", "a.flo c.flo d.flo", None, "image/b.png lines up with flow/c.flo"),
        ("a.png b.png c.png", "b.flo c.flo d.flo", None, "image/a.png lines up with flow/b.flo"),
        ("a.png b.png c.png", "a.flo x.flo y.flo", None, "image/b.png lines up with flow/x.flo"),
        ("imgA imgB imgC", "flowA flowC flowD", None, "imgB lines up with flow/flowC"),
        ("a.nii.gz b.nii.gz", "a_warp.nii.gz c_warp.nii.gz", None, "b.nii.gz lines up"),
        ("a.png b.jpg c.png", "a.png.flo c.png.flo d.jpg.flo", None, "b.jpg lines up"),
        ("a.jpg a.png", "a.flo b.flo", None, "a.jpg lines up"),
        ("a_1 a_2 b_1", "a_1 b_1 b_2", None, "a_2 lines up with flow/b_1"),
        (["cover.png", *frames(1, 2, 3)], flows(1, 2, 3, 4), None, "cover.png lines up"),
        (frames(1, 2, 3), flows(1, 3, 4), None, "frame_0002.png lines up with flow/flow_0003"),
        (frames(1, 2, 4), flows(1, 2, 3), None, "frame_0004.png lines up with flow/flow_0003"),
        (frames(1, 3), flows(1, 2), None, "frame_0003.png lines up"),
        (frames(1, 2, 3), flows(2, 3, 4), None, "frame_0001.png lines up"),
        (frames(2, 3, 4), flows(1, 2, 3), None, "frame_0002.png lines up"),
        (frames(1, 2, 3), flows(7, 8, 9), None, "frame_0001.png lines up"),
        (frames(0, 5, 10), flows(0, 10, 20), None, "frame_0005.png lines up"),
        (frames(1, 2, 3, 4, 5), flows(1, 2, 4, 5), FIRST, "frame_0003.png lines up"),
        (frames(1, 2, 3, 4, 5), flows(1, 2, 4, 5), LAST, "frame_0003.png lines up"),
        (frames(1, 2, 4, 5), pairs(1, 2, 4), FIRST, "frame_0004.png lines up with flow/0002_0003"),
        (frames(1, 2, 4, 5), flows(1, 2, 4), FIRST, "gap between image/frame_0002.png and"),
        (frames(1, 3, 4), pairs(1, 2, 3), None, "frame_0003.png lines up"),
        (frames(1, 2, 3, 4), flows(0, 1, 3, 4), None, "gap between flow/flow_0001.flo and"),
        (frames(1, 2, 4, 5), flows(0, 1, 2, 3), None, "gap between image/frame_0002.png and"),
        (frames(100, 105, 115), flows(0, 1, 2), None, "gap between image/frame_0105.png and"),
        ("cat dog eel", flows(1, 2, 4), None, "gap between flow/flow_0002.flo and flow_0004.flo"),
    ],
)
def test_the_first_conflict_is_named_with_its_cure(fill, images, fields, skip, first):
    folders = fill(image=images, flow=fields)
    with pytest.raises(InvalidInputError, match=f"{first}.*--by-position"):
        pair(folders, skip)
    assert len(pair(folders, skip, by_position=True)) == len(list(Path("flow").iterdir()))


@pytest.mark.parametrize(
    ("fields", "skip", "words"),
    [
        (flows(1, 2, 4, 5), None, "frame_0003.png lines up with flow/flow_0004.flo"),
        (flows(1, 3), None, "frame_0002.png lines up with flow/flow_0003.flo"),
        (flows(1, 2, 3, 4), None, "flow. Say which frame has none"),
        (flows(2, 3, 4, 5), None, "flow. Say which frame has none"),
        (flows(1, 2, 3, 4, 5), FIRST, "4 files of image with 5 of flow. Give as many"),
    ],
)
def test_skipping_a_frame_is_offered_only_where_it_would_help(fill, fields, skip, words):
    with pytest.raises(InvalidInputError, match=words):
        pair(fill(image=frames(1, 2, 3, 4, 5), flow=fields), skip)


@pytest.mark.parametrize("part", ["backward_flow", "weight", "then", "camera", "to_camera"])
def test_every_folder_is_checked(fill, part):
    folders = fill(image=frames(1, 2, 3), flow=flows(1, 2, 3), **{part: flows(2, 3, 5)})
    with pytest.raises(InvalidInputError, match=f"frame_0001.png lines up with {part}/"):
        pair(folders)


@pytest.mark.parametrize(
    ("part", "first", "second"),
    [
        ("then", flows(1, 2, 3), flows(2, 3, 4)),
        ("then", pairs(1, 2, 3), pairs(2, 3, 4)),
        ("backward_flow", flows(1, 2, 3), flows(2, 3, 4)),
        ("backward_flow", pairs(1, 2, 3), named("{1}_{0}.flo", [1, 2, 3])),
    ],
)
def test_a_flow_that_starts_at_the_next_frame_may_have_its_name(fill, part, first, second):
    folders = fill(flow=first, **{part: second})
    assert pair(folders) == [list(row) for row in zip(first, second, strict=True)]
    assert Pairing(None, False).list_for_video(folders)[part][0].name == second[0]


@pytest.mark.parametrize(
    ("listings", "first"),
    [
        ({"flow": flows(0, 1, 3, 5)}, "gap between flow/flow_0001.flo and flow_0003.flo"),
        ({"flow": pairs(1, 2, 4)}, "gap between flow/0002_0003.flo and 0004_0005.flo"),
        ({"flow": flows(1, 2, 3), "weight": flows(3, 4, 5)}, "lines up with weight/flow_0003"),
    ],
)
def test_a_videos_folders_have_no_gap_and_agree(fill, listings, first):
    folders = fill(**listings)
    with pytest.raises(InvalidInputError, match=f"{first}.*--by-position"):
        Pairing(None, False).list_for_video(folders)
    assert Pairing(None, True).list_for_video(folders).keys() == listings.keys()
