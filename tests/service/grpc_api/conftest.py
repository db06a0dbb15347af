import pytest

from gridwarp.v1.gridwarp_pb2_grpc import GridwarpStub
from tests.service.grpc_api.messages import channel_to


@pytest.fixture(scope="package")
def channel(server):
    with channel_to(server) as channel:
        yield channel


@pytest.fixture(scope="package")
def stub(channel):
    return GridwarpStub(channel)
