"""Where a scan lies in a body."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# NIfTI's x and y point right and forward, and ITK's left and back.
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])


class Scan(NamedTuple):
    """Where an array lies in a body. By default, where ITK puts one that does not say."""

    affine: tuple[float, ...] = tuple(LPS_TO_RAS.ravel().tolist())
    """4×4, row by row: from a voxel's (x, y, z) to millimetres right, forward and up."""
    space: int = 1
    """NIfTI's code for what those are measured from, such as the scanner."""
    seconds: float = 1.0
    """Between the volumes of a series."""
    is_gzipped: bool = False

    @property
    def matrix(self) -> NDArray[np.float64]:
        return np.reshape(self.affine, (4, 4))

    @property
    def spacing(self) -> NDArray[np.float64]:
        """Millimetres between voxels, x first."""
        return np.asarray(np.linalg.norm(self.matrix[:3, :3], axis=0))
