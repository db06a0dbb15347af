"""Run an op over a clip's frames, or make a clip of a folder's pictures.

`flags.py` is imported by every command. The other modules need PyAV, and are imported on demand.
"""
