"""A video's result plays like its source, apart from the geometry. FFmpeg is the judge."""

import json
import struct
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest

import gridwarp
from tests.api.ffmpeg import PICTURE, SOUND, Probe, drawn, ffmpeg, require
from tests.service.formats.pictures import display_p3

pytestmark = pytest.mark.lengthy

SAME = "--matrix 1,0,0,0,1,0"
EXACT = "-c:v libx264 -qp 0"
X265 = "-c:v libx265 -x265-params log-level=none"
HDR = "format=yuv420p10le,setparams=colorspace=bt2020nc:color_primaries=bt2020:color_trc=smpte2084"
MASTERING = "G(8500,39850)B(6550,2300)R(35400,14600)WP(15635,16450)L(6000000,50)"
HDR10 = f"{PICTURE} -vf {HDR} {X265}:master-display={MASTERING}:max-cll=600,200"
# A red square, amid green that is hidden.
SQUARE = "between(X,16,47)*between(Y,16,47)"
TRANSPARENT = drawn("64x64", f"r=255*{SQUARE}:g=255-255*{SQUARE}:b=0:a=255*{SQUARE}", "gbrap")
# A disc that is round when 180×120 is shown at 2:1.
DISC = drawn("180x120", "lum=16+219*lt(hypot((X-89.5)*4/3,Y-59.5),40):cb=128:cr=128")
ANAMORPHIC = f"{DISC} -vf setsar=4/3 -pix_fmt yuv420p {EXACT} in.mp4"
TURN_AND_ENLARGE = '[{"op":"reproject","camera":"equirect","pitch":9},{"op":"resize","scale":2}]'
CAPTION = b"\xb5\x00\x31GA94\x03\x41\xff\xfc\xc8\xe9\xff"
ROUTES = pytest.mark.parametrize(
    "op", ["resize {} --scale 1", f"transform {{}} {SAME}"], ids=["by planes", "by RGB"]
)


@pytest.fixture(autouse=True, scope="module")
def _ffmpeg():
    require()


def refused(cause):
    return pytest.raises(gridwarp.InvalidInputError, match=cause)


def add_boxes(path, boxes):
    """Append boxes to the only sample entry of an MP4 whose header comes last."""
    file = bytearray(Path(path).read_bytes())
    start = file.rindex(b"moov") - 4
    for kind in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"avc1"):
        start = file.index(kind, start) - 4
        [length] = struct.unpack_from(">I", file, start)
        struct.pack_into(">I", file, start, length + len(boxes))
    Path(path).write_bytes(file[: start + length] + boxes + file[start + length :])


def box(kind, content):
    return struct.pack(">I", 8 + len(content)) + kind + content


def write_panorama(bounds=(0, 0, 0, 0), more=b"", yaw=30):
    ffmpeg("-f lavfi -i testsrc2=s=128x64:d=0.12 in.mp4")
    pose = box(b"prhd", struct.pack(">4i", 0, yaw << 16, 0, 0))
    projection = box(b"proj", pose + box(b"equi", struct.pack(">5I", 0, *bounds)))
    add_boxes("in.mp4", box(b"sv3d", box(b"svhd", bytes(5)) + projection) + more)


def add_sei(source, target, header, payload):
    """Put a message that is registered by ITU-T T.35 before each frame's slice."""
    unit = header + bytes([4, len(payload)]) + payload + b"\x80"
    with av.open(source) as old, av.open(target, "w") as new:
        stream = new.add_stream_from_template(old.streams[0], opaque=True)
        for packet in (each for each in old.demux() if each.size):
            marked = av.Packet(struct.pack(">I", len(unit)) + unit + bytes(packet))
            for name in ("pts", "dts", "duration", "time_base", "is_keyframe"):
                setattr(marked, name, getattr(packet, name))
            marked.stream = stream
            new.mux(marked)


def roundness(path):
    """Give the shown width of the bright part of the first frame, over its height."""
    is_bright = Probe(path).pixels()[0, ..., 1] > 128
    return is_bright.any(axis=0).sum() / is_bright.any(axis=1).sum()


