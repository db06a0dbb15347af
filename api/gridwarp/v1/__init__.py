"""The gRPC API: `gridwarp.proto`, and the stubs generated from it. `Client` needs neither."""
