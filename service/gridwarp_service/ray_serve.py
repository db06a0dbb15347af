"""The REST API as a Ray Serve application, at `gridwarp_service.ray_serve:build_app`."""

from collections.abc import Mapping
from typing import Any

try:
    from ray import serve

    from gridwarp_service.server.ray_replica import Replica, check_arguments
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"Serving with Ray needs the `ray` extra: pip install 'gridwarp[ray]' ({error})"
    ) from None

__all__ = ["build_app"]


def build_app(args: Mapping[str, Any]) -> serve.Application:
    """An application of one deployment, `gridwarp`, whose replicas each take a GPU.

    A Serve config file overrides the deployment's options by that name.

    Args:
        args: The server's settings by name, as in `{"memory_bytes": "4GiB"}`. They win over each
            replica's `GRIDWARP_*` variables.
    """
    check_arguments(args)
    deployment = serve.deployment(
        serve.ingress()(Replica),
        name="gridwarp",
        ray_actor_options={"num_gpus": 1, "num_cpus": 2},
        # Batches form from requests that wait inside a replica, and Ray's default lets in five.
        max_ongoing_requests=32,
    )
    return deployment.bind(dict(args))
