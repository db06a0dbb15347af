"""One camera, in each kind of file that people have."""

import io
import json

import cv2
import numpy as np
import yaml

SIZE = 640, 480
MATRIX = np.array([[540.0, 0, 331.5], [0, 533, 236.25], [0, 0, 1]])
LENS = np.array(
    [-0.2, 0.05, 1e-3, -2e-3, 0.01, 0.02, 0.01, 3e-3, 1e-3, 2e-4, -1e-3, 3e-4, 0.01, -0.02]
)
FISHEYE = np.array([-0.03, 0.01, -0.004, 0.001])


def opencvs(matrix, lens, turn=None, new=None, size=SIZE, module=cv2):
    turn, new = np.eye(3) if turn is None else turn, matrix if new is None else new
    return np.dstack(module.initUndistortRectifyMap(matrix, lens, turn, new, size, cv2.CV_32FC1))


def fit_rational_model(seed):
    """Calibrate an ordinary lens from 12 noisy views of a board. Give the matrix and the lens."""
    random = np.random.default_rng(seed)
    focal, k1, noise = random.uniform([400, -0.35, 0.05], [750, 0.1, 0.4])
    x, y = random.normal(np.divide(SIZE, 2), 8)
    matrix = np.array([[focal, 0, x], [0, focal, y], [0, 0, 1]])
    lens = np.array([k1, k1 * k1, *random.normal(0, 1e-3, 2)])
    board = np.float32([(column - 4, row - 2.5, 0) for row in range(6) for column in range(9)])
    views = []
    while len(views) < 12:
        *shift, square_pixels = random.uniform([-300, -220, 22], [300, 220, 45])
        pose = random.normal(0, 0.3, 3), np.array([*shift, focal]) / square_pixels
        corners = cv2.projectPoints(board, *pose, matrix, lens)[0][:, 0]
        if ((corners > 0) & (corners < SIZE)).all():
            views.append(np.float32(random.normal(corners, noise)))
    flags = cv2.CALIB_RATIONAL_MODEL
    fitted = cv2.calibrateCamera([board] * 12, views, SIZE, None, None, flags=flags)
    return fitted[1], fitted[2].ravel()[:8]


def gpano(left, top, width, height, full=(64, 32)):
    """The tags of a panorama that was cropped from a full one."""
    names = "Left", "Top", "ImageWidth", "ImageHeight"
    crop = zip(names, (left, top, width, height), strict=True)
    tags = {f"CroppedArea{name}Pixels": value for name, value in crop}
    return tags | {"FullPanoWidthPixels": full[0], "FullPanoHeightPixels": full[1]}


def stored(suffix, **entries):
    storage = cv2.FileStorage(suffix, cv2.FILE_STORAGE_WRITE | cv2.FILE_STORAGE_MEMORY)
    for name, value in entries.items():
        storage.write(name, value)
    return storage.releaseAndGetString().encode()


def npz(**entries):
    np.savez(file := io.BytesIO(), **entries)
    return file.getvalue()


def ros(model="plumb_bob", lens=LENS[:5], turn=np.eye(3), new=MATRIX):  # noqa: B008
    def entry(array):
        rows, cols = np.atleast_2d(array).shape
        return {"rows": rows, "cols": cols, "data": array.ravel().tolist()}

    info = {
        "image_width": SIZE[0],
        "image_height": SIZE[1],
        "camera_name": "narrow_stereo",
        "camera_matrix": entry(MATRIX),
        "distortion_model": model,
        "distortion_coefficients": entry(lens),
        "rectification_matrix": entry(turn),
        "projection_matrix": entry(np.c_[new, [-40, 0, 0]]),
    }
    return yaml.safe_dump(info).encode()


ENTRIES = {"camera_matrix": MATRIX, "distortion_coefficients": LENS[:5], "image_width": 640}
ENTRIES["image_height"] = 480
OWN = {"model": "pinhole", "matrix": MATRIX.tolist(), "distortion": LENS[:5].tolist()}
FILES = {
    "yaml": stored(".yml", **ENTRIES),
    "xml": stored(".xml", **ENTRIES),
    "json": stored(".json", **ENTRIES),
    "yaml of OpenCV 4": b"%YAML:1.0\n" + stored(".yml", **ENTRIES).split(b"\n", 1)[1],
    "from Windows": b"\xef\xbb\xbf" + stored(".yml", **ENTRIES).replace(b"\n", b"\r\n"),
    "UTF-16": json.dumps(OWN).encode("utf-16"),
    "ros": ros(),
    "npz": npz(mtx=MATRIX, dist=LENS[None, :5], rvecs=np.array([None, [1]], object)),
    "ours": json.dumps(OWN | {"width": 640, "height": 480}).encode(),
}


def spaced(numbers):
    return " ".join(map(str, np.ravel(numbers).tolist()))


def sensor(model="radtan", lens=LENS[:4], matrix=MATRIX, **others):
    """One camera of Kalibr's camchain."""
    intrinsics = matrix[[0, 1, 0, 1], [0, 1, 2, 2]].tolist()
    entries = {"camera_model": "pinhole", "intrinsics": intrinsics, "resolution": list(SIZE)}
    return entries | {"distortion_model": model, "distortion_coeffs": lens.tolist()} | others


def camchain(*sensors):
    return yaml.safe_dump({f"cam{index}": each for index, each in enumerate(sensors)}).encode()


def euroc():
    entries = sensor("radial-tangential", sensor_type="camera", rate_hz=20)
    entries["distortion_coefficients"] = entries.pop("distortion_coeffs")
    entries["T_BS"] = {"cols": 4, "rows": 4, "data": np.eye(4).ravel().tolist()}
    return b"%YAML:1.0\n" + yaml.safe_dump(entries, default_flow_style=None).encode()


