"""The worker process: the only part of the service that imports torch."""
