"""Turn a method's arguments into a call, and its reply into what the method returns."""

import pickle
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import cycle
from typing import Any, NamedTuple, Self, cast

import numpy as np

from gridwarp._client import steps
from gridwarp._client.inputs import LoadedPart, StoredField, load_part, with_arrays_read
from gridwarp._results.lent import LentResult
from gridwarp._results.result import FlowResult, Gradients, Result, Traits
from gridwarp._results.targets import read_targets
from gridwarp.contract.calls import Call, Reply
from gridwarp.contract.chains import ChainOptions, label_targets
from gridwarp.contract.errors import InvalidInputError
from gridwarp.contract.formats import PICTURE_FORMATS, Format
from gridwarp.contract.ops import OPS, Op
from gridwarp.contract.options import FlowResultOptions, Options
from gridwarp.contract.schema import is_blank, key_of

_PICTURE_CHANNELS = 4
_FOR_MATRIX = {"matrix": ("points", "rotate", "flip")}


def op_named(name: str, ops: Mapping[str, Op] = OPS) -> Op:
    try:
        return ops[name.replace("-", "_")]
    except (KeyError, AttributeError):
        detail = f"Unknown op {name!r}. Give one of these names: {', '.join(ops)}."
        raise InvalidInputError(detail, code="unknown_op") from None


