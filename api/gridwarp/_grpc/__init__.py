"""The SDK's gRPC transports, and the conversions that they share with the server."""

from gridwarp._grpc.transport import AsyncGrpcTransport, GrpcTransport

__all__ = ["AsyncGrpcTransport", "GrpcTransport"]
