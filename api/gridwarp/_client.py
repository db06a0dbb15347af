"""The synchronous client."""

from typing import Self

from gridwarp._calls import Call, Connection
from gridwarp._errors import InvalidInputError
from gridwarp._operations import Operations
from gridwarp._result import Result


class Client(Operations[Result, list[Result]]):
    """A connection to a gridwarp server, with a method for each op.

    Images and fields may be paths, the bytes of a file, PIL images, NumPy arrays or torch tensors.
    A list of images gives a list of results. Threads may share one client. Every refusal and every
    network failure is raised as a `GridwarpError`.

    Args:
        url: Where the server is, starting with `http://` or `https://`.
        timeout: Seconds that the server may stay silent; None waits for ever.
    """

    def __init__(self, url: str = "http://localhost:8000", *, timeout: float | None = 120) -> None:
        self._transport = connect(url, timeout)

    def close(self) -> None:
        """Close the connections. Leaving a `with` block does this."""
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _send(self, call: Call) -> Result | list[Result]:
        results = call.results(self._transport.run(call.op, call.parts, call.options.to_form()))
        return results if call.many else results[0]


def connect(url: str, timeout: float | None) -> Connection:
    """Open the transport that the URL's scheme names."""
    if not url.lower().startswith(("http://", "https://")):
        detail = f"The URL {url!r} must start with http:// or https://."
        raise InvalidInputError(detail, code="invalid_url")
    # A transport's library is slow to import, so only the one in use is loaded.
    from gridwarp._http import HttpTransport

    return HttpTransport(url, timeout)
