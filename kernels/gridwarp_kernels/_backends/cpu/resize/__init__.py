"""Resize, as one pass for each axis over bands small enough to stay in the cache between them."""
