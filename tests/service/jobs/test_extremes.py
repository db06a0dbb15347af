"""Numbers and text at their extremes get a result or a refusal, and never a 500."""

import nibabel
import numpy as np
import pytest
from numpy.testing import assert_allclose

import gridwarp
from tests.service.formats.awkward import nifti_file
from tests.service.forms import make_image, post, result_of

IMAGE = make_image(64, 64)
TINY, SQUARE = (
    [[0, 0], [1e-320, 0], [1e-320, 1e-320], [0, 1e-320]],
    [[0, 0], [9, 0], [9, 9], [0, 9]],
)


def test_a_box_that_cover_leaves_nothing_of(client):
    with pytest.raises(gridwarp.InvalidInputError, match="`fit=cover` at 2×4000 leaves nothing"):
        client.resize(IMAGE, boxes=[0, 0, 64, 0.001], fit="cover", width=2, height=4000)


@pytest.mark.parametrize("estimate", ["similarity", "affine", "perspective"])
def test_points_that_are_all_but_the_same(client, estimate):
    with pytest.raises(gridwarp.InvalidInputError, match="`points` are all the same"):
        client.transform(IMAGE, points=TINY, to_points=SQUARE, estimate=estimate)
    with pytest.raises(gridwarp.InvalidInputError, match="`to_points` are all the same"):
        client.transform(IMAGE, points=SQUARE, to_points=TINY, estimate=estimate)


def test_an_error_that_quotes_half_of_a_surrogate_pair(client):
    with pytest.raises(gridwarp.InvalidInputError, match=r"it has \\ud800"):
        client.reproject(IMAGE, b'{"\\ud800": 1}')


def test_a_splats_fill_beyond_fp32_is_infinite(each_server):
    image, away = np.ones((5, 6), np.float32), np.full((5, 6, 2), 99, np.float32)
    result = result_of(post(each_server, "splat", image=image, flow=away, fill=-1e160))
    assert (result == -np.inf).all()


def test_a_scan_of_one_slice_keeps_its_place_with_corners_aligned(server):
    scan = nifti_file(np.ones((3, 3, 1), np.float32), np.diag([2.0, 2, 5, 1]))
    reply = post(server, "resize", image=scan, width=5, height=5, align_corners=True)
    resized = nibabel.Nifti1Image.from_bytes(reply.raise_for_status().content)
    assert_allclose(resized.affine, np.diag([1, 1, 5, 1]))
