"""Calls and replies as protobuf messages, in both directions. Only gRPC's users import this.

A part or an option is the field of the same name, however deep in the message that lies. So a new
one needs a line in the `.proto` and none here.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache, reduce
from typing import Any, cast

import numpy as np
from google.protobuf.descriptor import EnumDescriptor, FieldDescriptor
from google.protobuf.message import Message
from google.protobuf.unknown_fields import UnknownFieldSet
from numpy.typing import NDArray

from gridwarp.contract.calls import (
    STAGES,
    TENSOR_DTYPES,
    TENSOR_MAX_RANK,
    UPRIGHT,
    Call,
    File,
    Part,
    Reply,
    bytes_in,
    part_label,
)
from gridwarp.contract.errors import (
    InvalidInputError,
    RequestWarning,
    TooLargeError,
    option_too_long,
)
from gridwarp.contract.formats import BY_MEDIA_TYPE, FILE_TYPES
from gridwarp.contract.ops import ALL_OPS, BACKWARD, Op
from gridwarp.contract.payloads import Payloads, Pieces
from gridwarp.contract.spelling import MAX_NUMBERS, spell
from gridwarp.v1 import gridwarp_pb2 as pb

SERVICE_NAME: str = pb.DESCRIPTOR.services_by_name["Gridwarp"].full_name
MAX_MESSAGE_BYTES = 2**31 - 2**20
"""Protobuf's limit of 2 GiB, less some room for what goes with the payload."""
# These options have a second field, for several values or for a colour.
_SECOND_FIELDS = {"matrix": "matrices", "scale": "scales", "rotate": "angles", "fill": "fill_color"}
_OPTIONS_BY_FIELD = {field: name for name, field in _SECOND_FIELDS.items()}

_MAX_LIST_LENGTH = 8_192
_OPS_BY_REQUEST = {f"{op.method}Request": op for op in ALL_OPS if not op.is_backward}
_DTYPES = {name: getattr(pb, f"DTYPE_{name.upper()}") for name in TENSOR_DTYPES}


def request_type(method: str) -> type[Message]:
    return cast(type[Message], getattr(pb, f"{method}Request"))


def write_call(call: Call) -> Pieces:
    """Serialise a call as its method's request. Long parts stay views, and are not copied."""
    parts = [(name, part) for name, given in call.parts.items() for part in given]
    _check_length(sum(len(bytes_in(part)) for _, part in parts), "The request")
    message, payloads = request_type(call.op.method)(), Payloads()
    if call.op.is_backward:
        getattr(message, call.op.name).SetInParent()
    places = _places(message.DESCRIPTOR, call.op.name)
    for name, part in parts:
        inputs = getattr(reduce(getattr, places[name][0], message), name)
        input = inputs.add() if _is_list(inputs) else inputs
        if isinstance(part, np.ndarray):
            _write_tensor(input.tensor, part, payloads)
        else:
            input.file = payloads.put(part)
    for name, value in call.values().items():
        if name == "scale" and len(value) == 1:
            [value] = value
        elif name in _SECOND_FIELDS and (
            name == "scale" or isinstance(value, str) or name in call.options.batched()
        ):
            name = _SECOND_FIELDS[name]
        path, field = places[name]
        holder = reduce(getattr, path, message)
        if field.message_type:
            array = getattr(holder, name)
            array.shape.extend(np.shape(value))
            array.values.extend(np.ravel(value).tolist())
        elif isinstance(value, tuple):
            getattr(holder, name).extend(_to_wire(field, item) for item in value)
        else:
            setattr(holder, name, _to_wire(field, value))
    return payloads.serialise(message)


def op_of(request: Message) -> Op:
    """Give the op of any method's request, or of a `Frame`."""
    name = request.DESCRIPTOR.name
    if name in _OPS_BY_REQUEST:
        return _OPS_BY_REQUEST[name]
    _refuse_unknown_fields(request)
    if (chosen := request.WhichOneof("op")) is None:
        choices = ", ".join(field.name for field in request.DESCRIPTOR.oneofs[0].fields)
        raise InvalidInputError(f"The {name} has no `op`. Set one of {choices}.", code="missing_op")
    is_backward = isinstance(request, pb.BackwardRequest)
    return BACKWARD[chosen] if is_backward else op_of(getattr(request, chosen))


