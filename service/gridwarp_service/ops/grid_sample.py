"""`grid_sample`: the result has the grid's size."""

from gridwarp.contract.options import GridSampleOptions
from gridwarp_service.formats import Input
from gridwarp_service.ops._checks import check_vectors
from gridwarp_service.ops._plan import Plan, plan_sampling


def plan(options: GridSampleOptions, image: Input, grid: Input) -> Plan:
    check_vectors(grid)
    return plan_sampling("grid_sample", options, image, grid.size)
