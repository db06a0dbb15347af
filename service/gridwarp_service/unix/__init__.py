"""The Unix socket, for clients on the same node. `contract.shared_memory` has its protocol."""
