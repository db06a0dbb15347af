"""The routes, and errors as problem replies."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from http import HTTPStatus
from importlib import metadata
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from gridwarp import AuthenticationError, GridwarpError, RequestError, ServerError, UnavailableError
from gridwarp.contract.errors import PROBLEM_MEDIA_TYPE
from gridwarp.contract.ops import ALL_OPS, Op
from gridwarp_service.front.access import Caller, choose_request_id
from gridwarp_service.front.front import Front
from gridwarp_service.front.plans import Copies
from gridwarp_service.hub.hub import NO_RECOVERY
from gridwarp_service.rest import openapi
from gridwarp_service.rest.playground import mount_playground
from gridwarp_service.rest.replies import HEADERS, ZIP_COPIES, result_stem, to_response
from gridwarp_service.rest.request import UnsupportedEncodingError, read_call, wait_for_hangup

_ERROR_HEADERS = "Accept-Encoding", "Retry-After", "WWW-Authenticate"
_COPIES = Copies(archive=ZIP_COPIES)
_TAGS = {"image": "ops", "targets": "chains", "flow": "flows", "gradients": "gradients"}


class _App(FastAPI):
    """Adds the schemas that the ops' routes refer to."""

    def openapi(self) -> dict[str, Any]:
        document = super().openapi()
        components = document.setdefault("components", {})
        components.setdefault("schemas", {}).update(openapi.SHARED_SCHEMAS)
        components["securitySchemes"] = openapi.SECURITY_SCHEMES
        return document


def create_app(front: Front) -> ASGIApp:
    """Build the ASGI app over a front, which the caller keeps running."""
    app = _App(
        title="gridwarp",
        summary="Warp and resize images.",
        version=metadata.version("gridwarp"),
        redoc_url=None,
        docs_url=None,
        telemetry={"tracing": False},  # The front makes the same spans for every transport.
        exception_handlers={
            GridwarpError: _problem,
            HTTPException: _routing_problem,
            Exception: _unexpected_problem,
        },
    )
    for op in ALL_OPS:
        _add_route(app, front, op)

    @app.get("/healthz", tags=["status"], responses={503: openapi.problem("No worker can start.")})
    async def healthz() -> dict[str, str]:
        """Answers 200 unless no worker has been able to start for `recovery_timeout_seconds`."""
        if not front.hub.status.is_alive:
            raise UnavailableError(f"{NO_RECOVERY} Restart the server.", code="not_alive")
        return {"status": "alive"}

    @app.get("/readyz", tags=["status"], responses={503: openapi.problem("No worker is ready.")})
    async def readyz() -> dict[str, str]:
        """Answers 200 while a worker that passed its start-up check is serving."""
        if not front.is_ready:
            raise UnavailableError("No worker is ready yet. Try again shortly.", code="not_ready")
        return {"status": "ready"}

    @app.get("/metrics", tags=["status"], response_class=PlainTextResponse)
    async def metrics(request: Request) -> Response:
        """Requests, times, load and workers, for Prometheus."""
        front.records.flush()
        page, media_type = await front.hub.scrape(request.headers.get("accept", ""))
        return Response(page, media_type=media_type)

    keyed = openapi.behind_key({}, is_required=front.keys.are_required)

    @app.get("/v1/info", tags=["status"], **keyed)
    async def info(request: Request) -> dict[str, Any]:
        """Devices, backends, load, limits and versions."""
        _authenticate(front, request, "info")
        return await front.hub.describe()

    mount_playground(app)
    return _allow_origins(app, front.settings.cors_origins)


def _allow_origins(app: ASGIApp, origins: Sequence[str]) -> ASGIApp:
    """Let pages of these origins call the service and read its replies.

    This wraps the whole app, since the reply to a bug bypasses the app's own middleware.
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


def _add_route(app: FastAPI, front: Front, op: Op) -> None:
    route = op.route

    async def endpoint(request: Request) -> Response:
        caller = _authenticate(front, request, route)
        with front.record(caller, route) as record, front.admission.admit():
            call, filenames = await read_call(front, request, op)
            reply = await front.pipeline.answer(call, _COPIES, partial(wait_for_hangup, request))
            record.note(reply)
            stem = result_stem(op, filenames)
            return await to_response(reply, stem, caller.request_id, front.arena.budget)

    app.add_api_route(
        f"/v1/{route}",
        endpoint,
        methods=["POST"],
        tags=[_TAGS.get(op.gives, "fields")],
        summary=op.summary,
        description=op.description,
        operation_id=re.sub(r"\W", "_", route),
        response_class=Response,
        **openapi.behind_key(openapi.describe(op), is_required=front.keys.are_required),
    )


def _authenticate(front: Front, request: Request, route: str) -> Caller:
    address = request.client.host if request.client else None
    caller = Caller("rest", _request_id(request), address, request.headers)
    front.authenticate(caller, route, request.headers.get("authorization", ""))
    return caller


def _request_id(request: Request) -> str:
    """Choose the id once, so that an error's reply and its line in the log agree."""
    if "gridwarp.request_id" not in (scope := request.scope):
        scope["gridwarp.request_id"] = choose_request_id(request.headers.get("x-request-id", ""))
    return str(scope["gridwarp.request_id"])


async def _problem(
    request: Request, error: GridwarpError, extra_headers: Mapping[str, str] | None = None
) -> Response:
    headers = {"X-Request-Id": _request_id(request), **(extra_headers or {})}
    if isinstance(error, UnavailableError):
        headers["Retry-After"] = "1"
    elif isinstance(error, AuthenticationError):
        headers["WWW-Authenticate"] = "Bearer"
    elif isinstance(error, UnsupportedEncodingError):
        headers["Accept-Encoding"] = "gzip"
    elif error.status == HTTPStatus.REQUEST_TIMEOUT:
        headers["Connection"] = "close"
    return JSONResponse(error.to_problem(), error.status, headers, PROBLEM_MEDIA_TYPE)


async def _routing_problem(request: Request, error: HTTPException) -> Response:
    status = HTTPStatus(error.status_code)
    detail = f"There is no route {request.method} {request.scope['path']}. /docs lists the routes."
    problem = RequestError(detail, code=status.name.lower(), status=status.value)
    return await _problem(request, problem, error.headers)


async def _unexpected_problem(request: Request, error: Exception) -> Response:
    # The error is raised again once this reply is sent, and uvicorn logs it.
    return await _problem(request, ServerError("The server failed. Its log has the cause."))
