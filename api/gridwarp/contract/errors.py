"""The errors and warnings that the service reports and the SDK passes on to its caller."""

from collections.abc import Mapping
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

PROBLEM_MEDIA_TYPE = "application/problem+json"


@dataclass(frozen=True)
class RequestWarning:
    """Says that a request which succeeded is probably not what was meant.

    Attributes:
        code: A stable name for programs to match on.
        detail: A sentence for people, naming the option in doubt and the cure.
    """

    code: str
    detail: str


class GridwarpError(Exception):
    """The root of every error that gridwarp raises.

    Attributes:
        status: The HTTP status that stands for the error.
        code: A stable name for programs to match on.
        detail: A sentence for people, naming the part or option at fault and the cure.
        retry_after: The seconds that the server asked to wait before a retry, if it did.
        request_id: The server's name for the request, as in its log. Empty if it gave none.
    """

    status: int = 500
    code: str = "internal_error"
    request_id: str = ""

    def __init__(
        self,
        detail: str,
        *,
        code: str | None = None,
        status: int | None = None,
        retry_after: float | None = None,
    ) -> None:
        # It may quote half of a surrogate pair, which JSON and YAML can spell and UTF-8 cannot.
        detail = detail.encode(errors="backslashreplace").decode()
        super().__init__(detail)
        self.detail = detail
        self.code = code or self.code
        self.status = status or self.status
        self.retry_after = retry_after

    def to_problem(self) -> dict[str, Any]:
        """Describe the error as an RFC 9457 problem."""
        return {
            "type": "about:blank",
            "title": HTTPStatus(self.status).phrase,
            "status": self.status,
            "code": self.code,
            "detail": self.detail,
        }

    @staticmethod
    def from_problem(
        problem: Mapping[str, Any], *, retry_after: float | None = None
    ) -> "GridwarpError":
        """Rebuild the error that `to_problem` described, as the class its status stands for."""
        status = int(problem.get("status", 500))
        kind = _BY_STATUS.get(status, RequestError if status < 500 else ServerError)
        if problem.get("code") == FieldNotStoredError.code:  # A wrong URL gives 404 too.
            kind = FieldNotStoredError
        detail = str(problem.get("detail", ""))
        return kind(detail, code=problem.get("code"), status=status, retry_after=retry_after)


class RequestError(GridwarpError):
    """The request is at fault, and sending it again will not help."""

    status = 400
    code = "bad_request"


class AuthenticationError(RequestError):
    """The server wants an API key, and got none or a wrong one."""

    status = 401
    code = "unauthorized"


class FieldNotStoredError(RequestError):
    """The server does not hold the field that `field_id` names, or no longer does."""

    status = 404
    code = "field_not_stored"


class TooLargeError(RequestError):
    """The request, one of its inputs or its result is past a limit."""

    status = 413
    code = "too_large"


class UnsupportedFormatError(RequestError):
    """The body or one of its parts is in a format that the service does not read."""

    status = 415
    code = "unsupported_format"


class InvalidInputError(RequestError):
    """A part or an option is damaged, missing, or does not fit the others."""

    status = 422
    code = "invalid_input"


class ServerError(GridwarpError):
    """The service failed on a request that it had accepted."""


class UnavailableError(ServerError):
    """The service cannot take the request now; a later try may succeed."""

    status = 503
    code = "unavailable"


class OverloadedError(UnavailableError):
    """The service is full; a later try may succeed."""

    status = 429
    code = "overloaded"


_BY_STATUS: dict[int, type[GridwarpError]] = {
    401: AuthenticationError,
    413: TooLargeError,
    415: UnsupportedFormatError,
    422: InvalidInputError,
    429: OverloadedError,
    503: UnavailableError,
    504: UnavailableError,
}


def option_too_long(name: str, max_option_bytes: int) -> TooLargeError:
    limit = f"`max_option_bytes`, {max_option_bytes:,} bytes"
    return TooLargeError(f"`{name}` is longer than {limit}. Shorten it.")
