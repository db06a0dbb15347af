"""The REST transport."""

from gridwarp_service._rest._app import create_app

__all__ = ["create_app"]