USUAL = {
    "h264.mp4": f"{PICTURE} {SOUND}",
    "hevc.mov": f"{PICTURE} {SOUND} -vf {HDR}:chroma_location=topleft {X265}",
    "av1.mkv": f"{PICTURE} -c:v libsvtav1",
    "vp9.webm": f"{PICTURE} {SOUND}",
    "vp8.webm": f"{PICTURE} {SOUND} -c:v libvpx -c:a libvorbis",
    "an-hour-in.ts": f"{PICTURE} {SOUND} -c:v libx264 -c:a aac -output_ts_offset 3600",
    "mpeg2.mpg": f"{PICTURE} {SOUND} -c:v mpeg2video",
    "mjpeg.avi": f"{PICTURE} {SOUND} -c:v mjpeg -c:a pcm_s16le",
    "prores.mov": f"{PICTURE} {SOUND} -c:v prores_ks -c:a pcm_s24le",
    "h264.flv": f"{PICTURE} {SOUND} -c:v libx264 -c:a aac",
    "surround.mkv": f"{PICTURE} {SOUND} -af aformat=channel_layouts=5.1(side) -c:a ac3",
    "late.mkv": f"-itsoffset 0.4 {PICTURE} {SOUND} -fps_mode passthrough",
    "raw.y4m": PICTURE,
}


@pytest.mark.parametrize("name", USUAL)
def test_usual_clips_play_alike_in_every_container(run, name):
    ffmpeg(f"{USUAL[name]} {name}")
    old = Probe(name)
    for index, result in enumerate(["out.mp4", "out.mov", "out.mkv", "out.webm"]):
        op = f"transform {name} {SAME}" if index % 2 else f"resize {name} --scale 1"
        run(f"{op} -o {result}")
        new = Probe(result)
        assert new.shape == old.shape
        assert new.times() == pytest.approx(old.times()[0] + np.arange(15) / 25, abs=0.025)
        assert new.duration == pytest.approx(old.times()[0] + 0.6, abs=0.06)
        for tag in ("color_range", "color_space", "color_primaries", "color_transfer"):
            assert new.video[tag] == old.video.get(tag, new.video[tag])
        assert [each.get("channels") for each in new.streams] == [
            each.get("channels") for each in old.streams
        ]
        assert np.abs(new.pixels((20, 15)) - old.pixels((20, 15))).mean() < 1.5


@pytest.mark.parametrize(
    ("source", "coding", "result"),
    [
        ("in.webm", "-pix_fmt yuva420p", "out.webm"),
        ("in.webm", "-pix_fmt yuva420p", "out.mov"),
        ("in.webm", "-pix_fmt yuva420p -c:v libvpx -auto-alt-ref 0", "out.mkv"),
        ("in.mov", "-c:v prores_ks -pix_fmt yuva444p10le", "out.webm"),
        ("in.mov", "-c:v qtrle", "out.avi"),
        ("in.mov", "-c:v png", "out.mov --codec qtrle"),
    ],
)
def test_alpha_is_kept_and_hidden_colour_leaves_no_halo(run, source, coding, result):
    ffmpeg(f"{TRANSPARENT} {coding} {source}")
    run(f"resize {source} --width 100 -o {result}")
    pixels = Probe(result.split()[0]).pixels()
    assert pixels[..., 3].mean() / 255 == pytest.approx(0.25, abs=0.01)
    if result == "out.avi":  # That one is lossless all the way.
        assert pixels[pixels[..., 3] > 0][:, 1].max() == 0


def test_alpha_that_cannot_be_kept_is_refused_or_laid_on_black(run):
    ffmpeg(f"{TRANSPARENT} -c:v png in.mov")
    with refused("transparency would be lost in out.mp4.*--drop alpha"):
        run("resize in.mov --scale 1 -o out.mp4")
    run("resize in.mov --scale 1 -o out.mp4 --drop alpha")
    pixels = Probe("out.mp4").pixels()
    assert (pixels[:, :8, :, :3].max(), pixels[0, 32, 32, 0]) == pytest.approx((0, 255), abs=3)


def test_a_transparent_clip_that_is_laid_on_a_picture_is_an_ordinary_one(run):
    ffmpeg(f"{TRANSPARENT} -pix_fmt yuva420p in.webm")
    ffmpeg("-f lavfi -i color=blue:s=64x64 -frames:v 1 -pix_fmt rgb24 blue.png")
    run(f"transform in.webm {SAME} --onto blue.png -o out.mp4")
    assert Probe("out.mp4").video["pix_fmt"] == "yuv420p"
    found = Probe("out.mp4").pixels()[0, [4, 32], [4, 32], :3]
    assert np.abs(found - [[0, 0, 255], [255, 0, 0]]).max() <= 4


