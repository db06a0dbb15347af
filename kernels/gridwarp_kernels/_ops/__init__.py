"""The `torch.library` ops that stand between the public functions and the backends."""
