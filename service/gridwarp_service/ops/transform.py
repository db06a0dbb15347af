"""`transform`: the result has the size that is given, or else the image's."""

import numpy as np

from gridwarp import InvalidInputError
from gridwarp.contract.options import TransformOptions
from gridwarp_service.formats import Input
from gridwarp_service.ops._checks import given_sides, wrong_axes
from gridwarp_service.ops._plan import Plan, plan_sampling
from gridwarp_service.ops._rules import rules

_MATRIX_LENGTHS = {2: (6, 9), 3: (12,)}


def plan(options: TransformOptions, image: Input) -> Plan:
    if len(options.matrix) not in (lengths := _MATRIX_LENGTHS[len(image.size)]):
        cure = f"Give {' or '.join(map(str, lengths))}"
        raise wrong_axes(f"`matrix` has {len(options.matrix)} numbers", image, cure)
    size = rules.size_or_own(given_sides(options, image), image.size)
    sampling = plan_sampling("transform", options, image, size)
    # For gradients the matrix reaches the kernels as a tensor, whose values they do not check.
    matrix = np.reshape(options.matrix, (-1, len(image.size) + 1))
    if not options.inverse and np.linalg.slogdet(matrix[:, : len(matrix)]).sign == 0:
        raise InvalidInputError(
            "`matrix` is singular. Set `inverse` if it leads from destination to source."
        )
    return sampling._replace(matrix_shape=matrix.shape)
