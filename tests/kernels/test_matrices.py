"""A matrix that comes as a tensor is inverted where it lies, without a solver library."""

import cv2
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import gridwarp_kernels as gk
from gridwarp_kernels._ops.matrices import destination_to_source

each_rank = pytest.mark.parametrize("axes", [2, 3])


def random_matrices(rows, columns):
    return torch.tensor(np.random.default_rng(rows).normal(size=(8, rows, columns)))


@each_rank
@pytest.mark.parametrize("scale", [1e-200, 1e-3, 1, 1e200])
def test_affine_inverses_are_numpys(axes, scale):
    square = np.tile(np.eye(axes + 1), (8, 1, 1))
    square[:, :axes] = random_matrices(axes, axes + 1).numpy() * [*[scale] * axes, 40_000]
    actual = destination_to_source(torch.tensor(square[:, :axes]), axes, inverse=False)
    assert_allclose(actual, np.linalg.inv(square), rtol=1e-11)


@each_rank
def test_perspective_inverses_are_a_multiple_of_numpys(axes):
    matrices = random_matrices(axes + 1, axes + 1)
    actual, expected = destination_to_source(matrices, axes, False), np.linalg.inv(matrices)
    assert_allclose(actual / actual[:, -1:, -1:], expected / expected[:, -1:, -1:], rtol=1e-11)


@each_rank
def test_a_singular_matrix_has_no_inverse_or_gradient_and_spoils_no_other(axes):
    matrices = random_matrices(axes, axes + 1)
    matrices[0, -1], matrices[1] = matrices[0, -2], 0
    inverses = destination_to_source(matrices.requires_grad_(), axes, inverse=False)
    inverses.backward(torch.ones_like(inverses))
    assert inverses[:2].isnan().all()
    assert not matrices.grad[:2].any()
    regular = matrices[2:3].detach().requires_grad_()
    assert torch.autograd.gradcheck(destination_to_source, (regular, axes, False))
    assert matrices.grad.isfinite().all()


def test_a_transform_and_its_gradient_call_no_solver():
    """On a GPU the first such call loads cuSOLVER, and fails if another thread does so too."""
    image = torch.ones(1, 1, 8, 8, requires_grad=True)
    matrix = torch.tensor([[0.4, 0.1, 0], [0, 0.5, 1]], requires_grad=True)
    with torch.autograd.profiler.profile() as profile:
        gk.transform(image, matrix, antialias=True, backend="reference").sum().backward()
    called = {event.name for event in profile.function_events}
    assert "aten::mul" in called
    assert not [name for name in called if "linalg" in name]


def test_a_batch_does_not_change_the_gradient_of_a_turn_about_a_whole_pixel(target):
    def gradient(matrices):
        leaf = matrices.clone().requires_grad_()
        return torch.autograd.grad(target(gk.transform, image, leaf).sum(), leaf)[0]

    image = torch.rand(1, 1, 10, 12, generator=torch.Generator().manual_seed(0))
    turns = [cv2.getRotationMatrix2D((9, 7), angle, 0.8) for angle in range(5, 90, 12)]
    turns = torch.tensor(np.stack(turns))
    assert_allclose(gradient(turns), torch.stack(list(map(gradient, turns))), rtol=1e-5, atol=1e-5)