def test_alpha_matters_only_once_a_frame_uses_it(run):
    ffmpeg(f"{PICTURE} -vf format=rgba,fade=out:8:4:alpha=1 -c:v png in.mov")
    with refused(r"Frame 10 of in\.mov: .*--drop alpha"):
        run("resize in.mov --scale 1 -o out.mp4")
    ffmpeg("-i in.mov -frames:v 8 -c copy opaque.mov")
    run("resize opaque.mov --scale 1 -o out.mp4")
    assert Probe("out.mp4").video["codec_name"] == "h264"


@pytest.mark.parametrize(
    ("op", "size", "shape"),
    [
        ("resize in.mp4 --width 160 --height 80", (160, 80), 2),
        ("resize in.mp4 --width 90 --height 60", (90, 60), 2),
        ("resize in.mp4 --height 60", (120, 60), 2),
        ("resize in.mp4 --width 100 --height 100 --fit pad", (100, 100), 1),
        ("transform in.mp4 --rotate 45", (240, 120), 2),
        ("transform in.mp4 --rotate 90 --expand", (120, 240), 0.5),
        ("transform in.mp4 --flip x --no-exif-orientation", (180, 120), 2),
        ("reproject in.mp4 --camera shown.json --roll 60", (240, 120), 2),
        ("reproject in.mp4 --camera stored.json --roll 60", (180, 120), 2),
        ("reproject in.mp4 --camera stored.json --fov 60", (180, 120), 1.5),
        ("warp in.mp4 stored.npy", (180, 120), 2),
        ("warp in.mp4 shown.npy", (240, 120), 2),
        ("remap in.mp4 map.npy", (180, 120), 2),
    ],
)
def test_a_disc_in_non_square_pixels_stays_round(run, op, size, shape):
    ffmpeg(ANAMORPHIC)
    for name, width in (("shown", 240), ("stored", 180)):
        matrix = [[width, 0, (width - 1) / 2], [0, 240, 59.5], [0, 0, 1]]
        Path(f"{name}.json").write_text(json.dumps({"matrix": matrix, "size": [width, 120]}))
        np.save(name, np.zeros((120, width, 2), np.float32))
    np.save("map", np.dstack(np.indices((120, 180), np.float32)[::-1]))
    run(f"{op} -o out.mp4")
    assert (Probe("out.mp4").size, Probe("out.mp4").shape) == (size, shape)
    assert roundness("out.mp4") == pytest.approx(1, abs=0.05)


def test_a_field_for_neither_size_is_told_the_shown_one(run):
    ffmpeg(ANAMORPHIC)
    np.save("flow", np.zeros((120, 200, 2), np.float32))
    with refused("200×120.*240×120"):
        run("warp in.mp4 flow.npy -o out.mp4")


def test_non_square_pixels_that_a_file_cannot_state_are_refused(run):
    ffmpeg(ANAMORPHIC)
    with refused("non-square pixels would be lost.*--drop pixel-aspect"):
        run("resize in.mp4 --width 90 --height 60 -o out.webm")
    run("resize in.mp4 --width 90 --height 60 -o out.webm --drop pixel-aspect")
    assert Probe("out.webm").shape == 1.5


@pytest.mark.parametrize("result", ["out.mp4", "out.mkv", "out.webm", "out.avi"])
def test_a_held_last_frame_keeps_its_time(run, result):
    timing = "setts=pts=if(N\\,PTS+1/TB\\,PTS):dts=if(N\\,DTS+1/TB\\,DTS)"
    ffmpeg(f"{PICTURE} -bf 0 -bsf:v {timing}:duration=if(eq(N\\,14)\\,3/TB\\,DURATION) in.mp4")
    assert Probe("in.mp4").duration == pytest.approx(4.56)
    run(f"resize in.mp4 --scale 0.5 -o {result}")
    assert Probe(result).duration == pytest.approx(4.56, abs=0.002)
    run(f"resize {result} --scale 1 -o again.mp4")
    assert Probe("again.mp4").duration == pytest.approx(4.56, abs=0.002)


