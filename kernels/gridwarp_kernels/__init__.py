"""Warping and resizing as PyTorch operators."""
