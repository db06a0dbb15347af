"""Shared memory: the arena, the budget of bytes in flight, and the stored fields."""
