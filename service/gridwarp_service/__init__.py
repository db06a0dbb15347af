"""The gridwarp server. Run it with `gridwarp serve`; only `ray_serve` is public Python.

docs/architecture.md describes the layers, which import only downwards.
"""