@pytest.mark.parametrize(
    ("size", "height", "result"),
    [
        ("640x360", 720, "out.mp4"),
        ("1280x720", 180, "out.webm"),
        ("640x360", 720, "out.avi --codec ffv1"),
        ("1280x720", 720, "out.mkv --codec mjpeg"),
    ],
)
def test_untagged_colours_stay_as_players_guess_them(run, size, height, result):
    ffmpeg(f"{drawn(size, 'lum=128:cb=93:cr=71')} -pix_fmt yuv420p {EXACT} in.mp4")
    expected = Probe("in.mp4").pixels((2, 2))
    assert "color_space" not in Probe("in.mp4").video
    run(f"resize in.mp4 --height {height} -o {result}")
    assert np.abs(Probe(result.split()[0]).pixels((2, 2)) - expected).max() <= 2
    assert np.abs(next(iter(gridwarp.Video("in.mp4")))[0, 0] - expected[0, 0, 0, :3]).max() <= 1


@pytest.mark.parametrize(("order", "first"), [("tff", 255), ("bff", 0)])
@pytest.mark.parametrize("op", ["resize in.mp4 --height 84", "transform in.mp4 --rotate 180"])
def test_fields_are_shown_in_turn_and_never_blended(run, op, order, first):
    fields = drawn("128x96", "lum=235-219*mod(Y,2):cb=128:cr=128")
    ffmpeg(f"{fields} -vf format=yuv420p,setfield={order} -flags +ildct+ilme -crf 1 in.mp4")
    run(f"{op} -o out.mp4")
    new = Probe("out.mp4")
    assert new.times() == pytest.approx(np.arange(6) / 50)
    assert (new.duration, new.frames[0]["interlaced_frame"]) == (0.12, 0)
    levels = np.array([first, 255 - first] * 3)[:, None, None]
    assert np.abs(new.pixels()[..., 1] - levels).max() <= 4
    assert [round(each.mean()) for each in gridwarp.Video("in.mp4")] == [first] * 3
    run(f"{op} -o out.mp4 --drop interlacing")
    assert len(Probe("out.mp4").frames) == 3


@pytest.mark.parametrize(
    ("result", "bare"),
    [
        ("out.mp4", "bare.ts"),
        ("out.mkv --codec libx264", "bare.ts"),
        ("out.webm", "bare.ivf"),
        ("out.mkv --codec ffv1", None),
    ],
)
def test_hdr10s_metadata_is_kept(run, result, bare):
    ffmpeg(f"{HDR10} in.mp4")
    run(f"transform in.mp4 --rotate 5 -o {result}")
    old, new = Probe("in.mp4"), Probe(result.split()[0])
    assert (new.video["pix_fmt"], new.video["color_transfer"]) == ("yuv420p10le", "smpte2084")
    found = [{each["side_data_type"]: each for each in new.video["side_data_list"]}]
    if bare:  # Such a file has only what is in the bitstream.
        ffmpeg(f"-i {new.path} -c copy {bare}")
        found.append(Probe(bare).side_data)
    for side_data in found:
        for name in ("Mastering display metadata", "Content light level metadata"):
            for key, value in list(old.side_data[name].items())[1:]:
                assert Fraction(side_data[name][key]) == pytest.approx(Fraction(value), abs=1e-4)


def test_hdr_that_cannot_be_kept_is_refused(run):
    ffmpeg(f"{HDR10} in.mp4")
    with refused("--drop colour-tags --drop hdr-metadata"):
        run("resize in.mp4 --scale 1 -o out.avi --codec ffv1")
    with refused("--drop bit-depth"):
        run("resize in.mp4 --scale 1 -o out.webm --codec libvpx-vp9")
    run("resize in.mp4 --scale 1 -o out.mp4 --drop hdr-metadata --drop bit-depth")
    assert "Mastering display metadata" not in Probe("out.mp4").side_data
    assert Probe("out.mp4").video["pix_fmt"] == "yuv420p"


def test_hdr10_plus_is_refused_until_it_is_dropped(run):
    ffmpeg(f"{HDR10} plain.mp4")
    one_window = "01" + "1" * 27 + "0" + "1" * 68 + "0000" + "1" * 10 + "000" + "11111"
    payload = bytes.fromhex("b5003c00010401") + int(one_window, 2).to_bytes(15)
    add_sei("plain.mp4", "in.mp4", b"\x4e\x01", payload)
    assert any("HDR10+" in name for name in Probe("in.mp4").side_data)
    with refused(r"HDR10\+ metadata would be lost .* Give --drop dynamic-hdr"):
        run("resize in.mp4 --scale 1 -o out.mp4")
    run("resize in.mp4 --scale 1 -o out.mp4 --drop dynamic-hdr")
    assert "Mastering display metadata" in Probe("out.mp4").side_data


