"""The gridwarp SDK: warp and resize images on a gridwarp server.

Example::

    with gridwarp.Client("http://localhost:8000") as client:
        client.warp("frame2.png", "flow.flo", mode="bicubic").save("out.png")
"""

from gridwarp._client import Client
from gridwarp._errors import (
    GridwarpError,
    InvalidInputError,
    OverloadedError,
    RequestError,
    ServerError,
    TooLargeError,
    UnavailableError,
    UnsupportedFormatError,
)
from gridwarp._result import Result

__all__ = [
    "Client",
    "GridwarpError",
    "InvalidInputError",
    "OverloadedError",
    "RequestError",
    "Result",
    "ServerError",
    "TooLargeError",
    "UnavailableError",
    "UnsupportedFormatError",
]
