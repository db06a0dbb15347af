"""Converts an error between its three forms: exception, protobuf message and gRPC status."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError
from google.rpc import status_pb2
from grpc import StatusCode

from gridwarp.contract.errors import GridwarpError, UnavailableError
from gridwarp.v1 import gridwarp_pb2 as pb

_DETAILS_KEY = "grpc-status-details-bin"
# A status repeats its sentence three times, and clients drop one that passes 8 KiB in all.
_MAX_DETAIL_BYTES = 1_200
_RETRY_AFTER_SECONDS = 1.0

_CODES = {
    400: StatusCode.INVALID_ARGUMENT,
    401: StatusCode.UNAUTHENTICATED,
    404: StatusCode.NOT_FOUND,
    408: StatusCode.DEADLINE_EXCEEDED,
    413: StatusCode.RESOURCE_EXHAUSTED,
    415: StatusCode.INVALID_ARGUMENT,
    422: StatusCode.INVALID_ARGUMENT,
    429: StatusCode.RESOURCE_EXHAUSTED,
    503: StatusCode.UNAVAILABLE,
    504: StatusCode.DEADLINE_EXCEEDED,
}


class Status(NamedTuple):
    """The arguments of `ServicerContext.abort`."""

    code: StatusCode
    details: str
    trailing_metadata: tuple[tuple[str, bytes], ...]


def to_message(error: GridwarpError) -> pb.Error:
    retry_after = error.retry_after
    if retry_after is None and isinstance(error, UnavailableError):
        retry_after = _RETRY_AFTER_SECONDS
    detail = error.detail.encode()[:_MAX_DETAIL_BYTES].decode(errors="ignore")
    return pb.Error(
        code=error.code, detail=detail, http_status=error.status, retry_after_seconds=retry_after
    )


def from_message(message: pb.Error) -> GridwarpError:
    problem = {"status": message.http_status, "code": message.code, "detail": message.detail}
    retry_after = message.retry_after_seconds if message.HasField("retry_after_seconds") else None
    return GridwarpError.from_problem(problem, retry_after=retry_after)


def to_status(error: GridwarpError) -> Status:
    message, code = to_message(error), _CODES.get(error.status, StatusCode.INTERNAL)
    status = status_pb2.Status(code=code.value[0], message=message.detail)
    status.details.add().Pack(message)
    return Status(code, message.detail, ((_DETAILS_KEY, status.SerializeToString()),))


def from_trailers(trailers: Iterable[Any]) -> GridwarpError | None:
    """Give the error that a gridwarp server put into a status, or None if there is none."""
    message = pb.Error()
    for key, value in trailers:
        if key == _DETAILS_KEY and isinstance(value, bytes):
            with suppress(DecodeError):
                if any(
                    held.Unpack(message) for held in status_pb2.Status.FromString(value).details
                ):
                    return from_message(message)
    return None
