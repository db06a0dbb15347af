"""What a call means when an option is left out: the horizon's side, the estimate, the padding."""

import numpy as np
import pytest
import torch

import gridwarp_kernels as gk
from tests.kernels.cases import Draw, assert_same_bits

# A lane in a picture of 320×200 whose horizon is row 108, and the same lane from above.
LANE = np.array([[59.5, 194.5], [259.5, 194.5], [186.17, 139.5], [132.83, 139.5]])
FROM_ABOVE = np.array([[8, 16], [12, 16], [12, 5], [8, 5]], float)
MIRRORED = FROM_ABOVE[[1, 0, 3, 2]]
GROUND, SKY, FILL = 1.0, 9.0, -5.0


@pytest.fixture
def road():
    image = torch.full((1, 1, 200, 320), GROUND)
    image[:, :, :115] = SKY
    return image


def matrix_for(to_points):
    fitted = gk.transform(torch.zeros(1, 1, 1, 1), points=LANE, to_points=to_points, **MATRIX)
    return fitted[1][0]


MATRIX = {"return_matrix": True}
VIEW = {"width": 20, "height": 40, "fill": FILL, "mask": True, "antialias": False}


def assert_ground_alone(result, mask):
    assert mask[0, 5:16, 8:12].all()
    assert not mask[0, 21:].any()
    assert (result[0, 0, 21:] == FILL).all()
    assert result.max() == pytest.approx(GROUND)


@pytest.mark.parametrize("to_points", [FROM_ABOVE, MIRRORED], ids=["as seen", "mirrored"])
def test_the_side_of_the_horizon_that_holds_the_points_is_kept(target, road, to_points):
    assert_ground_alone(*target(gk.transform, road, points=LANE, to_points=to_points, **VIEW))


@pytest.mark.parametrize("inverse", [False, True])
@pytest.mark.parametrize("factor", [1, -1, 1e-200])
def test_without_points_it_is_the_side_that_is_not_mirrored(target, road, factor, inverse):
    matrix = factor * (matrix_for(FROM_ABOVE).inverse() if inverse else matrix_for(FROM_ABOVE))
    for given in (matrix, matrix.tolist()):
        assert_ground_alone(*target(gk.transform, road, given, inverse=inverse, **VIEW))


def test_in_front_names_the_side_of_a_matrix_that_mirrors(road):
    assert_ground_alone(*gk.transform(road, matrix_for(MIRRORED), in_front=[10, 10], **VIEW))
    with pytest.raises(ValueError, match="in_front must be one point"):
        gk.transform(road, matrix_for(MIRRORED), in_front=[1, 2, 3])


@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize("padding", ["border", "wrap"])
def test_no_padding_reaches_beyond_the_horizon_and_no_gradient(road, padding, antialias):
    matrix = matrix_for(FROM_ABOVE).requires_grad_()
    options = VIEW | {"padding": padding, "antialias": antialias}
    result, mask = gk.transform(road.requires_grad_(), matrix, **options)
    assert (result[0, 0, 21:] == FILL).all()
    assert not mask[0, 21:].any()
    assert not any(
        each.any() for each in torch.autograd.grad(result[0, 0, 21:].sum(), (road, matrix))
    )


@pytest.mark.parametrize("factor", [1, -2])
def test_a_mirror_image_with_no_horizon_in_it_is_whole(target, factor):
    image = Draw("mirror").rand(1, 1, 5, 8).float()
    flip = factor * np.array([[-1.0, 0, 7], [0, 1, 0], [0, 0, 1]])
    assert target(gk.transform, image, flip).equal(image.flip(-1))
    flip[2, 0] = factor * 0.01
    assert target(gk.transform, image, flip, mask=True)[1][0, :4, 1:7].all()


def test_a_volume_keeps_the_side_that_holds_its_centre(target):
    matrix = np.eye(4) + np.outer([0, 0, 0, 1], [0, 0, -0.3, 0])
    options = {"inverse": True, "padding": "border", "fill": FILL}
    for factor in (1, -1):
        result = target(gk.transform, torch.ones(1, 1, 6, 2, 2), factor * matrix, **options)
        assert result[0, 0, :, 0, 0].tolist() == pytest.approx([1, 1, 1, 1, FILL, FILL])


def test_four_points_are_corners_and_other_numbers_landmarks():
    def landed(matrix, points):
        moved = np.pad(points, [(0, 0), (0, 1)], constant_values=1) @ matrix.numpy().T
        return moved[:, :2] / moved[:, 2:]

    np.testing.assert_allclose(landed(matrix_for(FROM_ABOVE), LANE), FROM_ABOVE, atol=1e-9)
    image = torch.zeros(1, 1, 1, 1)
    for rows in ([0, 1, 2], [0, 1, 2, 3, 0]):
        pairs = {"points": LANE[rows], "to_points": FROM_ABOVE[rows]} | MATRIX
        assert gk.transform(image, **pairs)[1].equal(
            gk.transform(image, **pairs, estimate="similarity")[1]
        )


def test_corners_in_another_order_are_refused():
    with pytest.raises(ValueError, match="same order"):
        matrix_for(FROM_ABOVE[[0, 1, 3, 2]])


@pytest.mark.parametrize("op", ["transform", "warp", "remap", "grid_sample"])
def test_a_fill_with_no_padding_lies_beyond_the_edge(target, op):
    image = Draw(op).rand(1, 3, 6, 6).float()
    field = [1, 0, 3.5, 0, 1, 0] if op == "transform" else Draw(op).vectors(1, (6, 6), 7, False)

    def run(**options):
        return target(getattr(gk, op), image, field, **options)

    assert_same_bits(run(fill=[9, 0, 7]), run(fill=[9, 0, 7], padding="constant"))
    assert run(fill=9).max() == pytest.approx(9)
    assert_same_bits(run(fill=9, padding="zeros"), run())
