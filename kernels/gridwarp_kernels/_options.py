"""The values that options may take."""

from typing import Literal

Mode = Literal["bilinear", "nearest", "bicubic", "lanczos"]
ResizeMode = Literal["bilinear", "nearest", "bicubic", "lanczos", "area"]
Padding = Literal["zeros", "border", "reflection", "symmetric", "wrap", "constant"]
Backend = Literal["auto", "triton", "cpu", "reference"]
Disparity = Literal["left", "right"]
FlowResize = Literal["scale", "keep"]
SplatMode = Literal["bilinear", "nearest"]
Reduce = Literal["average", "sum", "linear", "softmax", "max"]
Ties = Literal["even", "up"]
VectorOrder = Literal["xy", "yx"]
Fit = Literal["stretch", "contain", "cover", "pad"]
Estimate = Literal["similarity", "affine", "perspective"]
CameraModel = Literal["pinhole", "fisheye"]
CameraResize = Literal["scale"]
Side = Literal["left", "right"]
TorchMode = Literal["nearest", "nearest-exact", "area", "bilinear", "bicubic", "lanczos"]
