"""Lets pages of other origins call the service and read its replies."""

from collections.abc import Sequence

from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from gridwarp_service.rest.replies import HEADERS

_ERROR_HEADERS = "Accept-Encoding", "Retry-After", "WWW-Authenticate"


def allow_origins(app: ASGIApp, origins: Sequence[str]) -> ASGIApp:
    """Wrap the whole app, since ops and the reply to a bug both bypass its own middleware.

    Preflights are thus answered before any key is asked for: browsers send them without one.
    """
    if not origins:
        return app
    return CORSMiddleware(
        app,
        allow_origins=origins,
        allow_methods=["GET", "POST"],
        allow_headers=["*"],  # Tracing libraries add their own.
        expose_headers=[*HEADERS, *_ERROR_HEADERS],
    )