def read_call(
    request: Message,
    payloads: Payloads,
    keep: Callable[[Part], Part],
    max_parts: int,
    max_option_bytes: int,
) -> Call:
    """Validate a request. `keep` moves each part, as soon as it is read, to where it will stay."""
    inputs: dict[str, Sequence[pb.Input]] = {}
    options: dict[str, Any] = {}
    for field, value in _given(request):
        items = value if _is_list(value) else [value]
        if len(items) > _MAX_LIST_LENGTH:
            raise TooLargeError(f"`{field.name}` has over {_MAX_LIST_LENGTH:,} items. Shorten it.")
        if _is_part(field):
            inputs[field.name] = items
            continue
        if (name := _OPTIONS_BY_FIELD.get(field.name, field.name)) in options:
            detail = f"`{name}` and `{_SECOND_FIELDS[name]}` are both given. Keep one."
            raise InvalidInputError(detail, code="invalid_option")
        if field.message_type:
            options[name] = _read_array(value, field.name)
            continue
        values = tuple(_from_wire(field, item) for item in items)
        if name != "steps" and len(spell(values).encode()) > max_option_bytes:
            raise option_too_long(field.name, max_option_bytes)
        options[name] = values if _is_list(value) else values[0]
    if sum(map(len, inputs.values())) > max_parts:
        raise TooLargeError(f"The request has more parts than `max_parts`, {max_parts}. Split it.")
    parts = {
        name: [
            keep(_read_part(input, payloads, part_label(name, index, len(given))))
            for index, input in enumerate(given)
        ]
        for name, given in inputs.items()
    }
    op = op_of(request)
    names = (op.subject, "labels", "onto") if op.has_results else ()
    subjects = [input for name in names for input in inputs.get(name, ())]
    if all(input.HasField("tensor") for input in subjects):
        options.setdefault("format", "tensor")
    if wants_arrays := options.get("format") == "tensor":
        del options["format"]
    return Call.parse(op, parts, options, wants_arrays=wants_arrays)


def write_reply(op: Op, reply: Reply, frame: int | None = None) -> Pieces:
    """Serialise the reply of the op's method, or a stream's reply to the frame of this index."""
    _check_length(reply.nbytes, "The reply")
    if op.gives == "field_id":
        return [pb.StoreFieldReply(id=reply.field_id).SerializeToString()]
    if op.gives == "drawing":
        return [pb.FlowViewReply(png=reply.files[0].content).SerializeToString()]
    whole, payloads = pb.FrameReply(index=frame), Payloads()
    message = whole.reply
    for file in reply.files:
        result = message.results.add(media_type=FILE_TYPES[file.format].media_type)
        result.file, result.target = payloads.put(*file.pieces), file.target
    for arrays in reply.arrays:
        tensors = message.results.add().tensors
        for name, array in arrays.items():
            _write_tensor(tensors[name], array, payloads)
    for result, orientation in zip(message.results, reply.exif_orientations, strict=False):
        result.exif_orientation = 0 if orientation == UPRIGHT else orientation
    for stage, milliseconds in reply.timing.items():
        setattr(message.timing, f"{stage}_ms", milliseconds)
    for warning in reply.warnings:
        message.warnings.add(code=warning.code, detail=warning.detail)
    message.batch_size, message.backend = reply.batch_size, reply.backend
    message.request_id, message.field_id = reply.request_id, reply.field_id
    return payloads.serialise(message if frame is None else whole)


def read_reply(op: Op, wire: bytes | memoryview) -> Reply:
    """Parse the reply to a call that asked for files, or stored a field."""
    if op.gives == "field_id":
        return Reply(field_id=pb.StoreFieldReply.FromString(bytes(wire)).id)
    message = (payloads := Payloads()).parse(pb.Reply, wire)
    return Reply(
        [
            File(
                BY_MEDIA_TYPE[result.media_type], [bytes(payloads.get(result.file))], result.target
            )
            for result in message.results
        ],
        field_id=message.field_id,
        request_id=message.request_id,
        timing={stage: getattr(message.timing, f"{stage}_ms") for stage in STAGES},
        backend=message.backend,
        batch_size=message.batch_size,
        exif_orientations=[result.exif_orientation or UPRIGHT for result in message.results],
        warnings=[RequestWarning(each.code, each.detail) for each in message.warnings],
    )


def word_of(enum: EnumDescriptor, number: int, field: str) -> str:
    """Spell an enum's value as the options do: MODE_BICUBIC is `bicubic`."""
    if number == 0 or number not in enum.values_by_number:
        choices = ", ".join(value.name for value in enum.values if value.number)
        detail = f"`{field}` is {number}, which is no {enum.name}. The choices are {choices}."
        raise InvalidInputError(detail, code="invalid_option")
    return enum.values_by_number[number].name.removeprefix(_prefix(enum)).lower()


