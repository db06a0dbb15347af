"""The routes, and errors as problem replies."""

import re
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from http import HTTPStatus
from importlib import metadata
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException
from starlette.types import Receive, Scope, Send

from gridwarp._errors import (
    PROBLEM_MEDIA_TYPE,
    AuthenticationError,
    GridwarpError,
    InvalidInputError,
    RequestError,
    ServerError,
    UnavailableError,
)
from gridwarp_service._gate import Caller, Gate, Visit
from gridwarp_service._ops import BACKWARD, OPS, STORE_FIELD, VIEW_FLOW, Form, Op
from gridwarp_service._playground import mount_playground
from gridwarp_service._reply import File
from gridwarp_service._request import Request as OpRequest
from gridwarp_service._request import missing
from gridwarp_service._request_id import choose_request_id
from gridwarp_service._rest import _openapi
from gridwarp_service._rest._form import Filled, read_form
from gridwarp_service._rest._presence import while_connected
from gridwarp_service._service import Service

_Endpoint = Callable[[Request, Visit], Awaitable[Response]]

# TLS encrypts all that it is given into a copy, which the memory budget does not count.
_SLICE_BYTES = 4 * 2**20
# Copying this much is quicker than one more write to the socket.
_JOINED_BYTES = 2**18


def create_app(service: Service, gate: Gate) -> FastAPI:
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
    post = partial(_post, app, service, gate)
    for op in (*OPS.values(), *BACKWARD.values()):
        post(op, "gradients" if op.is_backward else "ops", partial(_run_op, service, op))
    post(STORE_FIELD, "fields", partial(_store_field, service))
    post(VIEW_FLOW, "fields", partial(_view_flow, service))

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

    @app.get("/metrics", tags=["status"], response_class=PlainTextResponse)
    async def metrics(request: Request) -> Response:
        """Requests, times, load and workers, for Prometheus."""
        page, media_type = await service.hub.scrape(request.headers.get("accept", ""))
        return Response(page, media_type=media_type)

    keyed = _openapi.behind_key({}, is_required=gate.keys.are_required)

    @app.get("/v1/info", tags=["status"], **keyed)
    async def info(request: Request) -> dict[str, Any]:
        """Devices, backends, load, limits and versions."""
        _authenticate(gate, request, "info")
        return await service.hub.describe()

    mount_playground(app)
    return app


class _PlainRoute(APIRoute):
    """Calls its endpoint directly: it reads its own body, so FastAPI has nothing to resolve."""

    def get_route_handler(self) -> Callable[..., Any]:
        return self.endpoint


def _post(
    app: FastAPI, service: Service, gate: Gate, form: Form, tag: str, answer: _Endpoint
) -> None:
    async def endpoint(request: Request) -> Response:
        caller = _authenticate(gate, request, form.route)
        with gate.visit(caller, form.route) as visit, service.admission.admit():
            response = await answer(request, visit)
        response.headers["X-Request-Id"] = caller.request_id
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
        **_openapi.behind_key(_openapi.describe(form), is_required=gate.keys.are_required),
    )


def _authenticate(gate: Gate, request: Request, op: str) -> Caller:
    caller = Caller("rest", _request_id(request), request.client.host if request.client else None)
    gate.authenticate(caller, op, request.headers.get("authorization", ""))
    return caller


async def _run_op(service: Service, op: Op, request: Request, visit: Visit) -> Response:
    parts, options = await _read(service, op, request)
    work = service.pipeline.run(OpRequest(op, parts, options), zip=True)
    reply = await while_connected(request, work)
    visit.note(reply)
    return _FileReply(reply.files[0], reply.headers)


async def _store_field(service: Service, request: Request, _: Visit) -> Response:
    field, options = await _read_one_file(service, STORE_FIELD, request)
    id = await while_connected(request, service.pipeline.store_field(field, options))
    return JSONResponse({"id": id})


async def _view_flow(service: Service, request: Request, _: Visit) -> Response:
    flow, options = await _read_one_file(service, VIEW_FLOW, request)
    return _FileReply(await while_connected(request, service.pipeline.view_flow(flow, options)), {})


async def _read(service: Service, form: Form, request: Request) -> Filled:
    async with service.admission.uploading():
        return await read_form(request, form, service.arena, service.settings)


async def _read_one_file(
    service: Service, form: Form, request: Request
) -> tuple[memoryview, dict[str, str]]:
    parts, options = await _read(service, form, request)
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
        length = {"Content-Length": str(file.nbytes)}
        super().__init__(headers={**headers, **length}, media_type=file.media_type)
        self._pieces = [
            memoryview(piece)[start : start + _SLICE_BYTES]
            for piece in ([file.content] if file.nbytes <= _JOINED_BYTES else file.pieces)
            for start in range(0, len(piece), _SLICE_BYTES)
        ]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        for count, piece in enumerate(self._pieces, 1):
            more = count < len(self._pieces)
            await send({"type": "http.response.body", "body": piece, "more_body": more})


def _request_id(request: Request) -> str:
    """Chosen once, so that an error's reply and its line in the log agree."""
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
    return JSONResponse(error.to_problem(), error.status, headers, PROBLEM_MEDIA_TYPE)


async def _routing_problem(request: Request, error: HTTPException) -> Response:
    status = HTTPStatus(error.status_code)
    detail = f"There is no route {request.method} {request.scope['path']}. /docs lists the routes."
    problem = RequestError(detail, code=status.name.lower(), status=status.value)
    return await _problem(request, problem, error.headers)


async def _unexpected_problem(request: Request, error: Exception) -> Response:
    # Starlette raises the error again once this reply is sent, and uvicorn logs it.
    return await _problem(request, ServerError("The server failed. Its log has the cause."))
