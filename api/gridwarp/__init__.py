"""The gridwarp SDK: warp and resize images on a gridwarp server.

Example::

    with gridwarp.Client("http://localhost:8000") as client:
        client.warp("frame2.png", "flow.flo", mode="bicubic").save("out.png")
"""

from gridwarp._client.clients import AsyncClient, Client
from gridwarp._client.inputs import StoredField
from gridwarp._client.steps import Steps
from gridwarp._results.result import Gradients, Result
from gridwarp._video.video import Video
from gridwarp.contract.errors import (
    AuthenticationError,
    FieldNotStoredError,
    GridwarpError,
    InvalidInputError,
    OverloadedError,
    RequestError,
    RequestWarning,
    ServerError,
    TooLargeError,
    UnavailableError,
    UnsupportedFormatError,
)

__all__ = [
    "AsyncClient",
    "AuthenticationError",
    "Client",
    "FieldNotStoredError",
    "Gradients",
    "GridwarpError",
    "InvalidInputError",
    "OverloadedError",
    "RequestError",
    "RequestWarning",
    "Result",
    "ServerError",
    "Steps",
    "StoredField",
    "TooLargeError",
    "UnavailableError",
    "UnsupportedFormatError",
    "Video",
]