def test_a_profile_and_ambient_light_are_kept_where_they_can_be(run):
    ffmpeg(f"{PICTURE} in.mp4")
    ambient = box(b"amve", struct.pack(">I2H", 3_140_000, 15_635, 16_450))
    add_boxes("in.mp4", ambient + box(b"colr", b"prof" + display_p3()))
    run("resize in.mp4 --scale 0.5 -o out.mov")
    old, new = (next(av.open(name).decode()).side_data for name in ("in.mp4", "out.mov"))
    for name in ("ICC_PROFILE", "AMBIENT_VIEWING_ENVIRONMENT"):
        assert bytes(new[name]) == bytes(old[name])
    with refused("--drop colour-tags --drop hdr-metadata"):
        run("resize in.mp4 --scale 0.5 -o out.mkv")


@ROUTES
@pytest.mark.parametrize("codec", ["libx264", "libx265", "mpeg2video"])
def test_closed_captions_are_kept(run, op, codec):
    ffmpeg(f"{PICTURE} plain.mp4")
    add_sei("plain.mp4", "in.mp4", b"\x06", CAPTION)
    run(f"{op.format('in.mp4')} -o out.mp4 --codec {codec}")
    with av.open("out.mp4") as result:
        captions = [bytes(frame.side_data["A53_CC"]) for frame in result.decode()]
    assert captions == [b"\xfc\xc8\xe9"] * 15
    assert np.abs(Probe("out.mp4").pixels() - Probe("in.mp4").pixels()).mean() < 2
    with refused("--drop captions"):
        run(f"{op.format('in.mp4')} -o out.webm")


def test_an_interlaced_frames_captions_come_once(run):
    ffmpeg(f"{PICTURE} -vf setfield=tff -flags +ildct plain.mp4")
    add_sei("plain.mp4", "in.mp4", b"\x06", CAPTION)
    run("resize in.mp4 --scale 0.5 -o out.mp4")
    with av.open("out.mp4") as result:
        assert ["A53_CC" in frame.side_data for frame in result.decode()] == [True, False] * 15


@pytest.mark.parametrize(
    ("op", "is_panorama"),
    [
        ("resize in.mp4 --width 64 -o out.mp4", True),
        ("resize in.mp4 --width 64 -o out.webm", True),
        ("reproject in.mp4 --camera equirect --yaw 40 -o out.mkv", True),
        ("transform in.mp4 --flip x -o out.mp4", True),
        ("transform in.mp4 --matrix 1,0,9,0,1,0 --padding wrap -o out.mp4", True),
        (
            f"chain in.mp4 --steps {TURN_AND_ENLARGE} -o out.mp4",
            True,
        ),
        ("reproject in.mp4 --camera equirect --fov 80 -o out.mp4", False),
        ("reproject in.mp4 --camera equirect --width 64 --height 32 -o out.avi", False),
        ("resize in.mp4 --boxes 0,0,64,32 --scale 1 -o out.mp4", False),
        ("transform in.mp4 --rotate 9 -o out.mp4", False),
        ("resize in.mp4 --width 64 --drop spherical -o out.mp4", False),
    ],
)
def test_a_panorama_is_tagged_while_it_is_one(run, op, is_panorama):
    write_panorama()
    run(op)
    expected = Probe("in.mp4").side_data["Spherical Mapping"] if is_panorama else None
    assert Probe(op.split()[-1]).side_data.get("Spherical Mapping") == expected


def test_mov_holds_a_panorama_that_has_no_initial_view(run):
    write_panorama(yaw=0)
    run("resize in.mp4 --scale 0.5 -o out.mov")
    assert Probe("out.mov").side_data["Spherical Mapping"]["projection"] == "equirectangular"


