"""The gRPC transport."""

from gridwarp_service._grpc._server import GrpcServer

__all__ = ["GrpcServer"]