def name_operand(op: Op, operand: Any, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Give the argument after the image its name: that of a field, a camera or the matrix."""
    others = [part for part in op.required_parts[1:] if part != "grad"]
    name = next(
        iter(others + [name for name in ("matrix", "steps") if op.options.takes(name)]), None
    )
    if name is None and operand is not None:
        raise TypeError(f"{op.name} takes no argument after the {op.subject}.")
    if name and operand is None and keywords.keys().isdisjoint((name, *_FOR_MATRIX.get(name, ()))):
        raise TypeError(f"{op.name} needs its {name}, after the {op.subject}.")
    return {name: operand} if name and operand is not None else {}


def split_arguments(op: Op, arguments: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Separate an op's parts from its options. An optional part that is None is dropped.

    An option that names a file of matrices, points or boxes gets that file's content.
    """
    keywords = with_arrays_read(arguments)
    sources = {part: keywords.pop(part) for part in op.parts if part in keywords}
    for name in keywords:
        if not (op.takes_option(name) or is_blank(keywords[name])):
            raise op.unknown_name(name)
    for part in op.optional_parts:
        if sources.get(part) is None:
            sources.pop(part, None)
    return sources, keywords


class PreparedCall(NamedTuple):
    """An op's arguments, with its parts read and its options validated, for either client."""

    op: Op
    parts: Mapping[str, Sequence[LoadedPart]]
    options: Options | FlowResultOptions
    many: bool
    """Whether the caller gave a list of images, and so expects a list of results."""
    wants_drafts: bool = False
    """Whether a PNG may come uncompressed, because the SDK chose that format itself."""
    wants_notes: bool = False
    """Whether each file may be followed by a note on the picture, which a `Result` strips off."""
    has_arrays: bool = False
    """Whether any image in the caller's whole list may be an array. Slices keep this value."""

    @classmethod
    def of(cls, op: Op, arguments: Mapping[str, Any], *, copy: bool = True) -> Self:
        """Validate the options among `arguments`, and read the parts, which may be lists.

        Pass `copy=False` only if the arrays cannot change before the call has ended.
        """
        if op.gives == "targets":
            arguments = steps.as_parts(arguments, copy=copy)
        sources, keywords = split_arguments(op, arguments)
        if "onto" in sources and _is_list(sources.get("image")) and not sources["image"]:
            sources["image"] = np.empty(0)  # No faces, and so no crops.
        parts = {part: _load_parts(source, part, copy) for part, source in sources.items()}
        return cls._from_parts(op, parts, keywords, _is_list(sources.get(op.subject)))

    @classmethod
    def lossless(cls, op: Op, arguments: Mapping[str, Any], *, copy: bool = True) -> "PreparedCall":
        """Prepare a call as `of` does, and by default ask for a format that loses nothing.

        The server would answer a JPEG with a JPEG, but the caller may go on to ask for an array
        or for another format. The options of a repeated call come from a cache.
        """
        sources, keywords = split_arguments(op, arguments)
        is_plain = op.gives != "targets" and not any(map(_is_list, sources.values()))
        if not (is_plain and (key := key_of(keywords))):
            return cls.of(op, arguments, copy=copy)._without_loss()
        parts = {name: [load_part(source, name, copy=copy)] for name, source in sources.items()}
        traits = tuple([(name, part.traits) for name, [part] in parts.items()])
        return cls(op, parts, *_plan_once(op, key, traits))

    @classmethod
    def _from_parts(
        cls,
        op: Op,
        parts: Mapping[str, Sequence[LoadedPart]],
        keywords: Mapping[str, Any],
        many: bool,
    ) -> Self:
        options = cast(Options | FlowResultOptions, op.options.parse(keywords))
        images = parts.get(op.subject) or parts.get("labels", ())
        has_arrays = not all(each.traits.picture_bits for each in images)
        call = cls(op, parts, options, many, has_arrays=has_arrays)
        layout, *others = {each.traits.layout for each in images} or {None}
        is_open = isinstance(options, Options) and not options.layout
        return call.with_options(layout=layout) if is_open and layout and not others else call

    @property
    def subjects(self) -> Sequence[LoadedPart]:
        """The parts that the results take after."""
        parts = self.parts
        return parts.get("onto") or parts.get(self.op.subject) or parts.get("labels", ())[:1]

    @property
    def may_be_split(self) -> bool:
        """Whether it is a list whose images can go in separate requests."""
        return self.many and self.op.gives != "targets" and "onto" not in self.parts

    @property
    def stored(self) -> StoredField | None:
        """The call's `StoredField`, if it has one. `parts` holds that field's content as well."""
        fields = self.parts.get(self.op.field or "", ())
        return fields[0].stored if len(fields) == 1 else None

    @property
    def stored_fields(self) -> list[StoredField]:
        """The stored fields that can go by their ids: that one, or those of a chain's steps."""
        if self.op.gives != "targets":
            return [self.stored] if self.stored else []
        parts = (part for name in ("flow", "map", "grid") for part in self.parts.get(name, ()))
        return list(dict.fromkeys(part.stored for part in parts if part.stored))

    def with_options(self, **chosen: object) -> Self:
        return self._replace(options=self.options.model_copy(update=chosen))

    def _without_loss(self) -> Self:
        chosen: dict[str, str] = {"format": self.options.format or self._lossless_format()}
        is_on_images = self.op.subject == "image" and not self.op.is_backward
        are_bfloat16 = is_on_images and {each.traits.bfloat16 for each in self.subjects} == {True}
        if are_bfloat16 and self.options.precision == "auto":
            chosen["precision"] = "bf16"
        wants_drafts = not self.options.format and chosen["format"] == "png"
        return self.with_options(**chosen)._replace(wants_drafts=wants_drafts, wants_notes=True)

    def _lossless_format(self) -> Format:
        options = self.options
        if self.op.is_backward:
            return "npz"
        if not isinstance(options, Options):
            return "nifti" if any(each.traits.is_nifti for each in self.subjects) else "npy"
        if options.tensor_format and not options.range:
            return options.tensor_format
        are_pictures = {each.traits.picture_bits for each in self.subjects} == {8}
        needs_array = options.precision != "auto" or options.mask or options.adds_pixels
        needs_array |= self._is_batch() or len(options.channels or ()) > _PICTURE_CHANNELS
        if options.range or (are_pictures and not needs_array):
            return "png"
        return "npz" if options.mask else "npy"

    def _is_batch(self) -> bool:
        """Tell whether one image gives N results, as far as the options and shapes show."""
        if "onto" in self.parts:
            return False
        names = ("flow", "map", "grid")
        shapes = (each.traits.shape or () for name in names for each in self.parts.get(name, ()))
        if any(len(shape) == 4 and shape[0] > 1 for shape in shapes):
            return True
        counts = {len(array) for array in self.options.batched().values()}
        return bool(counts) and not (self.many and counts == {len(self.subjects)})

    def to_call(self, ids: Mapping[StoredField, str] | None = None) -> Call:
        """Build the call to send. The content of each stored field in `ids` is left out."""
        options, sent, field_id = self._all_options(), dict(self.parts), None
        if ids and isinstance(options, ChainOptions):
            options, sent = steps.by_id(options, sent, ids)
        elif ids:
            [field_id] = ids.values()
            del sent[self.op.field or ""]
        parts = {name: [each.content for each in given] for name, given in sent.items()}
        return Call(
            self.op,
            parts,
            options,
            field_id,
            wants_drafts=self.wants_drafts,
            wants_notes=self.wants_notes,
        )

    def _all_options(self) -> Options | FlowResultOptions:
        """Add the options that the field was stored with, and drop a `layout` that cannot apply.

        `layout` describes a list's arrays, and a slice of that list may hold only pictures.
        """
        given, changes = self.options.model_fields_set, {}
        if stored := self.stored:
            changes = {k: v for k, v in stored._options.given().items() if k not in given}
        names_layout = "layout" in given and self.has_arrays
        if names_layout and self.may_be_split and all(e.traits.picture_bits for e in self.subjects):
            changes["layout"] = None
        return self.options.model_copy(update=changes) if changes else self.options

    def read(self, reply: Reply) -> Result | list[Result] | Gradients:
        """Build what a call on one image returns. A batch of pictures becomes a list."""
        if self.op.is_backward:
            return Gradients(reply.files[0].content, reply)
        options = self.options
        arrays = options.batched_steps() if isinstance(options, ChainOptions) else options.batched()
        is_list = options.format in PICTURE_FORMATS and self._is_batch() and bool(arrays)
        if len(targets := self._targets()) > 1 or "image" not in targets:
            results = read_targets(reply, self._of_the_result(), targets)
        else:
            results = self.results(reply)
        if self.many and len(self.subjects) == len(self.parts[self.op.subject]):
            is_list = "onto" not in self.parts and "N" not in (
                vars(options).get("out_layout") or ""
            )
        return results if len(results) != 1 or is_list else results[0]

    def _targets(self) -> dict[str, Traits]:
        """List what the call moves, by the names that they come back under."""
        if not isinstance(options := self.options, ChainOptions):
            return {"image": Traits()}
        labels = [part.traits for part in self.parts.get("labels", ())]
        targets = {"image": self.subjects[0].traits} if "image" in self.parts else {}
        targets |= zip(label_targets(len(labels)), labels, strict=True)
        return targets | {k: Traits() for k in ("points", "boxes") if vars(options)[k] is not None}

    def _of_the_result(self) -> Options:
        """Give the options, without a `layout` that describes the image and not `onto`."""
        options = cast(Options, self._all_options())
        if "onto" not in self.parts or not options.layout:
            return options
        layout = options.layout.removeprefix("N") if "D" in options.layout else None
        return options.model_copy(update={"layout": layout})

    def results(self, reply: Reply) -> list[Result]:
        """Build a `Result` for each of the reply's files, in order."""
        options = self._all_options()
        if not isinstance(options, Options):
            pairs = zip(reply.files, cycle(self.subjects))
            return [FlowResult(file.content, reply, options, each.traits) for file, each in pairs]
        if reply.is_in_place:
            return [LentResult(reply, self._of_the_result(), self.subjects[0].traits)]
        return [
            Result(file.content, reply, self._of_the_result(), source.traits)
            for file, source in zip(reply.files, cycle(self.subjects))
        ]


@lru_cache(maxsize=256)
def _plan_once(op: Op, keywords: bytes, traits: tuple[tuple[str, Traits], ...]) -> tuple[Any, ...]:
    """Work out the fields of a `PreparedCall` after `op` and `parts`, for a call with no lists.

    It is given only its cache key, so what is cached cannot depend on anything else.
    """
    parts = {name: [LoadedPart(b"", each)] for name, each in traits}
    return PreparedCall._from_parts(op, parts, pickle.loads(keywords), False)._without_loss()[2:]


def _is_list(source: object) -> bool:
    return isinstance(source, list | tuple)


def _load_parts(source: Any, part: str, copy: bool) -> list[LoadedPart]:
    sources = source if _is_list(source) else [source]
    if not sources:
        raise InvalidInputError(f"`{part}` is an empty list. Give at least one.")
    return [load_part(item, part, copy=copy) for item in sources]
