"""The ops in plain torch, for any device. In float64 this is the oracle for the other backends."""

from .antialias import antialias
from .arrivals import rank
from .flows import follow, linearise, solve
from .gather import gather
from .gradients import field_gradient, scatter
from .resize import resize

__all__ = [
    "antialias",
    "field_gradient",
    "follow",
    "gather",
    "linearise",
    "rank",
    "resize",
    "scatter",
    "solve",
]
