"""The REST transport."""

from gridwarp_service._rest._app import create_app
from gridwarp_service._rest._http import UploadProtocol

__all__ = ["UploadProtocol", "create_app"]
