"""The HTTP transport."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

import httpx

from gridwarp._errors import PROBLEM_MEDIA_TYPE, GridwarpError, UnavailableError

_CONNECT_TIMEOUT = 5.0


class HttpTransport:
    """Posts forms to a server over connections that it keeps open."""

    def __init__(self, url: str, timeout: float | None) -> None:
        self._url = url
        connect = min(timeout or _CONNECT_TIMEOUT, _CONNECT_TIMEOUT)
        self._http = httpx.Client(base_url=url, timeout=httpx.Timeout(timeout, connect=connect))

    def run(
        self, op: str, parts: Sequence[tuple[str, bytes]], options: Mapping[str, str]
    ) -> httpx.Response:
        files = [(part, (part, content)) for part, content in parts]
        with _network_errors(self._url):
            response = self._http.post(f"/v1/{op}", data=options, files=files)
        if response.status_code != httpx.codes.OK:
            raise _to_error(response)
        return response

    def close(self) -> None:
        self._http.close()


@contextmanager
def _network_errors(url: str) -> Iterator[None]:
    try:
        yield
    except (httpx.ReadTimeout, httpx.WriteTimeout, httpx.PoolTimeout) as error:
        detail = f"The server at {url} did not answer in time. Try again, or raise `timeout`."
        raise UnavailableError(detail, code="timeout", status=504) from error
    except httpx.RequestError as error:
        detail = f"Cannot reach {url} ({error}). Check that `gridwarp serve` is running there."
        raise UnavailableError(detail, code="unreachable") from error


def _to_error(response: httpx.Response) -> GridwarpError:
    if response.headers.get("content-type", "").startswith(PROBLEM_MEDIA_TYPE):
        with suppress(ValueError):
            return GridwarpError.from_problem(response.json())
    detail = (
        f"{response.url} answered {response.status_code} {response.reason_phrase}, and not as "
        "gridwarp does. Check the URL and any proxy in between."
    )
    problem = {"status": response.status_code, "code": "unexpected_reply", "detail": detail}
    return GridwarpError.from_problem(problem)
