"""Resize, as one pass for each axis, over bands of rows that stay in the cache between passes."""
