"""Builds and reads messages as a program with only the stubs would."""

import io

import grpc
import ml_dtypes  # noqa: F401 (it teaches NumPy the name bfloat16)
import numpy as np
import pytest
from google.rpc import status_pb2

from gridwarp.v1 import gridwarp_pb2 as pb

RANDOM = np.random.default_rng(0)
IMAGE = RANDOM.integers(0, 256, (12, 16, 3), np.uint8)
FLOW = RANDOM.normal(0, 2, (12, 16, 2)).astype(np.float32)


def channel_to(server):
    options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
    return grpc.insecure_channel(server.grpc_url.removeprefix("grpc://"), options)


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def tensor(array):
    dtype = f"DTYPE_{array.dtype.name.upper()}"
    return pb.Input(tensor=pb.Tensor(dtype=dtype, shape=array.shape, data=array.tobytes()))


def arrays(result):
    return {
        name: np.frombuffer(t.data, pb.Dtype.Name(t.dtype)[6:].lower()).reshape(t.shape)
        for name, t in result.tensors.items()
    }


def image_of(reply):
    (result,) = reply.results
    return arrays(result)["image"]


def warp(image=IMAGE, flow=FLOW, **options):
    return pb.WarpRequest(image=[tensor(image)], flow=[tensor(flow)], **options)


def refusal(method, request, **keywords):
    """The status code and the `Error` of a call that must fail."""
    with pytest.raises(grpc.RpcError) as caught:
        method(request, **keywords)
    details = dict(caught.value.trailing_metadata())["grpc-status-details-bin"]
    error = pb.Error()
    assert status_pb2.Status.FromString(details).details[0].Unpack(error)
    assert caught.value.details() == error.detail
    return caught.value.code(), error
