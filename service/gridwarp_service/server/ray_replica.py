"""One replica under Ray Serve: a service of its own, behind the usual REST app."""

import asyncio
import contextlib
import math
from collections.abc import Mapping
from typing import Any

import ray
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gridwarp_service.front.access import Keys
from gridwarp_service.front.front import Front
from gridwarp_service.hub.devices import find_devices
from gridwarp_service.hub.hub import LocalHub
from gridwarp_service.protocol import StartupError
from gridwarp_service.rest.app import create_app
from gridwarp_service.settings import Settings

_LISTENER_SETTINGS = ("host", "port", "fronts", "grpc_", "idle_", "tls_")


def check_arguments(arguments: Mapping[str, Any]) -> None:
    """Refuse what would be ignored. Values are checked in the replica, where their files are."""
    for name in arguments:
        if name not in Settings.model_fields:
            raise StartupError(f"There is no setting `{name}`. Remove it from `args`.")
        if name.startswith(_LISTENER_SETTINGS):
            raise _proxys_setting(name)


class Replica:
    """Ray calls these methods by name, on one event loop."""

    async def __init__(self, arguments: Mapping[str, Any]) -> None:  # type: ignore[misc]
        self._cleanup = contextlib.AsyncExitStack()
        settings = _settings_for_this_actor(arguments)
        self._hub = LocalHub(settings, await asyncio.to_thread(find_devices, settings.device))
        self._front = Front(settings, self._hub, Keys.load(settings))
        await self._cleanup.enter_async_context(self._hub.running())
        await self._cleanup.enter_async_context(self._front.running())
        await self._hub.wait_until_started()

    def __serve_build_asgi_app__(self) -> ASGIApp:
        return _ForRaysProxy(create_app(self._front))

    async def check_health(self) -> None:
        # A worker that is being replaced is no reason to move: its jobs wait here for the next.
        # One that failed to start is, since Ray has no readiness check to send requests elsewhere.
        if all(worker.state == "failed" or worker.is_lost for worker in self._hub.supervisors):
            raise RuntimeError("No worker can start on this replica's device.")

    async def __del__(self) -> None:
        await self._cleanup.aclose()


def _settings_for_this_actor(arguments: Mapping[str, Any]) -> Settings:
    """Replicas share a node, so the defaults come from what Ray has set aside for this one."""
    given = Settings.load(**arguments)
    if given.tls_cert_file:  # From a variable. Serving in the clear instead would be a surprise.
        raise _proxys_setting("tls_cert_file")
    resources = ray.get_runtime_context().get_assigned_resources()
    defaults: dict[str, Any] = {}
    if given.device == "auto" and not resources.get("GPU"):
        defaults["device"] = "cpu"
    if "threads" not in given.model_fields_set:
        defaults["threads"] = math.ceil(resources.get("CPU") or 1)
    return Settings.load(**{**arguments, **defaults})


def _proxys_setting(name: str) -> StartupError:
    return StartupError(
        f"Setting `{name}` has no effect under Ray Serve, whose proxy does the listening. "
        "Use its `http_options`."
    )


class _ForRaysProxy:
    """Adapts an app's replies to a proxy that is in another process."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_to_proxy(message: Message) -> None:
            if message["type"] == "http.response.start":
                # The proxy adds this header too, and clients would join the two.
                headers = [pair for pair in message["headers"] if pair[0] != b"x-request-id"]
                message = {**message, "headers": headers}
            elif "body" in message:
                # Ray pickles messages later, and a view of shared memory cannot be pickled.
                message = {**message, "body": bytes(message["body"])}
            await send(message)

        await self._app(scope, receive, send_to_proxy)
