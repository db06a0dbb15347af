"""The record that defines an op, and what its functions are written with."""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, replace
from typing import Any, Generic, Self, TypeAlias, TypeVar, TypeVarTuple

from gridwarp import RequestError
from gridwarp.contract.calls import Call, Part, bytes_in, part_label
from gridwarp.contract.options import FieldOptions, Options
from gridwarp_service.formats import Input, Output, probe_field
from gridwarp_service.memory.fields import FieldStore, not_stored
from gridwarp_service.ops import scans
from gridwarp_service.ops.checks import pages_in_doubt
from gridwarp_service.ops.plan import ImageArrays, Plan, Source
from gridwarp_service.settings import Settings

_Options = TypeVar("_Options", bound=FieldOptions)
_Read = TypeVarTuple("_Read")
_FILE_OPTIONS = frozenset(Options.model_fields)


@dataclass
class Parts:
    """Finds the parts of a call that go with one of its images, and reads their headers."""

    call: Call
    limits: Settings
    store: FieldStore
    shared_field: Source | None = None
    """The flow, map or grid that serves every image: a stored one, or one already opened."""
    index: int = 0
    """Which image is being planned."""
    labels: Mapping[str, str] | None = None
    """What errors call the parts, if the call is one step of another."""

    @classmethod
    def of(
        cls,
        call: Call,
        limits: Settings,
        store: FieldStore,
        labels: Mapping[str, str] | None = None,
    ) -> Self:
        """Start on a call. Its `field_id`, if it has one, must be stored."""
        parts = cls(call, limits, store, labels=labels)
        if call.field_id:
            if (field := store.find(call.field_id)) is None:
                raise not_stored(call.field_id)
            parts.shared_field = Source(field.values.data, field.header, call.field_id)
        return parts

    def select(self, name: str) -> tuple[Part, str]:
        """Give the part of this name, and what errors call it."""
        given = self.call.parts[name]
        label = (self.labels or {}).get(name) or part_label(name, self.index, len(given))
        return given[self.index if len(given) > 1 else 0], label

    def field(self, name: str, options: FieldOptions, image_size: tuple[int, ...] | None) -> Source:
        """Describe a flow, map or grid. One that serves every image is opened only once."""
        is_main = name == self.call.op.field
        if is_main and (shared := self.shared_field):
            label = (self.labels or {}).get(name, name)
            field = probe_field(shared.input.encoded, label, options, image_size=image_size)
            return shared._replace(input=field)
        part, label = self.select(name)
        source = Source(bytes_in(part), probe_field(part, label, options, image_size=image_size))
        if is_main and len(self.call.parts[name]) == 1:
            self.shared_field = source
        return source

    def field_for(self, name: str, options: Options, image: Input) -> Source:
        """Describe a field that is applied to an image.

        If the image has pages that may be pictures or slices, 2-D vectors are refused: a batch of
        three 2-D fields has the shape of one 3-D field.
        """
        picture = image.encoded.picture
        if picture and picture.has_plain_pages and not options.layout:
            try:  # On a copy, so that this trial reading does not become the shared field.
                flat = replace(self).field(name, options, image.size[1:]).input
            except RequestError:
                flat = None
            if flat and flat.channels == 2 and flat.batch in (1, image.size[0]):
                raise pages_in_doubt(image, f"and `{flat.part}` may hold 2-D vectors")
        return self.field(name, options, image.size)


def read_nothing(*_: object) -> tuple[()]:
    """Serve as `read` for an op that has no part but its image or flow."""
    return ()


def without_measures(output: Output, *_: object) -> ImageArrays:
    """Drop a picture's resolution and its place on a map or sphere: any pixel may have moved."""
    if output.picture.has_measures:
        output = replace(output, picture=output.picture.unmeasured())
    return ImageArrays(output)


@dataclass(frozen=True)
class OpDefinition(Generic[_Options, *_Read]):
    """All that is particular to one op. Its functions see options and headers, never pixels.

    Any of them may raise a refusal. An op on flows has only `read` and `plan`, and its first flow
    stands where the others have the image.
    """

    read: Callable[[_Options, Parts, Input], tuple[*_Read]]
    """Reads the op's geometry: its fields or cameras, which `plan` and `describe` are given.

    Each `Source` among them becomes an array argument of the kernel, after the image.
    """
    plan: Callable[[_Options, Input, *_Read], Plan]
    """Chooses the kernel call, once the sources are within the limits and their batches agree."""
    describe: Callable[[Output, Plan, Input, *_Read], ImageArrays] = without_measures
    """Gives the result the metadata that is true of it, and any matrices."""
    for_labels: Callable[[_Options], _Options] = scans.nearest_by_default
    """Changes the defaults for a label map, so that labels are not blended."""
    reread: (
        Callable[[_Options, Parts, Source, *_Read], tuple[tuple[Source, ...], Plan] | None] | None
    ) = None
    """May offer another decoding of the image: all the sources, and the plan for those."""


AnyOp: TypeAlias = OpDefinition[Any, *tuple[Any, ...]]


def kernel_options(options: Options, used: Container[str] = ()) -> dict[str, Any]:
    """Give every option as a kernel keyword, except those about files and those already `used`."""
    values = vars(options).items()
    return {name: value for name, value in values if name not in _FILE_OPTIONS and name not in used}


def vector_options(*fields: Input) -> dict[str, Any]:
    """Give the keywords for reading vectors, which a field's file or the store may have set."""
    marks = (field.encoded.nodata for field in fields if field.encoded.nodata is not None)
    return {"vector_order": fields[0].encoded.vector_order, "field_nodata": next(marks, None)}
