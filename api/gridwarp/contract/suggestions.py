"""Advise on a name that a call does not take: what was meant, or which op takes it."""

from collections.abc import Collection, Mapping, Sequence

from gridwarp.contract.spelling import nearest, read_name

# Other libraries' names, under what does the same here. They are advised on and not accepted,
# since their values often differ, as in the order of a size or the direction of an angle.
_FOREIGN_NAMES = {
    "width height": "size dsize shape output_shape output_size out_size target_size new_size "
    "out_shape image_size imgsz resolution max_size max_side",
    "width": "w new_width cols",
    "height": "h new_height rows",
    "source_size": "image_size input_size",
    "scale": "fx fy scale_x scale_y scale_factor factor zoom",
    "flow_scale": "scale",
    "rotate": "angle angles degree degrees rotation",
    "yaw pitch roll": "angle degrees rotate",
    "rotation": "r",
    "flip": "flip_code hflip vflip mirror",
    "matrix": "m mat affine homography perspective transform tform",
    "inverse": "invert inverse_map",
    "points": "src_points startpoints landmarks keypoints",
    "to_points": "dst_points endpoints",
    "boxes": "box bbox bboxes crop roi rois",
    "fit": "keep_aspect keep_aspect_ratio preserve_aspect_ratio keep_ratio letterbox pad padding",
    "expand": "reshape fit_output",
    "upscale": "enlarge without_enlargement",
    "mode": "resample resampling method filter interp interpolation_mode order flags kernel",
    "padding": "border border_type pad_mode fill_mode boundary edge_mode",
    "fill": "border_value cval fillcolor color background constant_values pad_value padding_value",
    "antialias": "anti_aliasing",
    "precision": "dtype out_dtype output_dtype",
    "format": "fmt ext output_format",
    "layout": "channel_axis channels_first channels_last data_format",
    "mask": "return_mask",
    "labels": "mask masks segmentation",
    "image": "img src source input tensor file",
    "map": "map1 map2 map_x map_y coordinates",
    "camera": "k camera_matrix intrinsics dist dist_coeffs distortion calibration",
    "to_camera": "new_camera_matrix new_k",
    "fov": "hfov fov_scale",
    "field": "flow map grid",
    "output": "out dst",
    "": "tile tiles times score linear",  # Nothing here, though they look like something.
}
# Without underscores, so that `borderValue` is found too.
_COUNTERPARTS: dict[str, list[list[str]]] = {}
for _own, _foreign in _FOREIGN_NAMES.items():
    for _name in _foreign.split():
        _COUNTERPARTS.setdefault(_name.replace("_", ""), []).append(_own.split(" "))


def advise(typed: str, known: Collection[str], elsewhere: Mapping[str, str] | None = None) -> str:
    """Give a sentence or two, after a space, on a name that is not `known`; or "" if unsure.

    Args:
        typed: The caller's name.
        known: The names that the call takes.
        elsewhere: The service's names, each with where it belongs, as in "is for resize".
    """
    elsewhere, name = elsewhere or {}, read_name(typed)
    if name not in {*known, *elsewhere} and name.replace("_", "") not in _COUNTERPARTS:
        name = nearest(name, known) or nearest(name, elsewhere) or ""
    if name in known:
        return f" Did you mean `{name}`?"
    counterparts = _COUNTERPARTS.get(name.replace("_", ""), [])
    advice = f" `{name}` {elsewhere[name]}." if name in elsewhere else ""
    if meant := next((names for names in counterparts if names[0] in known), None):
        return f"{advice} Did you mean {listed([f'`{each}`' for each in meant])}?"
    if not advice and (other := next((own for own, *_ in counterparts if own in elsewhere), None)):
        return f" Its counterpart, `{other}`, {elsewhere[other]}."
    return advice


def owners_of(names: Mapping[str, Collection[str]]) -> dict[str, str]:
    """Turn each op's names into each name's ops, listed as in "warp and splat"."""
    every = {name for own in names.values() for name in own}
    return {name: listed([op for op, own in names.items() if name in own]) for name in every}


def listed(words: Sequence[str]) -> str:
    """Join words as in "a, b and c"."""
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
