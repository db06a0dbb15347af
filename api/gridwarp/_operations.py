"""The ops as methods, written once for every kind of client."""

from abc import ABC, abstractmethod
from typing import Any, Generic, TypeAlias, TypeVar, Unpack, overload

from numpy.typing import ArrayLike

from gridwarp import _schemas as schemas
from gridwarp._calls import Call
from gridwarp._keywords import (
    GridSampleKeywords,
    ResizeKeywords,
    SamplingKeywords,
    TransformKeywords,
    WarpKeywords,
)
from gridwarp._uploads import Source

One = TypeVar("One")
Many = TypeVar("Many")

# `Sequence[Source]` would match a path too, and `list[Source]` would not match a list of paths.
Sources: TypeAlias = list[Any] | tuple[Source, ...]


class Operations(ABC, Generic[One, Many]):
    """A method for each op. A client says how a call is sent, and so what comes back.

    `One` is what a single image gives and `Many` what a list of images gives.
    """

    @abstractmethod
    def _send(self, call: Call) -> One | Many: ...

    @overload
    def warp(self, image: Source, flow: Source, **options: Unpack[WarpKeywords]) -> One: ...
    @overload
    def warp(
        self, image: Sources, flow: Source | Sources, **options: Unpack[WarpKeywords]
    ) -> Many: ...
    def warp(self, image: Any, flow: Any, **options: Any) -> One | Many:
        """Warp an image by an optical flow: `out[y, x] = image[y + v, x + u]`.

        `warp(frame2, flow_1_to_2)` resembles frame 1. The flow holds (u, v) in pixels, x right and
        y down, shaped H×W×2 or 2×H×W. A list of images takes one flow for all, or one each.
        """
        call = Call.prepare("warp", schemas.WarpOptions, options, image=image, flow=flow)
        return self._send(call)

    @overload
    def remap(self, image: Source, map: Source, **options: Unpack[SamplingKeywords]) -> One: ...
    @overload
    def remap(
        self, image: Sources, map: Source | Sources, **options: Unpack[SamplingKeywords]
    ) -> Many: ...
    def remap(self, image: Any, map: Any, **options: Any) -> One | Many:
        """Sample an image at the (x, y) that `map` holds for each pixel of the result.

        Pixel centres are at integers, as in `cv2.remap`. The result has the map's size.
        """
        call = Call.prepare("remap", schemas.RemapOptions, options, image=image, map=map)
        return self._send(call)

    @overload
    def grid_sample(
        self, image: Source, grid: Source, **options: Unpack[GridSampleKeywords]
    ) -> One: ...
    @overload
    def grid_sample(
        self, image: Sources, grid: Source | Sources, **options: Unpack[GridSampleKeywords]
    ) -> Many: ...
    def grid_sample(self, image: Any, grid: Any, **options: Any) -> One | Many:
        """Sample an image at the (x, y), from -1 to 1, that `grid` holds for each result pixel.

        The coordinates are those of `torch.nn.functional.grid_sample`.
        """
        call = Call.prepare(
            "grid-sample", schemas.GridSampleOptions, options, image=image, grid=grid
        )
        return self._send(call)

    @overload
    def transform(
        self, image: Source, matrix: ArrayLike, **options: Unpack[TransformKeywords]
    ) -> One: ...
    @overload
    def transform(
        self, image: Sources, matrix: ArrayLike, **options: Unpack[TransformKeywords]
    ) -> Many: ...
    def transform(self, image: Any, matrix: Any, **options: Any) -> One | Many:
        """Warp an image by a 2×3 or 3×3 matrix from source to destination, as OpenCV does.

        The result has the image's size unless `width` or `height` says otherwise.
        """
        options["matrix"] = matrix
        call = Call.prepare("transform", schemas.TransformOptions, options, image=image)
        return self._send(call)

    @overload
    def resize(self, image: Source, **options: Unpack[ResizeKeywords]) -> One: ...
    @overload
    def resize(self, image: Sources, **options: Unpack[ResizeKeywords]) -> Many: ...
    def resize(self, image: Any, **options: Any) -> One | Many:
        """Resize an image to `width` and `height`, or by `scale`, antialiased as Pillow does.

        Given only one of `width` and `height`, the aspect is kept.
        """
        call = Call.prepare("resize", schemas.ResizeOptions, options, image=image)
        return self._send(call)
