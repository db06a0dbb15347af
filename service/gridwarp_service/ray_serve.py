"""The REST API as a Ray Serve application, at `gridwarp_service.ray_serve:build_app`."""

import asyncio
import contextlib
import math
from collections.abc import Mapping
from typing import Any

try:
    import ray
    from ray import serve
    from starlette.types import ASGIApp, Message, Receive, Scope, Send

    from gridwarp.contract import tracing
    from gridwarp_service.front.access import Keys
    from gridwarp_service.hub.devices import find_devices
    from gridwarp_service.protocol import StartupError
    from gridwarp_service.rest.app import create_app
    from gridwarp_service.server.local import running_service
    from gridwarp_service.settings import Settings
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"Serving with Ray needs the `ray` extra: pip install 'gridwarp[ray]' ({error})"
    ) from None

__all__ = ["build_app"]

_LISTENER_SETTINGS = ("host", "port", "fronts", "socket", "grpc_", "idle_", "tls_")


def build_app(args: Mapping[str, Any]) -> serve.Application:
    """Build an application of one deployment, `gridwarp`, whose replicas each take a GPU.

    A Serve config file overrides the deployment's options by that name.

    Args:
        args: The server's settings by name, as in `{"memory_bytes": "4GiB"}`. They win over each
            replica's `GRIDWARP_*` variables.
    """
    _check_arguments(args)
    deployment = serve.deployment(
        serve.ingress()(Replica),
        name="gridwarp",
        ray_actor_options={"num_gpus": 1, "num_cpus": 2},
        # Batches form from requests that wait inside a replica, and Ray's default lets in five.
        max_ongoing_requests=32,
    )
    return deployment.bind(dict(args))


def _check_arguments(arguments: Mapping[str, Any]) -> None:
    """Refuse settings that would be ignored. Each replica checks the values on its own node."""
    for name in arguments:
        if name not in Settings.model_fields:
            raise StartupError(f"There is no setting `{name}`. Remove it from `args`.")
        if name.startswith(_LISTENER_SETTINGS):
            raise _proxys_setting(name)


class Replica:
    """A service of its own behind the REST app. Ray calls these methods by name, on one loop."""

    async def __init__(self, arguments: Mapping[str, Any]) -> None:  # type: ignore[misc]
        self._cleanup = contextlib.AsyncExitStack()
        self._cleanup.callback(tracing.export_as_configured("gridwarp"))
        settings = _settings_for_this_actor(arguments)
        devices = await asyncio.to_thread(find_devices, settings.device)
        running = running_service(settings, devices, Keys.load(settings))
        self._hub, self._front = await self._cleanup.enter_async_context(running)
        await self._hub.wait_until_started()

    def __serve_build_asgi_app__(self) -> ASGIApp:
        return _ForRaysProxy(create_app(self._front))

    async def check_health(self) -> None:
        # Stay healthy while a worker is being replaced, since jobs wait here for the next. Fail if
        # none can start, since Ray has no readiness check that would send requests elsewhere.
        if all(worker.state == "failed" or worker.is_lost for worker in self._hub.supervisors):
            raise RuntimeError("No worker can start on this replica's device.")

    async def __del__(self) -> None:
        await self._cleanup.aclose()


def _settings_for_this_actor(arguments: Mapping[str, Any]) -> Settings:
    """Load the settings, with defaults from the share of the node that Ray gave this replica."""
    given = Settings.load(**arguments)
    if given.tls_cert_file:  # Set by a variable. Ignoring it would serve without TLS.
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
