"""`grid_sample`: the result has the grid's size."""

from gridwarp.contract.options import GridSampleOptions
from gridwarp_service.formats import Input
from gridwarp_service.ops._checks import check_vectors
from gridwarp_service.ops._plan import Plan, plan_sampling, vector_options


def plan(options: GridSampleOptions, image: Input, grid: Input) -> Plan:
    check_vectors(grid)
    sampling = plan_sampling("grid_sample", options, image, grid.size)
    return sampling._replace(keywords=sampling.keywords | vector_options(grid))
