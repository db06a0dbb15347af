"""Small videos, written and read with PyAV alone."""

from fractions import Fraction

import av
import numpy as np

WIDTH, HEIGHT = 64, 48
TAGS = ("colorspace", "color_range", "color_primaries", "color_trc")
MILLISECOND = Fraction(1, 1000)


def scene(number):
    y, x = np.indices((HEIGHT, WIDTH))
    return np.dstack([3 * x + 20, 4 * y + 20, np.full_like(x, 40 + number % 18 * 10)]).astype("u1")


def write_clip(path, times, codec="libx264", format="yuv420p", tags=(1, 1, 1, 1), **extras):
    """`times` are in milliseconds. Extras include `rotation`, `sound`, `size` and `pictures`."""
    with av.open(str(path), "w", options=extras.get("options", {})) as container:
        video = container.add_stream(codec, 25, {"crf": "8", "x265-params": "log-level=error"})
        video.width, video.height = extras.get("size", (WIDTH, HEIGHT))
        video.pix_fmt = format
        video.time_base = video.codec_context.time_base = extras.get("time_base", MILLISECOND)
        for tag, value in zip(TAGS, tags, strict=True):
            setattr(video.codec_context, tag, value)
        if "rotation" in extras:
            video.set_display_rotation(extras["rotation"], hflip=extras.get("mirrored", False))
        if "sound" in extras:
            sound = container.add_stream(extras["sound"], 48_000, layout="mono")
            tone = np.sin(np.arange(48 * times[-1]) / 20, dtype=np.float32)[None] / 2
            samples = av.AudioFrame.from_ndarray(tone, "flt", "mono")
            samples.rate, samples.pts = 48_000, 0
            container.mux([*sound.encode(samples), *sound.encode(None)])
        for number, time in enumerate(times):
            pixels = extras["pictures"][number] if "pictures" in extras else scene(number)
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame = frame.reformat(format=format, dst_colorspace=tags[0], dst_color_range=tags[1])
            frame.pts, frame.time_base = time, MILLISECOND
            container.mux(video.encode(frame))
        container.mux(video.encode(None))


def frames_of(path):
    with av.open(str(path)) as container:
        return list(container.decode(video=0))


def pixels_of(path):
    return np.stack([frame.to_ndarray(format="rgb24") for frame in frames_of(path)]).astype(int)


def sound_of(path):
    with av.open(str(path)) as container:
        packets = (packet for packet in container.demux(audio=0) if packet.size)
        return [(round(each.pts * each.time_base, 3), bytes(each)) for each in packets]
