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
