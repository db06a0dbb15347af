"""`remap`: the result has the map's size."""

from gridwarp.contract.options import RemapOptions
from gridwarp_service.formats import Input
from gridwarp_service.ops._checks import check_vectors
from gridwarp_service.ops._plan import Plan, plan_sampling, vector_options


def plan(options: RemapOptions, image: Input, map: Input) -> Plan:
    check_vectors(map)
    sampling = plan_sampling("remap", options, image, map.size)
    return sampling._replace(keywords=sampling.keywords | vector_options(map))
