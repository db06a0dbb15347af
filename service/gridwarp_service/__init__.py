"""The gridwarp server. It has no public Python interface: run it with `gridwarp serve`."""
