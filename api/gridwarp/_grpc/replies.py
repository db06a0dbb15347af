"""What a reply says about itself, as REST's headers and as a message, each from the other."""

import re
from collections.abc import Mapping

from gridwarp.v1 import gridwarp_pb2 as pb

_STAGES = ("decode", "queue", "compute", "encode")
_DURATION = re.compile(r"(\w+);dur=([^,]+)")
_UPRIGHT = 1


def write_headers(reply: pb.Reply, headers: Mapping[str, str]) -> None:
    """Complete a reply that has its results."""
    durations = dict(_DURATION.findall(headers["Server-Timing"]))
    for stage in _STAGES:
        setattr(reply.timing, f"{stage}_ms", float(durations[stage]))
    reply.batch_size = int(headers["X-Batch-Size"])
    reply.backend = headers["X-Backend"]
    reply.request_id = headers["X-Request-Id"]
    if orientations := headers.get("X-Exif-Orientation"):
        for result, turn in zip(reply.results, map(int, orientations.split(",")), strict=True):
            result.exif_orientation = 0 if turn == _UPRIGHT else turn


def read_headers(reply: pb.Reply) -> dict[str, str]:
    durations = (f"{stage};dur={getattr(reply.timing, f'{stage}_ms')}" for stage in _STAGES)
    headers = {
        "Server-Timing": ", ".join(durations),
        "X-Batch-Size": str(reply.batch_size),
        "X-Backend": reply.backend,
        "X-Request-Id": reply.request_id,
    }
    if any(turns := [result.exif_orientation for result in reply.results]):
        headers["X-Exif-Orientation"] = ",".join(str(turn or _UPRIGHT) for turn in turns)
    return headers