def vins(model="PINHOLE", **sections):
    entries = {"model_type": model, "camera_name": "camera", "fisheye": 1}
    entries |= {"image_width": SIZE[0], "image_height": SIZE[1]}
    entries["projection_parameters"] = {"fx": 540, "fy": 533, "cx": 331.5, "cy": 236.25}
    entries["distortion_parameters"] = named(LENS[:4])
    return b"%YAML:1.0\n---\n" + yaml.safe_dump(entries | sections).encode()


def named(lens, names="k1 k2 p1 p2 k3 k4 k5 k6"):
    return dict(zip(names.split(), lens.tolist(), strict=False))


def kitti(turn=np.eye(3), new=MATRIX, size=SIZE, names=("00",)):  # noqa: B008
    entries = {"S": SIZE, "K": MATRIX, "D": LENS[:5], "R": [0, 1, 0, -1, 0, 0, 0, 0, 1]}
    entries |= {"S_rect": size, "R_rect": turn, "P_rect": np.c_[new, [-40, 0, 0]]}
    lines = [f"{key}_{name}: {spaced(value)}" for name in names for key, value in entries.items()]
    return "\n".join(["calib_time: 01-Feb-2020 10:20:30", *lines, ""]).encode()


def ros_ini(name="narrow_stereo", lens=LENS[:5], turn=np.eye(3), new=MATRIX):  # noqa: B008
    entries = {"camera matrix": MATRIX, "distortion": [lens], "rectification": turn}
    entries["projection"] = np.c_[new, [-40, 0, 0]]
    blocks = ["\n".join([key, *map(spaced, rows)]) for key, rows in entries.items()]
    head = ["# Camera intrinsics", "[image]", "width\n640", "height\n480", f"[{name}]"]
    return "\n\n".join([*head, *blocks, ""]).encode()


def ros_echo(version=1, **others):
    """A `camera_info` message, as `rostopic echo` or `ros2 topic echo` prints it."""
    arrays = {"D": LENS[:5], "K": MATRIX, "R": np.eye(3), "P": np.c_[MATRIX, [0, 0, 0]]}
    info = {"header": {"frame_id": "optical"}, "height": SIZE[1], "width": SIZE[0]}
    info |= {key if version == 1 else key.lower(): a.ravel().tolist() for key, a in arrays.items()}
    info |= {"distortion_model": "plumb_bob", "binning_x": 0, "binning_y": 0, "roi": roi()}
    style = None if version == 1 else False
    return yaml.safe_dump(info | others, default_flow_style=style).encode() + b"---\n"


def roi(*region):
    names = "x_offset", "y_offset", "width", "height"
    return dict(zip(names, region or [0] * 4, strict=True)) | {"do_rectify": False}


def colmap(model="OPENCV", lens=LENS[:4], focal=(540, 533), id=1):
    return (
        f"# CAMERA_ID, ...\n{id} {model} 640 480 {spaced([*focal, 332, 236.75, *lens])}\n".encode()
    )


def transforms(*frames, lens=named(LENS[:5]), **others):  # noqa: B008
    """nerfstudio's file, with a frame for each dict of its own intrinsics."""
    entries = {"w": 640, "h": 480, "fl_x": 540, "fl_y": 533, "cx": 332, "cy": 236.75} | lens
    pose = {"transform_matrix": np.eye(4).tolist()}
    listed = [{"file_path": f"images/{n}.png"} | pose | own for n, own in enumerate(frames)]
    return json.dumps(entries | others | {"frames": listed}).encode()


def gyroflow(lens=FISHEYE, **others):
    entries = {"name": "Wide", "camera_model": "Action", "calib_dimension": {"w": 640, "h": 480}}
    entries |= {"input_horizontal_stretch": 1, "input_vertical_stretch": 0, "crop": None}
    entries |= {"distortion_model": None, "digital_lens": None, "interpolations": None}
    numbers = {"camera_matrix": MATRIX.tolist(), "distortion_coeffs": lens.tolist()}
    return json.dumps(entries | {"fisheye_params": numbers} | others).encode()


def commented_json():
    storage = cv2.FileStorage(".json", cv2.FILE_STORAGE_WRITE | cv2.FILE_STORAGE_MEMORY)
    storage.write("source", 'file://host/*"a"')
    for name, value in ENTRIES.items():
        storage.writeComment(f'flags: "{name}')
        storage.write(name, value)
    return storage.releaseAndGetString().encode()


# Some of these families have only four coefficients for a pinhole, so all have this lens.
FOUR = np.append(LENS[:4], 0)
FAMILIES = {
    "Kalibr": camchain(sensor()),
    "EuRoC": euroc(),
    "VINS": vins(),
    "COLMAP": colmap(),
    "nerfstudio": transforms({}, {}, lens=named(FOUR)),
    "ROS": ros_echo(D=FOUR.tolist(), binning_x=1, roi=roi(0, 0, *SIZE)),
    "ROS ini": ros_ini(lens=FOUR),
    "Gyroflow": gyroflow(FOUR, distortion_model="opencv_standard"),
}
FILES |= {
    "commented json": commented_json(),
    "kitti": kitti(),
    "ros 2 echo": ros_echo(2) * 2,
    "hand-made npz": npz(camMatrix=MATRIX, distCoef=LENS[:5], roi=np.array([3, 4, 600, 400])),
    "loose numbers": json.dumps(
        {"fx": 540, "fy": 533, "cx": 331.5, "cy": 236.25} | named(LENS[:5])
    ).encode(),
}
