"""The ops as methods, written once for every kind of client."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterable, Iterable
from typing import Any, Generic, Literal, TypeAlias, TypeVar, Unpack, overload

from numpy.typing import ArrayLike

from gridwarp._client.inputs import Calibration, Source, StoredField
from gridwarp._client.keywords import (
    AnyOpKeywords,
    ChainKeywords,
    FlowComposeKeywords,
    FlowInvertKeywords,
    FlowResizeKeywords,
    GridSampleKeywords,
    RemapKeywords,
    ReprojectKeywords,
    ResizeKeywords,
    SplatKeywords,
    TransformKeywords,
    WarpKeywords,
)
from gridwarp._client.mapping import DEFAULT_CONCURRENCY, Series
from gridwarp._client.preparing import name_operand, op_named
from gridwarp._client.steps import StepList
from gridwarp.contract.ops import BACKWARD, CHAIN, FLOW_OPS, OPS, FlowOpName, Op, OpName

One = TypeVar("One")
Many = TypeVar("Many")
Grads = TypeVar("Grads")
Results = TypeVar("Results")
Outcomes = TypeVar("Outcomes")

# `Sequence[Source]` would match a path too, and `list[Source]` would not match a list of paths.
Sources: TypeAlias = list[Any] | tuple[Source, ...]
Field: TypeAlias = Source | StoredField
Stream: TypeAlias = Iterable[Source] | AsyncIterable[Source]
Operand: TypeAlias = (
    Field | Stream | ArrayLike | Calibration | StepList | Iterable[ArrayLike | StepList]
)


class Operations(ABC, Generic[One, Many, Grads, Results, Outcomes]):
    """A method for each op. A subclass sends the calls, and so decides what they return.

    The type parameters are what is returned for one image, for a list, by `backward`, and by `map`
    without and with `return_exceptions`.
    """

    @abstractmethod
    def _call(self, op: Op, arguments: dict[str, Any]) -> Any: ...

    @abstractmethod
    def _map(self, series: Series) -> Any: ...

    @overload
    def warp(
        self,
        image: Source,
        flow: Field,
        backward_flow: Field | None = None,
        **options: Unpack[WarpKeywords],
    ) -> One: ...
    @overload
    def warp(
        self,
        image: Sources,
        flow: Field | Sources,
        backward_flow: Field | Sources | None = None,
        **options: Unpack[WarpKeywords],
    ) -> Many: ...
    def warp(self, image: Any, flow: Any, backward_flow: Any = None, **options: Any) -> Any:
        """Warp an image by an optical flow: `out[y, x] = image[y + v, x + u]`.

        `warp(frame2, flow_1_to_2)` resembles frame 1. The flow holds (u, v) in pixels, x right and
        y down, shaped H×W×2 or 2×H×W. A list of images takes one flow for all, or one each.
        With `backward_flow`, from frame 2 to 1, occluded pixels get `fill` and a false mask.
        """
        arguments = dict(options, image=image, flow=flow, backward_flow=backward_flow)
        return self._call(OPS["warp"], arguments)

    @overload
    def remap(self, image: Source, map: Field, **options: Unpack[RemapKeywords]) -> One: ...
    @overload
    def remap(
        self, image: Sources, map: Field | Sources, **options: Unpack[RemapKeywords]
    ) -> Many: ...
    def remap(self, image: Any, map: Any, **options: Any) -> Any:
        """Sample an image at the (x, y) that `map` holds for each pixel of the result.

        Pixel centres are at integers, as in `cv2.remap`. The result has the map's size.
        """
        return self._call(OPS["remap"], dict(options, image=image, map=map))

    @overload
    def grid_sample(
        self, image: Source, grid: Field, **options: Unpack[GridSampleKeywords]
    ) -> One: ...
    @overload
    def grid_sample(
        self, image: Sources, grid: Field | Sources, **options: Unpack[GridSampleKeywords]
    ) -> Many: ...
    def grid_sample(self, image: Any, grid: Any, **options: Any) -> Any:
        """Sample an image at the (x, y), from -1 to 1, that `grid` holds for each result pixel.

        The coordinates are those of `torch.nn.functional.grid_sample`.
        """
        return self._call(OPS["grid_sample"], dict(options, image=image, grid=grid))

    @overload
    def transform(
        self,
        image: Source,
        matrix: ArrayLike | None = None,
        *,
        onto: None = None,
        **options: Unpack[TransformKeywords],
    ) -> One: ...
    @overload
    def transform(
        self,
        image: Source | Sources,
        matrix: ArrayLike | None = None,
        *,
        onto: Source,
        **options: Unpack[TransformKeywords],
    ) -> One: ...
    @overload
    def transform(
        self,
        image: Sources,
        matrix: ArrayLike | None = None,
        *,
        onto: Sources | None = None,
        **options: Unpack[TransformKeywords],
    ) -> Many: ...
    def transform(self, image: Any, matrix: Any = None, **options: Any) -> Any:
        """Warp an image by a 2×3 or 3×3 matrix from source to destination, as OpenCV does.

        A volume takes 3×4 or 4×4. `points` and `to_points`, or `rotate` and `flip`, may stand in
        for the matrix, and N of any give N results. By default they have the image's size. With
        `onto`, the result is that image with all of them laid over it.
        """
        return self._call(OPS["transform"], dict(options, image=image, matrix=matrix))

    @overload
    def resize(self, image: Source, **options: Unpack[ResizeKeywords]) -> One: ...
    @overload
    def resize(self, image: Sources, **options: Unpack[ResizeKeywords]) -> Many: ...
    def resize(self, image: Any, **options: Any) -> Any:
        """Resize an image to `width` and `height`, or by `scale`, antialiased as Pillow does.

        Given only one side, the aspect is kept. A volume also has a `depth`. N `boxes` give N
        results, and `fit` says what becomes of an image of another shape.
        """
        return self._call(OPS["resize"], dict(options, image=image))

    @overload
    def splat(
        self,
        image: Source,
        flow: Field,
        weight: Source | None = None,
        **options: Unpack[SplatKeywords],
    ) -> One: ...
    @overload
    def splat(
        self,
        image: Sources,
        flow: Field | Sources,
        weight: Source | Sources | None = None,
        **options: Unpack[SplatKeywords],
    ) -> Many: ...
    def splat(self, image: Any, flow: Any, weight: Any = None, **options: Any) -> Any:
        """Push each pixel along its flow: `image[y, x]` moves to `out[y + v, x + u]`.

        `splat(frame1, flow_1_to_2)` resembles frame 2. `reduce` says how pixels that land together
        combine; `linear`, `softmax` and `max` rank them by `weight`, which is H×W.
        """
        return self._call(OPS["splat"], dict(options, image=image, flow=flow, weight=weight))

    @overload
    def reproject(
        self,
        image: Source,
        camera: Calibration,
        to_camera: Calibration | None = None,
        *,
        onto: None = None,
        **options: Unpack[ReprojectKeywords],
    ) -> One: ...
    @overload
    def reproject(
        self,
        image: Source | Sources,
        camera: Calibration | list[Any],
        to_camera: Calibration | list[Any] | None = None,
        *,
        onto: Source,
        **options: Unpack[ReprojectKeywords],
    ) -> One: ...
    @overload
    def reproject(
        self,
        image: Sources,
        camera: Calibration | list[Any],
        to_camera: Calibration | list[Any] | None = None,
        *,
        onto: Sources | None = None,
        **options: Unpack[ReprojectKeywords],
    ) -> Many: ...
    def reproject(self, image: Any, camera: Any, to_camera: Any = None, **options: Any) -> Any:
        """Render an image as another camera would see it. By default, remove lens distortion.

        A camera is a calibration file's path or bytes, a dict of its entries, or "equirect".
        """
        arguments = dict(options, image=image, camera=camera, to_camera=to_camera)
        return self._call(OPS["reproject"], arguments)

    @overload
    def chain(
        self,
        image: Source | None,
        steps: StepList,
        *,
        labels: Source | Sources | None = None,
        onto: None = None,
        **options: Unpack[ChainKeywords],
    ) -> One: ...
    @overload
    def chain(
        self,
        image: Source | Sources,
        steps: StepList,
        *,
        labels: Source | Sources | None = None,
        onto: Source,
        **options: Unpack[ChainKeywords],
    ) -> One: ...
    @overload
    def chain(
        self,
        image: Sources,
        steps: StepList,
        *,
        onto: Sources | None = None,
        **options: Unpack[ChainKeywords],
    ) -> Many: ...
    def chain(self, image: Any, steps: Any, **options: Any) -> Any:
        """Give the picture that the steps would give one after another, but sampled only once.

        `steps` is a `Steps`, or a list of dicts. `labels`, `points` and `boxes` move with the
        image, which may be None, and come back as the result's attributes of those names.
        `reverse=True` takes the targets back from the result's frame to the source's.
        """
        return self._call(CHAIN, dict(options, image=image, steps=steps))

    @overload
    def flow_compose(
        self,
        flow: Source,
        then: Source,
        *,
        store: Literal[False] = False,
        **options: Unpack[FlowComposeKeywords],
    ) -> One: ...
    @overload
    def flow_compose(
        self,
        flow: Sources,
        then: Source | Sources,
        *,
        store: Literal[False] = False,
        **options: Unpack[FlowComposeKeywords],
    ) -> Many: ...
    @overload
    def flow_compose(
        self,
        flow: Source | Sources,
        then: Source | Sources,
        *,
        store: bool,
        **options: Unpack[FlowComposeKeywords],
    ) -> Any: ...
    def flow_compose(self, flow: Any, then: Any, **options: Any) -> Any:
        """Chain `flow`, from frame 1 to 2, and `then`, from 2 to 3, into the flow from 1 to 3.

        Unknown vectors are NaN. With `store=True`, it returns a `StoredField`.
        """
        return self._call(FLOW_OPS["flow_compose"], dict(options, flow=flow, then=then))

    @overload
    def flow_invert(
        self, flow: Source, *, store: Literal[False] = False, **options: Unpack[FlowInvertKeywords]
    ) -> One: ...
    @overload
    def flow_invert(
        self, flow: Sources, *, store: Literal[False] = False, **options: Unpack[FlowInvertKeywords]
    ) -> Many: ...
    @overload
    def flow_invert(
        self, flow: Source | Sources, *, store: bool, **options: Unpack[FlowInvertKeywords]
    ) -> Any: ...
    def flow_invert(self, flow: Any, **options: Any) -> Any:
        """Turn the flow from frame 1 to 2 into the flow from frame 2 to 1.

        It is NaN at pixels that no vector leads to. With `store=True`, it returns a `StoredField`.
        """
        return self._call(FLOW_OPS["flow_invert"], dict(options, flow=flow))

    @overload
    def flow_resize(
        self, flow: Source, *, store: Literal[False] = False, **options: Unpack[FlowResizeKeywords]
    ) -> One: ...
    @overload
    def flow_resize(
        self, flow: Sources, *, store: Literal[False] = False, **options: Unpack[FlowResizeKeywords]
    ) -> Many: ...
    @overload
    def flow_resize(
        self, flow: Source | Sources, *, store: bool, **options: Unpack[FlowResizeKeywords]
    ) -> Any: ...
    def flow_resize(self, flow: Any, **options: Any) -> Any:
        """Resize a flow for frames of another size, and scale its vectors to match.

        With no size, it only converts the file. With `store=True`, it returns a `StoredField`.
        """
        return self._call(FLOW_OPS["flow_resize"], dict(options, flow=flow))

    def backward(
        self,
        op: OpName,
        image: Source,
        field: Field | ArrayLike | Calibration | None = None,
        /,
        *,
        grad: Source,
        weight: Source | None = None,
        **options: Unpack[AnyOpKeywords],
    ) -> Grads:
        """Compute the gradients of an op's inputs from the gradient of its result.

        Args:
            op: The name of the op's method.
            image: One image, or a batch along a leading axis.
            field: The op's flow, map, grid, matrix or camera; nothing for `resize`.
            grad: The gradient of the loss with respect to the result, shaped as the result is.
            weight: For `splat`.
            options: Those of the forward call.
        """
        if isinstance(image, list | tuple):
            raise TypeError("`backward` takes one image. Stack a batch along a leading axis.")
        known = BACKWARD[op_named(op).name]
        arguments = dict(options, image=image, grad=grad, weight=weight)
        gradients: Grads = self._call(known, arguments | name_operand(known, field, options))
        return gradients

    @overload
    def map(
        self,
        op: OpName | FlowOpName | Literal["chain"],
        images: Stream,
        field: Operand | None = None,
        /,
        *,
        weight: Source | Stream | None = None,
        concurrency: int = ...,
        return_exceptions: Literal[False] = False,
        **options: Unpack[AnyOpKeywords],
    ) -> Results: ...
    @overload
    def map(
        self,
        op: OpName | FlowOpName | Literal["chain"],
        images: Stream,
        field: Operand | None = None,
        /,
        *,
        weight: Source | Stream | None = None,
        concurrency: int = ...,
        return_exceptions: bool,
        **options: Unpack[AnyOpKeywords],
    ) -> Outcomes: ...
    def map(
        self,
        op: OpName | FlowOpName | Literal["chain"],
        images: Any,
        field: Any = None,
        /,
        *,
        weight: Any = None,
        concurrency: int = DEFAULT_CONCURRENCY,
        return_exceptions: bool = False,
        **options: Any,
    ) -> Any:
        """Run an op over any number of images, a few at a time, and give the results in order.

        Each image is copied as it is taken, so a source may reuse one buffer.

        Args:
            op: The name of the op's method.
            images: Any iterable, even an endless one; for `AsyncClient` also an asynchronous one.
            field: One flow, map, grid, matrix, camera or list of steps for all, or an iterable.
            weight: For `splat`: one for all, or an iterable.
            concurrency: How many images may be in flight, or waiting for the caller, at once.
            return_exceptions: Give a failed image's error in place of its result, and go on.
            options: The op's own. Its other parts and small arrays may be iterables too.
        """
        known = op_named(op, {**OPS, "chain": CHAIN, **FLOW_OPS})
        arguments = {**options, known.subject: images, "weight": weight}
        arguments |= name_operand(known, field, options)
        return self._map(Series(known, arguments, concurrency, return_exceptions))
