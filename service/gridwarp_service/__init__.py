"""The gridwarp server. Run it with `gridwarp serve`; only `ray_serve` is public Python."""
