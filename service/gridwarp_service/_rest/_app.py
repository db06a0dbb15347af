"""The routes, and errors as problem replies."""

import re
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from http import HTTPStatus
from importlib import metadata
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException
from starlette.types import Receive, Scope, Send

from gridwarp._errors import (
    PROBLEM_MEDIA_TYPE,
    GridwarpError,
    InvalidInputError,
    RequestError,
    ServerError,
    UnavailableError,
)
from gridwarp_service._ops import BACKWARD, OPS, STORE_FIELD, VIEW_FLOW, Form, Op
from gridwarp_service._playground import mount_playground
from gridwarp_service._reply import File
from gridwarp_service._request import Request as OpRequest
from gridwarp_service._request import missing
from gridwarp_service._request_id import choose_request_id
from gridwarp_service._rest import _openapi
from gridwarp_service._rest._form import read_form
from gridwarp_service._service import Service

_Endpoint = Callable[[Request], Awaitable[Response]]


def create_app(service: Service) -> FastAPI:
    """Build the ASGI app over a service, which the caller keeps running."""
    app = FastAPI(
        title="gridwarp",
        summary="Warp and resize images.",
        version=metadata.version("gridwarp"),
        redoc_url=None,
        docs_url=None,
        exception_handlers={
            GridwarpError: _problem,
            HTTPException: _routing_problem,
            Exception: _unexpected_problem,
        },
    )
    for op in (*OPS.values(), *BACKWARD.values()):
        _post(app, op, "gradients" if op.is_backward else "ops", partial(_run_op, service, op))
    _post(app, STORE_FIELD, "fields", partial(_store_field, service))
    _post(app, VIEW_FLOW, "fields", partial(_view_flow, service))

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

    mount_playground(app)
    return app


class _PlainRoute(APIRoute):
    """Calls its endpoint directly: it reads its own body, so FastAPI has nothing to resolve."""

    def get_route_handler(self) -> Callable[..., Any]:
        return self.endpoint


def _post(app: FastAPI, form: Form, tag: str, answer: _Endpoint) -> None:
    async def endpoint(request: Request) -> Response:
        response = await answer(request)
        response.headers["X-Request-Id"] = _request_id(request)
        return response

    app.router.add_api_route(
        f"/v1/{form.route}",
        endpoint,
        methods=["POST"],
        tags=[tag],
        summary=form.summary,
        operation_id=re.sub(r"\W", "_", form.route),
        response_class=Response,
        route_class_override=_PlainRoute,
        openapi_extra=_openapi.describe(form),
    )


async def _run_op(service: Service, op: Op, request: Request) -> Response:
    parts, options = await read_form(request, op, service.arena, service.settings)
    reply = await service.pipeline.run(OpRequest(op, parts, options), zip=True)
    return _FileReply(reply.files[0], reply.headers)


async def _store_field(service: Service, request: Request) -> Response:
    field, options = await _read_one_file(service, STORE_FIELD, request)
    return JSONResponse({"id": await service.pipeline.store_field(field, options)})


async def _view_flow(service: Service, request: Request) -> Response:
    flow, options = await _read_one_file(service, VIEW_FLOW, request)
    return _FileReply(await service.pipeline.view_flow(flow, options), {})


async def _read_one_file(
    service: Service, form: Form, request: Request
) -> tuple[memoryview, dict[str, str]]:
    parts, options = await read_form(request, form, service.arena, service.settings)
    (name,) = form.parts
    if not parts.get(name):
        raise missing(name)
    if len(parts[name]) > 1:
        detail = f"There are {len(parts[name])} `{name}` parts. Send one in each request."
        raise InvalidInputError(detail, code="batch_mismatch")
    return parts[name][0], options


class _FileReply(Response):
    """Sends a file piece by piece, so that a tensor goes from shared memory to the socket."""

    def __init__(self, file: File, headers: Mapping[str, str]) -> None:
        length = {"Content-Length": str(sum(map(len, file.pieces)))}
        super().__init__(headers={**headers, **length}, media_type=file.media_type)
        self._pieces = file.pieces

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        for count, piece in enumerate(self._pieces, 1):
            more = count < len(self._pieces)
            await send({"type": "http.response.body", "body": piece, "more_body": more})


def _request_id(request: Request) -> str:
    return choose_request_id(request.headers.get("x-request-id", ""))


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
