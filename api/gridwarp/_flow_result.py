"""What an op on flows returns."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gridwarp import _files
from gridwarp._conversion import Pixels
from gridwarp._inputs import Upload
from gridwarp._result import Result
from gridwarp._saving import write_whole
from gridwarp.contract import flow_files
from gridwarp.contract.calls import Reply
from gridwarp.contract.errors import InvalidInputError
from gridwarp.contract.options import FlowResultOptions, Options


class FlowResult(Result):
    """Its unknown vectors are NaN, and false in its `mask`."""

    def __init__(self, content: bytes, reply: Reply, options: FlowResultOptions) -> None:
        super().__init__(
            content, reply, Options(format="npy", precision=options.precision), Upload(b"")
        )
        assert options.format, "clients always name one"
        self._format, self._reading = options.format, options

    def numpy(self) -> NDArray[Any]:
        if self._format == "kitti":
            levels = _files.read_image("png", self._file)
            return flow_files.from_levels(
                levels,
                np.empty(levels[..., :2].shape if levels.ndim == 3 else levels.shape, np.float32),
            )
        if self._format in flow_files.FORMATS:
            vectors = flow_files.read(self._format, self._file)
            return vectors[..., 0] if vectors.shape[2] == 1 else vectors
        return _files.read_image(self._format, self._file, "flow")

    @property
    def mask(self) -> NDArray[np.bool_]:
        return np.asarray(~np.isnan(self._vectors()[..., 0]))

    def save(
        self, path: str | os.PathLike[str], *, range: tuple[float, float] | None = None
    ) -> None:
        path = Path(path)
        format = _files.format_of(path, is_flow=True)
        if range is not None:
            raise InvalidInputError("`range` is for pictures. Leave it out.", code="invalid_option")
        if format == self._format:
            content = self.content
        elif format in flow_files.FORMATS:
            vectors = self._vectors()
            vectors = vectors[0] if vectors.ndim == 4 and len(vectors) == 1 else vectors
            is_volume = vectors.shape[-1] == 3
            flow_files.check_fits(format, (1,) * (vectors.ndim == 3 + is_volume) + vectors.shape)
            content = b"".join(flow_files.write(format, vectors))
        else:
            content = _files.encode_tensor(format, {"flow": self.numpy()})
        write_whole(path, content)

    def _as_upload(self) -> Upload:
        return Upload(self._file)

    def _repr_png_(self) -> None:
        return None

    def _pixels(self) -> Pixels:
        detail = "The result is a flow, and no picture. Use `.numpy()`, or draw it with flow-view."
        raise InvalidInputError(detail, code="unwritable_result")

    def _vectors(self) -> NDArray[Any]:
        """With their components last, and x first."""
        array, how = self.numpy(), self._reading
        if array.ndim == 2:
            return array[..., np.newaxis]
        if self._format in flow_files.FORMATS:
            return array
        if how.vector_axis == "first" or (how.vector_axis is None and array.shape[-1] > 3):
            is_volume = array.ndim > 3 and array.shape[-4] == 3 and array.shape[-3] > 2
            array = np.moveaxis(array, -4 if is_volume or array.ndim == 5 else -3, -1)
        return array[..., ::-1] if how.vector_order == "yx" else array