def test_half_a_sphere_in_stereo(run):
    write_panorama(bounds=(0, 0, 2**30, 2**30), more=box(b"st3d", bytes([0, 0, 0, 0, 2])))
    run("resize in.mp4 --scale 1 -o out.mp4")
    for name in ("Spherical Mapping", "Stereo 3D"):
        assert Probe("out.mp4").side_data[name] == Probe("in.mp4").side_data[name]
    for result in ("out.avi", "out.mov"):
        with refused("--drop spherical --drop stereo"):
            run(f"resize in.mp4 --scale 1 -o {result}")
    with refused("stereo views would be lost in this op.*--drop stereo"):
        run("transform in.mp4 --rotate 9 -o out.mp4")
    with refused("a part of the sphere"):
        run("reproject in.mp4 --camera equirect --fov 60 -o out.mp4 --drop stereo")


@pytest.mark.parametrize(
    ("op", "size"),
    [
        ("resize in.mp4 --height 120", (214, 120)),
        ("resize in.mp4 --height 132", (234, 132)),
        ("resize in.mp4 --scale 0.41", (132, 74)),
        ("resize in.mp4 --width 300 --height 120 --fit contain", (214, 120)),
        ("resize in.mp4 --boxes 0,0,99,60 --height 60 --no-upscale", (100, 60)),
        ("transform in.mp4 --rotate 20 --expand", (364, 280)),
        ("reproject in.mp4 --camera equirect --fov 91", (82, 82)),
        (
            'chain in.mp4 --steps [{"op":"resize","height":120},{"op":"transform","flip":"x"}]',
            (214, 120),
        ),
    ],
)
def test_a_chosen_side_keeps_the_chroma_layout(run, op, size):
    ffmpeg("-f lavfi -i testsrc2=s=320x180:d=0.12 in.mp4")
    run(f"{op} -o out.mp4")
    assert (Probe("out.mp4").size, Probe("out.mp4").video["pix_fmt"]) == (size, "yuv420p")


def test_a_given_odd_side_is_kept(run, capsys):
    ffmpeg(f"{PICTURE} in.mp4")
    run("resize in.mp4 --width 81 --height 61 -o out.webm")
    assert (Probe("out.webm").size, Probe("out.webm").video["pix_fmt"]) == ((81, 61), "yuv420p")
    assert not capsys.readouterr().err
    run("resize in.mp4 --width 81 --height 61 -o out.mp4")
    assert (Probe("out.mp4").size, Probe("out.mp4").video["pix_fmt"]) == ((81, 61), "yuv444p")
    assert "[odd_side]" in capsys.readouterr().err


@pytest.mark.parametrize("siting", ["left", "center", "topleft"])
@pytest.mark.parametrize(
    "op",
    [
        "resize in.mp4 --scale 0.5 -o out.mp4 --crf 1",
        "resize in.mp4 --scale 4 -o out.webm --crf 0",
        "resize in.mp4 --scale 1 -o out.avi --codec ffv1",
        "transform in.mp4 --flip xy -o out.mp4 --crf 1",
    ],
)
def test_chroma_stays_in_place(run, op, siting):
    blob = drawn("64x64", "lum=128:cb=128+50*exp(-pow(hypot(X-31.5,Y-31.5)/8,2)):cr=128")
    ffmpeg(f"{blob} -vf scale=out_chroma_loc={siting},format=yuv420p {EXACT} in.mp4")
    run(op)
    result = Probe(next(Path().glob("out.*")))
    assert result.video.get("chroma_location", siting) == siting
    to_444 = f"scale=64:64:in_chroma_loc={result.siting},format=yuv444p"
    raw = ffmpeg(f"-i {result.path} -frames:v 1 -vf {to_444} -f rawvideo -")
    blue = np.frombuffer(raw, np.uint8).reshape(3, 64, 64)[1] - 128.0
    assert np.abs(blue[[0, -1]]).max() == np.abs(blue[:, [0, -1]]).max() == 0
    centre = (np.indices(blue.shape) * blue).sum(axis=(1, 2)) / blue.sum()
    assert centre == pytest.approx((31.5, 31.5), abs=0.1)


