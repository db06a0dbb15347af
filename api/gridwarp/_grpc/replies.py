"""A reply message as REST would have sent it, which is how the clients take replies."""

import io
import zipfile
from typing import NamedTuple

from gridwarp.v1 import gridwarp_pb2 as pb

_STAGES = ("decode", "queue", "compute", "encode")
UPRIGHT = 1
"""The EXIF orientation of a picture that needs no turning."""


class Reply(NamedTuple):
    content: bytes
    headers: dict[str, str]


def read(reply: pb.Reply) -> Reply:
    if len(reply.results) == 1:
        return Reply(reply.results[0].file, _headers(reply))
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for index, result in enumerate(reply.results):
            archive.writestr(zipfile.ZipInfo(f"{index:04}"), result.file)
    return Reply(file.getvalue(), _headers(reply))


def _headers(reply: pb.Reply) -> dict[str, str]:
    durations = (f"{stage};dur={getattr(reply.timing, f'{stage}_ms'):.2f}" for stage in _STAGES)
    headers = {
        "Server-Timing": ", ".join(durations),
        "X-Batch-Size": str(reply.batch_size),
        "X-Backend": reply.backend,
        "X-Request-Id": reply.request_id,
    }
    if any(turns := [result.exif_orientation for result in reply.results]):
        headers["X-Exif-Orientation"] = ",".join(str(turn or UPRIGHT) for turn in turns)
    return headers
