"""What a NIfTI header says of a scan: where it lies, what its values mean, and when it was taken.

`Meaning` and `Slices` name their fields as the header does.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

# NIfTI's x and y point right and forward, and ITK's left and back.
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
SCANNER = 1

_Floats = NDArray[np.float64]
_MILLIMETRES = {1: 1e3, 3: 1e-3}
_LABEL_INTENTS = 1002, 1003
_TOLERANCE = 1e-4


class Grid(NamedTuple):
    """Where the voxels lie. The defaults are ITK's for an array with no geometry.

    A header has two affines, qform and sform, from a voxel's (x, y, z) to lengths right, forward
    and up. Each has a code for its origin, such as the scanner or a template, or 0 if it is not
    set.
    """

    pixdim: tuple[float, ...] = (1.0, 1.0, 1.0)
    unit: int = 2
    """NIfTI's code for the unit of all these lengths."""
    qform_code: int = SCANNER
    quaternion: tuple[float, ...] = (0.0, 0.0, 1.0)
    """Kept as it was read: near half a turn, rounding it again would visibly turn the scan."""
    qfac: float = 1.0
    qoffset: tuple[float, ...] = (0.0, 0.0, 0.0)
    sform_code: int = SCANNER
    srows: tuple[float, ...] = tuple(LPS_TO_RAS[:3].ravel().tolist())

    @property
    def qform(self) -> _Floats:
        from nibabel.quaternions import quat2mat

        # As NIfTI's C library, which ITK uses, completes the quaternion.
        rest = 1 - sum(each * each for each in self.quaternion)
        turn = quat2mat([rest**0.5 if rest >= 1e-7 else 0, *self.quaternion])  # type: ignore[no-untyped-call]
        return _affine(turn * self.pixdim * [1, 1, self.qfac], self.qoffset)

    @property
    def sform(self) -> _Floats:
        return np.reshape([*self.srows, 0, 0, 0, 1], (4, 4))

    @property
    def is_skewed(self) -> bool:
        """Whether the sform's axes are not at right angles."""
        axes = _directions(self.sform[:3, :3])
        return not np.abs(axes @ axes.T - np.eye(3)).max() < _TOLERANCE

    @property
    def spacing(self) -> _Floats:
        """The millimetres between voxels, x first."""
        return np.abs(self.pixdim) * _MILLIMETRES.get(self.unit, 1)

    def as_itk_reads(self, axes: int = 3) -> _Floats:
        """Return the affine as ITK reads it, in millimetres: 4×4, or 3×3 for two axes.

        ITK takes the origin and the directions from one of the two affines, but the spacing always
        from `pixdim`, where a negative value reverses its axis.
        """
        if self._prefers_sform():
            affine = self.sform
        else:
            affine = self._replace(pixdim=(1.0, 1.0, 1.0)).qform
        scale = _MILLIMETRES.get(self.unit, 1)
        linear = _directions(affine[:axes, :axes]) * self.pixdim[:axes]
        return _affine(linear * scale, affine[:axes, 3] * scale)

    def resized(self, to_source: _Floats) -> Self:
        """Return the grid of a resized result, whose voxels the 4×4 `to_source` maps to these."""
        has_no_affine = not (self.qform_code or self.sform_code)
        # With neither affine, a header could not say that the origin has moved.
        needs_qform = has_no_affine and np.abs(to_source[:3, 3]).max() > _TOLERANCE
        return self._replace(
            pixdim=tuple((to_source.diagonal()[:3] * self.pixdim).tolist()),
            qform_code=SCANNER if needs_qform else self.qform_code,
            qoffset=tuple((self.qform @ to_source)[:3, 3].tolist()),
            srows=tuple((self.sform @ to_source)[:3].ravel().tolist()),
        )

    def _prefers_sform(self) -> bool:
        if not (self.sform_code and self.qform_code):
            return bool(self.sform_code)
        sform, qform = self.sform, self.qform
        if np.count_nonzero(np.abs(sform[:3, :3]) > _TOLERANCE) == 3:
            # ITK compares singular vectors, and so overlooks a reversed axis of an upright scan.
            sform[:3, :3], qform[:3, :3] = np.abs(sform[:3, :3]), np.abs(qform[:3, :3])
        are_alike = np.abs(sform - qform).max() < _TOLERANCE
        return not self.is_skewed and (self.sform_code == SCANNER or are_alike)


class Meaning(NamedTuple):
    """What the values are, such as labels or a statistic, and how a viewer is to show them."""

    intent_code: int
    intent_p1: float
    intent_p2: float
    intent_p3: float
    intent_name: bytes
    cal_min: float
    cal_max: float
    aux_file: bytes
    descrip: bytes


class Slices(NamedTuple):
    """Along which axis the slices were taken, in which order and how fast."""

    dim_info: int = 0
    slice_code: int = 0
    slice_start: int = 0
    slice_end: int = 0
    slice_duration: float = 0.0

    @property
    def axis(self) -> int | None:
        """The axis along which slices were taken, where 0 is x, or None if unknown."""
        return (None, 0, 1, 2)[self.dim_info >> 4 & 3]


class Time(NamedTuple):
    """The step, start and unit of the fourth axis."""

    step: float = 1.0
    start: float = 0.0
    unit: int = 8
    """NIfTI's code, such as for seconds or hertz."""


class Scan(NamedTuple):
    """What a result takes over from a NIfTI header."""

    grid: Grid = Grid()
    meaning: Meaning | None = None
    label_table: bytes = b""
    """The extension in which Connectome Workbench names a label map's values."""
    is_colour: bool = False
    """Whether its channels were stored as RGB or RGBA."""
    slices: Slices = Slices()
    time: Time = Time()
    is_gzipped: bool = False

    @property
    def holds_labels(self) -> bool:
        return self.meaning is not None and self.meaning.intent_code in _LABEL_INTENTS

    def without_meaning(self) -> Self:
        """Drop the intent, label table and colour flag, when they would be untrue of a result."""
        return self._replace(meaning=None, label_table=b"", is_colour=False)


def _directions(linear: _Floats) -> _Floats:
    with np.errstate(all="ignore"):
        return np.asarray(linear / np.linalg.norm(linear, axis=0))


def _affine(linear: _Floats, origin: tuple[float, ...] | _Floats) -> _Floats:
    affine = np.eye(len(linear) + 1)
    affine[:-1, :-1], affine[:-1, -1] = linear, origin
    return affine