@ROUTES
@pytest.mark.parametrize("format", ["yuv420p", "yuv420p10le", "yuv444p12le"])
def test_levels_do_not_drift(run, op, format):
    ramp = drawn("220x16", "lum=16+X:cb=128:cr=128")
    ffmpeg(f"{ramp} -pix_fmt {format} -c:v ffv1 in.mkv")
    run(f"{op.format('in.mkv')} -o out.mkv")
    old, new = (ffmpeg(f"-i {name} -f rawvideo -") for name in ("in.mkv", "out.mkv"))
    dtype = np.uint8 if format == "yuv420p" else np.uint16
    assert np.abs(np.frombuffer(new, dtype) - np.frombuffer(old, dtype).astype(int)).max() <= 1
    white = next(iter(gridwarp.Video("in.mkv")))[0, -1]
    assert white == pytest.approx(np.iinfo(dtype).max, rel=2e-4)


def test_a_broadcast_that_starts_between_keyframes_and_resets_its_clock(run):
    ffmpeg(f"{PICTURE} {SOUND} -c:v libx264 -g 5 -bf 0 -output_ts_offset 3600 whole.ts")
    jump = "if(gte(N\\,10)\\,900/TB\\,0)"
    filters = f"noise=drop=lt(n\\,2),setts=pts=PTS+{jump}:dts=DTS+{jump}"
    ffmpeg(f"-copyts -i whole.ts -an -c copy -bsf:v {filters} -copyinkf in.ts")
    run("resize in.ts --scale 0.5 -o out.mp4")
    assert np.diff(Probe("out.mp4").times()) == pytest.approx([0.04] * 9)
    assert len(gridwarp.Video("in.ts")) == 10


@pytest.mark.parametrize(("seconds", "sound"), [(0.6, "mp2"), (0.66, "aac"), (0.68, "ac3")])
def test_joined_streams_play_in_turn_and_a_cut_one_is_refused(run, seconds, sound):
    ffmpeg(f"{PICTURE} -f lavfi -i sine=d={seconds}:r=48000 -c:v libx264 -c:a {sound} first.ts")
    ffmpeg(f"{PICTURE} {SOUND} -c:v libx264 -c:a {sound} -vf scale=320:240,setsar=4/3 second.ts")
    first, second = Path("first.ts").read_bytes(), Path("second.ts").read_bytes()
    Path("in.ts").write_bytes(first + second)
    run("resize in.ts --width 80 --height 60 --fit pad -o out.mp4")
    new = Probe("out.mp4")
    assert (len(new.frames), new.duration) == (30, pytest.approx(1.2, abs=0.08))
    assert new.pixels()[-1, :5, :, :3].mean() < 2 < new.pixels()[0, :5, :, :3].mean()
    Path("cut.ts").write_bytes(second[: 12 * 188])
    with refused(r"cut\.ts is a damaged video"):
        run("resize cut.ts --scale 1 -o out.mp4")


def test_a_sound_that_is_listed_and_never_sent_is_left_out(run, capsys):
    ffmpeg(f"{PICTURE} {SOUND} -c:v libx264 -c:a aac -bsf:a noise=drop=1 in.ts")
    run("resize in.ts --scale 0.5 -o out.mp4")
    assert (len(Probe("out.mp4").streams), len(Probe("out.mp4").frames)) == (1, 15)
    assert "Stream 1 (audio) is left out" in capsys.readouterr().err


def test_raw_dv_has_the_rate_of_its_frames_and_not_of_its_clock(run):
    ffmpeg(f"{PICTURE} -target pal-dv in.dv")
    assert gridwarp.Video("in.dv").fps == 25
    run("resize in.dv --width 160 -o out.mp4")
    assert Probe("out.mp4").times() == pytest.approx(np.arange(30) / 50)


def test_an_avi_with_b_frames_starts_on_time(run):
    ffmpeg(f"{PICTURE} -c:v libx264 in.avi")
    run("resize in.avi --scale 0.5 -o out.mp4")
    assert Probe("out.mp4").times() == pytest.approx(np.arange(15) / 25)


@pytest.mark.parametrize("result", ["out.mp4", "out.mkv"])
def test_what_a_trimmed_mp4_hides_stays_hidden(run, result):
    ffmpeg(f"{PICTURE} {SOUND} whole.mp4")
    ffmpeg("-ss 0.4 -i whole.mp4 -c copy in.mp4")
    run(f"resize in.mp4 --scale 0.5 -o {result}")
    assert (len(Probe(result).frames), Probe(result).duration) == (5, pytest.approx(0.2, abs=0.03))


