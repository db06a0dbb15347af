"""Reach a service: a remote one, or the server's own code, which is loaded only when needed."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from importlib.util import find_spec
from typing import Any

from gridwarp._calls import Transport
from gridwarp._client import connect
from gridwarp._errors import GridwarpError, InvalidInputError

# Only worker processes import these, so their absence would otherwise surface late and obscurely.
_WORKER_PACKAGES = ("torch", "numba")


def serve(**settings: Any) -> None:
    with _server_extra("serving"):
        from gridwarp_service._serve import serve
    serve(**_given(settings))


def open_service(url: str | None, **settings: Any) -> AbstractContextManager[Transport]:
    """The server at `url`, or without one a service of our own with these settings."""
    settings = _given(settings)
    if url is None:
        with _server_extra("running without --url"):
            from gridwarp_service._local import LocalService
        return LocalService(**settings)
    if settings:
        name = next(iter(settings))
        raise InvalidInputError(f"--{name} is the server's to choose. Leave it out with --url.")
    return closing(connect(url, timeout=None))


def _given(settings: dict[str, Any]) -> dict[str, Any]:
    """Drop the flags that were left out, so that GRIDWARP_* variables can fill them in."""
    return {name: value for name, value in settings.items() if value is not None}


@contextmanager
def _server_extra(purpose: str) -> Iterator[None]:
    detail = f"{purpose} needs the `server` extra: pip install 'gridwarp[server]'"
    if not all(map(find_spec, _WORKER_PACKAGES)):
        raise GridwarpError(detail, code="missing_extra")
    try:
        yield
    except ModuleNotFoundError as error:
        raise GridwarpError(f"{detail} ({error})", code="missing_extra") from None
