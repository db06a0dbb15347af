"""The routes, and errors as problem replies."""

import re
import uuid
from collections.abc import Awaitable, Callable, Mapping
from http import HTTPStatus
from importlib import metadata
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from gridwarp._errors import (
    PROBLEM_MEDIA_TYPE,
    GridwarpError,
    RequestError,
    ServerError,
    UnavailableError,
)
from gridwarp_service._ops import OPS, Op
from gridwarp_service._rest import _openapi
from gridwarp_service._rest._form import read_form
from gridwarp_service._service import Service

_INERT_REQUEST_ID = re.compile(r"[\w.:-]{1,128}", re.ASCII)


def create_app(service: Service) -> FastAPI:
    """Build the ASGI app over a service, which the caller keeps running."""
    app = FastAPI(
        title="gridwarp",
        summary="Warp and resize images.",
        version=metadata.version("gridwarp"),
        redoc_url=None,
        swagger_ui_parameters={"tryItOutEnabled": True},
        exception_handlers={
            GridwarpError: _problem,
            HTTPException: _routing_problem,
            Exception: _unexpected_problem,
        },
    )
    for op in OPS.values():
        app.add_api_route(
            f"/v1/{op.name.replace('_', '-')}",
            _endpoint(service, op),
            methods=["POST"],
            tags=["ops"],
            summary=op.summary,
            operation_id=op.name,
            response_class=Response,
            openapi_extra=_openapi.describe(op),
        )

    @app.get("/healthz", tags=["status"])
    async def healthz() -> dict[str, str]:
        """Answers for as long as the server's process does."""
        return {"status": "alive"}

    @app.get("/readyz", tags=["status"], responses={503: _openapi.problem("No worker is ready.")})
    async def readyz() -> dict[str, str]:
        """Answers 200 while a worker that passed its start-up check is serving."""
        if not service.is_ready:
            raise UnavailableError("No worker is ready yet. Try again shortly.", code="not_ready")
        return {"status": "ready"}

    @app.get("/v1/info", tags=["status"])
    async def info() -> dict[str, Any]:
        """Devices, backends, load, limits and versions."""
        return service.describe()

    return app


def _endpoint(service: Service, op: Op) -> Callable[[Request], Awaitable[Response]]:
    async def run(request: Request) -> Response:
        form = await read_form(request, op, service.arena, service.settings)
        reply = await service.pipeline.run(form)
        headers = reply.headers | {"X-Request-Id": _request_id(request)}
        return Response(reply.content, headers=headers, media_type=reply.media_type)

    return run


def _request_id(request: Request) -> str:
    given = request.headers.get("x-request-id", "")
    return given if _INERT_REQUEST_ID.fullmatch(given) else uuid.uuid4().hex


async def _problem(
    request: Request, error: GridwarpError, extra_headers: Mapping[str, str] | None = None
) -> Response:
    headers = {"X-Request-Id": _request_id(request), **(extra_headers or {})}
    if isinstance(error, UnavailableError):
        headers["Retry-After"] = "1"
    return JSONResponse(error.to_problem(), error.status, headers, PROBLEM_MEDIA_TYPE)


async def _routing_problem(request: Request, error: HTTPException) -> Response:
    status = HTTPStatus(error.status_code)
    detail = f"There is no route {request.method} {request.scope['path']}. /docs lists the routes."
    problem = RequestError(detail, code=status.name.lower(), status=status.value)
    return await _problem(request, problem, error.headers)


async def _unexpected_problem(request: Request, error: Exception) -> Response:
    # Starlette raises the error again once this reply is sent, and uvicorn logs it.
    return await _problem(request, ServerError("The server failed. Its log has the cause."))