def test_what_the_container_crops_is_gone(run):
    ffmpeg(f"{PICTURE} in.mp4")
    add_boxes("in.mp4", box(b"clap", struct.pack(">8i", 120, 1, 100, 1, 10, 1, 0, 1)))
    run("resize in.mp4 --scale 1 -o out.mkv --codec ffv1")
    assert Probe("out.mkv").size == (120, 100)
    assert ffmpeg("-i out.mkv -f rawvideo -") == ffmpeg("-i in.mp4 -f rawvideo -")


@ROUTES
def test_a_rotation_that_the_container_cannot_hold_is_applied(run, op):
    ffmpeg(f"{PICTURE} plain.mp4")
    ffmpeg("-display_rotation 90 -i plain.mp4 -c copy in.mp4")
    run(f"{op.format('in.mp4')} -o out.avi")
    assert Probe("out.avi").size == (120, 160)
    assert np.abs(Probe("out.avi").pixels((15, 20)) - Probe("in.mp4").pixels((15, 20))).mean() < 2


@pytest.mark.parametrize("result", ["out.mp4", "out.mkv", "out.webm"])
def test_subtitles_chapters_languages_and_the_default_track_are_kept(run, result):
    Path("words.srt").write_text("1\n00:00:00,200 --> 00:00:00,500\nÉté\n")
    Path("tags.txt").write_text(
        ";FFMETADATA1\n[CHAPTER]\nTIMEBASE=1/10\nSTART=0\nEND=6\ntitle=One\n"
    )
    tracks = "-map 1 -map 0 -map 1 -map 2 -map_metadata 3 -c:s srt -metadata:s:a:1 language=fra"
    defaults = "-disposition:a:0 0 -disposition:a:1 default"
    ffmpeg(f"{PICTURE} {SOUND} -i words.srt -i tags.txt {tracks} {defaults} in.mkv")
    run(f"resize in.mkv --scale 0.5 -o {result}")
    new = Probe(result)
    assert [each["codec_type"] for each in new.streams] == ["audio", "video", "audio", "subtitle"]
    assert [new.streams[index]["disposition"]["default"] for index in (0, 2)] == [0, 1]
    assert new.streams[2]["tags"]["language"] == "fra"
    assert [each["tags"]["title"] for each in new.chapters] == ["One"]
    assert ffmpeg(f"-i {result} -f srt -").decode().split()[-1] == "Été"
    times = ffmpeg(f"-i {result} -f srt -").decode().splitlines()[1]
    assert [int(each[-3:]) for each in times.split(" --> ")] == pytest.approx([200, 500], abs=25)
    with refused("subtitles would be lost in out.avi.*--drop subtitles"):
        run("resize in.mkv --scale 0.5 -o out.avi")
    run("resize in.mkv --scale 0.5 -o out.avi --drop subtitles")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--codec ffv1 --crf 20", "ffv1 has no --crf"),
        ("--codec mpeg4 --crf 20", "mpeg4 has no --crf"),
        ("--crf 52", "libx264 takes a --crf from 0 to 51"),
        ("--codec libsvtav1 --crf 0", "libsvtav1 takes a --crf from 1 to 63"),
    ],
)
def test_a_crf_that_would_be_ignored_is_refused(run, flags, cause):
    ffmpeg(f"{PICTURE} in.mp4")
    with refused(cause):
        run(f"resize in.mp4 --scale 1 -o out.mkv {flags}")


@pytest.mark.parametrize("codec", ["libx264", "libx265", "libvpx", "libvpx-vp9", "libsvtav1"])
def test_crf_sets_the_loss(run, codec):
    ffmpeg(f"{PICTURE} in.mp4")
    for crf in (10, 45):
        run(f"resize in.mp4 --scale 2 -o {crf}.mkv --codec {codec} --crf {crf}")
    assert Path("10.mkv").stat().st_size > 1.5 * Path("45.mkv").stat().st_size


@pytest.mark.parametrize("codec", ["mpeg4", "mpeg2video", "mjpeg", "prores_ks"])
def test_an_encoder_with_no_crf_loses_little(run, codec):
    ffmpeg(f"{PICTURE} -video_track_timescale 90000 in.mp4")
    run(f"resize in.mp4 --scale 1 -o out.mkv --codec {codec}")
    assert np.abs(Probe("out.mkv").pixels() - Probe("in.mp4").pixels()).mean() < 2
