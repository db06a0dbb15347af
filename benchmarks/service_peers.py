"""What a user would write in place of gridwarp, as apps for `uvicorn --factory`.

Each imports its libraries itself, so that its memory is its own.
"""

import io
import os
from pathlib import Path

import numpy as np
from fastapi import FastAPI, Request, Response, UploadFile


def opencv() -> FastAPI:
    import cv2

    cv2.setNumThreads(int(os.environ["THREADS"]))
    app = FastAPI()

    @app.post("/v1/warp")
    def warp(image: UploadFile, flow: UploadFile) -> Response:
        suffix = Path(image.filename or "").suffix
        if suffix == ".npy":
            pixels = np.load(image.file)
        else:
            pixels = cv2.imdecode(np.frombuffer(image.file.read(), np.uint8), cv2.IMREAD_COLOR)
        result = cv2.remap(
            pixels, np.load(flow.file), None, cv2.INTER_LINEAR | cv2.WARP_RELATIVE_MAP
        )
        if suffix != ".npy":
            return Response(cv2.imencode(suffix, result)[1].tobytes())
        np.save(file := io.BytesIO(), result)
        return Response(file.getvalue())

    return app


def pillow_and_torch() -> FastAPI:
    import torch
    from PIL import Image
    from torch.nn import functional

    torch.set_num_threads(int(os.environ["THREADS"]))
    app = FastAPI()

    @app.post("/v1/warp")
    def warp(image: UploadFile, flow: UploadFile) -> Response:
        picture = None if (image.filename or "").endswith(".npy") else Image.open(image.file)
        pixels = np.array(picture) if picture else np.load(image.file)
        height, width = pixels.shape[:2]
        xy = torch.stack(
            torch.meshgrid(torch.arange(width), torch.arange(height), indexing="xy"), 2
        )
        scale = 2 / torch.tensor([width - 1, height - 1])
        grid = (xy + torch.from_numpy(np.load(flow.file))) * scale - 1
        planes = torch.from_numpy(pixels).permute(2, 0, 1)[None].float()
        warped = functional.grid_sample(planes, grid[None], align_corners=True)
        result = warped[0].round().byte().permute(1, 2, 0).contiguous().numpy()
        file = io.BytesIO()
        if picture:
            Image.fromarray(result).save(file, picture.format, quality=95)
        else:
            np.save(file, result)
        return Response(file.getvalue())

    return app


def ceiling() -> FastAPI:
    """Does no work: it reads the body, and replies with as many bytes as it is asked for."""
    app = FastAPI()

    @app.post("/{length}")
    async def echo(length: int, request: Request) -> Response:
        async for _ in request.stream():
            pass
        return Response(bytes(length))

    return app
