"""What an op leaves of a picture's dots per inch, its place on a map and its part of a sphere."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from gridwarp.contract.options import Options, ResizeOptions
from gridwarp.contract.pictures import Panorama, Picture, Writer
from gridwarp_service.formats import Input, Output
from gridwarp_service.ops._items import Item
from gridwarp_service.ops._library import geometry
from gridwarp_service.ops._plan import Plan
from gridwarp_service.ops._results import ImageArrays
from gridwarp_service.ops.transform import squared


def with_matrices(options: Options, image: Input) -> Options:
    """Give the options to plan with, so that a resize's plan has the matrices that are needed."""
    picture = image.encoded.picture
    if isinstance(options, ResizeOptions) and picture and picture.has_measures:
        return options.model_copy(update={"return_matrix": True})
    return options


def measured(output: Output, plan: Plan) -> ImageArrays:
    """Describe the result, with only such measures as are true of it."""
    picture = output.picture
    matrices = plan.matrices if getattr(output.options, "return_matrix", False) else None
    if not picture.has_measures:
        return ImageArrays(output, matrices)
    if plan.kernel == "resize" and plan.matrices is not None:
        if len(plan.matrices) == 1:
            picture = picture.resized(plan.matrices[0], output.image_size, plan.size)
        elif isinstance(output.writer, Writer):  # Each box's file gets its own as it is written.
            matrices = plan.matrices
        else:
            picture = picture.unmeasured()
    elif plan.kernel == "transform":
        is_same_size = plan.size == output.image_size
        picture = _transformed(picture, np.array(plan.keywords["matrix"], np.float64), is_same_size)
    else:  # A field may move any pixel anywhere.
        picture = picture.unmeasured()
    return ImageArrays(replace(output, picture=picture), matrices)


def on_the_sphere(item: Item, target: geometry.Camera) -> Item:
    """Tag a reprojected panorama, if it is cropped or its image was tagged."""
    was_tagged = (picture := item.image.encoded.picture) and picture.panorama
    if target.model != "equirect" or not (target.part or was_tagged):
        return item
    output = item.result.output
    picture = replace(output.picture, panorama=Panorama(*target.shown))
    output = replace(output, picture=picture, is_of_a_picture=True)
    return item._replace(result=item.result._replace(output=output))


@np.errstate(all="ignore")
def _transformed(picture: Picture, given: NDArray[np.float64], is_same_size: bool) -> Picture:
    """Keep what [N×]rows×columns matrices leave true. A matrix's inverse leaves the same."""
    side, matrices = given.shape[-1], squared(given)
    matrices /= matrices[..., -1:, -1:].copy()
    if (matrices == np.eye(side)).all():
        return replace(picture, panorama=picture.panorama if is_same_size else None)
    if not (dots := picture.resolution) or matrices[..., -1, :-1].any():
        return picture.unmeasured()
    # Shifts and flips leave a pixel as large as it was, and so do turns if it is square.
    linear, lengths = matrices[..., :-1, :-1], [dots.x, dots.y, dots.z or dots.x][: side - 1]
    metric = np.diag(np.square(np.divide(lengths, dots.x)))
    is_rigid = np.allclose(linear @ metric @ linear.mT, metric, atol=1e-3)
    return replace(picture.unmeasured(), resolution=dots if is_rigid else None)