def _write_tensor(tensor: pb.Tensor, array: NDArray[Any], payloads: Payloads) -> None:
    tensor.dtype = _DTYPES[array.dtype.name]
    tensor.shape.extend(array.shape)
    tensor.data = payloads.put(bytes_in(array))


def _read_part(input: pb.Input, payloads: Payloads, label: str) -> Part:
    def invalid(fault: str) -> InvalidInputError:
        return InvalidInputError(f"The tensor `{label}` {fault}.", code="invalid_tensor")

    _refuse_unknown_fields(input)
    if not input.HasField("tensor"):
        return payloads.get(input.file)
    _refuse_unknown_fields(tensor := input.tensor)
    if tensor.dtype not in _DTYPES.values():
        raise invalid(f"has no known `dtype`. Give one of {', '.join(pb.Dtype.keys()[1:])}")
    if len(tensor.shape) > TENSOR_MAX_RANK:
        raise invalid(f"has {len(tensor.shape):,} axes. Give at most {TENSOR_MAX_RANK}")
    dtype = np.dtype(word_of(pb.Dtype.DESCRIPTOR, tensor.dtype, "dtype"))
    shape, data = tuple(tensor.shape), payloads.get(tensor.data)
    if len(data) != (promised := math.prod(shape) * dtype.itemsize):
        raise invalid(
            f"of shape {shape} and {pb.Dtype.Name(tensor.dtype)} takes {promised:,} bytes, but "
            f"its `data` holds {len(data):,}. Correct one of the three"
        )
    try:
        return np.frombuffer(data, dtype).reshape(shape)
    except ValueError:  # With one axis of 0, the length says nothing of the others.
        raise invalid(f"has the impossible shape {shape}") from None


def _check_length(payload: int, what: str) -> None:
    if payload > MAX_MESSAGE_BYTES:
        raise TooLargeError(
            f"{what} takes {payload:,} bytes, and a gRPC message holds {MAX_MESSAGE_BYTES:,}. "
            "Work on less at a time, or use REST."
        )


def _refuse_unknown_fields(message: Message) -> None:
    """Refuse fields that protobuf would skip: a result that ignores an option is wrong."""
    if unknown := UnknownFieldSet(message):
        raise InvalidInputError(
            f"This server's {message.DESCRIPTOR.name} has no field number "
            f"{unknown[0].field_number} of that type. Leave it out, or upgrade the server.",
            code="unknown_field",
        )


@cache
def _places(descriptor: Any, op: str) -> dict[str, tuple[tuple[str, ...], FieldDescriptor]]:
    """Give each part's and option's field by name, after the path to the message that has it."""
    places: dict[str, tuple[tuple[str, ...], FieldDescriptor]] = {}
    for field in descriptor.fields:
        if _is_leaf(field):
            places[field.name] = (), field
        elif field.containing_oneof is None or field.name == op:
            for name, (path, leaf) in _places(field.message_type, op).items():
                places[name] = (field.name, *path), leaf
    return places


def _given(message: Message) -> Iterator[tuple[FieldDescriptor, Any]]:
    _refuse_unknown_fields(message)
    for field, value in message.ListFields():
        if _is_leaf(field):
            yield field, value
        else:
            yield from _given(value)


def _is_leaf(field: FieldDescriptor) -> bool:
    return field.message_type in (None, pb.Input.DESCRIPTOR, pb.Array.DESCRIPTOR)


def _read_array(array: pb.Array, name: str) -> NDArray[np.float64]:
    _refuse_unknown_fields(array)
    shape, count = array.shape[:4], len(array.values)
    if count > MAX_NUMBERS:
        raise TooLargeError(f"`{name}` has over {MAX_NUMBERS:,} numbers. Send fewer at a time.")
    if len(shape) > 3 or (shape and math.prod(shape) != count):
        detail = f"`{name}` has {count:,} values, which do not fill a shape of {tuple(shape)}."
        raise InvalidInputError(detail, code="invalid_option")
    return np.reshape(array.values[:], shape if count and shape else count)


def _is_part(field: FieldDescriptor) -> bool:
    return field.message_type is pb.Input.DESCRIPTOR


def _is_list(value: object) -> bool:
    # Old runtimes lack a descriptor's `is_repeated`, and new ones its `label`.
    return hasattr(value, "extend")


def _prefix(enum: EnumDescriptor) -> str:
    return enum.values_by_number[0].name.removesuffix("UNSPECIFIED")


def _from_wire(field: FieldDescriptor, value: Any) -> Any:
    return word_of(field.enum_type, value, field.name) if field.enum_type else value


def _to_wire(field: FieldDescriptor, value: Any) -> Any:
    enum = field.enum_type
    return enum.values_by_name[_prefix(enum) + value.upper()].number if enum else value
