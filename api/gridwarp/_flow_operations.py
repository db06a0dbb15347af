"""The ops that take flows and give one, as methods."""

from abc import ABC, abstractmethod
from typing import Any, Generic, Literal, TypeAlias, TypeVar, Unpack, overload

from gridwarp._inputs import Source
from gridwarp._keywords import FlowComposeKeywords, FlowInvertKeywords, FlowResizeKeywords
from gridwarp.contract.ops import FLOW_OPS, Op

One = TypeVar("One")
Many = TypeVar("Many")

# `Sequence[Source]` would match a path too, and `list[Source]` would not match a list of paths.
Sources: TypeAlias = list[Any] | tuple[Source, ...]


class FlowOperations(ABC, Generic[One, Many]):
    """A result's unknown vectors are NaN. With `store=True`, each gives a `StoredField` instead."""

    @abstractmethod
    def _call(self, op: Op, arguments: dict[str, Any]) -> Any: ...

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
        """The flow from frame 1 to 3, given `flow` from 1 to 2 and `then` from 2 to 3."""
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
        """The flow from frame 2 to 1, given that from 1 to 2. It is unknown where none leads."""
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
        """The flow for frames of another size, with its vectors scaled. No size only converts."""
        return self._call(FLOW_OPS["flow_resize"], dict(options, flow=flow))
