"""Files written here with known frames, so that these tests need no faces."""

from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from PIL import Image

from marn_jax import InputError
from marn_jax.datasets.folder import Folder
from marn_jax.faces.footage import Footage
from marn_jax.settings import DataSettings
from tests.support import read_video, write_video

_SCENE = np.random.default_rng(0).integers(40, 216, (5, 14, 3), np.uint8)
FRAMES = [cv2.resize(_SCENE, (320, 96))[:, 3 * i : 3 * i + 128].copy() for i in range(60)]
QUIET = {"x265-params": "log-level=none"}


def assert_same(found, expected):
    assert np.shape(found) == np.shape(expected)
    assert np.abs(np.subtract(found, expected, dtype=int)).mean(axis=(1, 2, 3)).max() < 4


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
def test_all_eight_display_matrices(tmp_path, degrees, mirrored):
    display = {"degrees": degrees, "hflip": mirrored}
    path = write_video(tmp_path / "v.mov", FRAMES[:2], display=display)
    assert_same(
        read_video(path), np.rot90(FRAMES[:2], degrees // 90, (1, 2))[:, :, :: 1 - 2 * mirrored]
    )


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("uneven.mkv", {"times": [0, 1, 9, 10, 11, 60]}),
        ("late.m2ts", {"times": range(9000, 9006), "options": {"bf": "3"}}),
        ("vp8.webm", {"codec": "libvpx", "bit_rate": 1 << 21}),
        ("deep.mkv", {"pix_fmt": "yuv444p10le"}),
        ("full_range.avi", {"codec": "mjpeg", "pix_fmt": "yuvj422p", "bit_rate": 1 << 24}),
        (
            "fields.MOD",
            {"codec": "mpeg2video", "container": "vob", "options": {"flags": "+ildct", "b": "4M"}},
        ),
        ("bare.hevc", {"codec": "libx265", "options": QUIET}),
        ("Ünï 名 #1: (a).3gp", {}),
    ],
)
def test_containers_and_codecs(tmp_path, name, settings):
    footage = Footage.at(write_video(tmp_path / name, FRAMES[:6], **settings))
    frames = list(footage.frames())
    assert_same([frame.picture for frame in frames], FRAMES[:6])
    times = np.array(settings.get("times", range(6)))
    np.testing.assert_allclose([frame.time for frame in frames], (times - times[0]) / 25, atol=1e-3)
    assert ([frame.number for frame in frames], footage.damage) == (list(range(6)), [])


def test_an_unknown_codec_is_refused(tmp_path):
    path = write_video(tmp_path / "v.avi", FRAMES[:2], "mpeg4")
    path.write_bytes(path.read_bytes().replace(b"FMP4", b"ZZZQ"))
    with pytest.raises(InputError, match=r"v\.avi: its codec is unknown"):
        read_video(path)


def test_narrow_pixels(tmp_path):
    stored = [cv2.resize(frame, (256, 96)) for frame in FRAMES[:2]]
    path = write_video(tmp_path / "v.mp4", stored, sample_aspect_ratio=Fraction(1, 2))
    assert_same(read_video(path), FRAMES[:2])


@pytest.mark.parametrize("name", ["v.mp4", "v.mkv"])
def test_sound_and_a_larger_cover_come_before_the_video(tmp_path, name):
    with av.open(str(tmp_path / name), "w") as container:
        container.metadata["title"] = "Zoë"
        sound = container.add_stream("aac", rate=8000, layout="mono")
        series = [[np.zeros((200, 200, 3), np.uint8)], FRAMES[:5]]
        streams = [container.add_stream("libx264", rate=25, options={"crf": "12"}) for _ in series]
        for stream, pictures in zip(streams, series, strict=True):
            stream.cctx.height, stream.cctx.width = pictures[0].shape[:2]
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 16000), np.float32), "fltp", "mono")
        silence.sample_rate = 8000
        container.mux([*sound.encode(silence), *sound.encode()])
        for stream, pictures in zip(streams, series, strict=True):
            for frame in [*(av.VideoFrame.from_ndarray(p, "rgb24") for p in pictures), None]:
                container.mux(stream.encode(frame))
    (path := tmp_path / name).write_bytes(path.read_bytes().replace("ë".encode(), b"\xeb\xeb"))
    footage = Footage.at(path)
    assert_same([frame.picture for frame in footage.frames()], FRAMES[:5])
    assert not footage.damage


@pytest.mark.parametrize(
    ("settings", "height"), [({"codec": "mpeg2video"}, 96), ({"options": {"bf": "2"}}, 64)]
)
def test_joined_segments_are_whole(tmp_path, settings, height):
    parts = [FRAMES[:7], FRAMES[7:20], [frame[:height] for frame in FRAMES[20:25]], FRAMES[25:34]]
    clocks = [
        range(start, start + len(part)) for start, part in zip((0, 0, 90, 95), parts, strict=True)
    ]
    joined = b"".join(
        write_video(tmp_path / "p.ts", part, times=clock, **settings).read_bytes()
        for part, clock in zip(parts, clocks, strict=True)
    )
    (tmp_path / "all.ts").write_bytes(joined)
    footage = Footage.at(tmp_path / "all.ts")
    frames = list(footage.frames())
    assert [len(frame.picture) for frame in frames] == [len(f) for part in parts for f in part]
    assert (np.all(np.diff([frame.time for frame in frames]) > 0), footage.damage) == (True, [])


@pytest.mark.parametrize(
    ("name", "codec"),
    [("v.mp4", "libx264"), ("v.mkv", "libx264"), ("v.ts", "libx265"), ("v.avi", "mpeg4")],
)
def test_damage_in_the_middle_costs_only_the_frames_near_it(tmp_path, name, codec):
    options = {"g": "10"} | (QUIET if codec == "libx265" else {})
    path = write_video(tmp_path / name, FRAMES, codec, options=options, bit_rate=1 << 20)
    with av.open(str(path)) as container:
        start = [packet.pos for packet in container.demux()][23]
    content, whole = bytearray(path.read_bytes()), read_video(path)
    content[start : start + 1504] = b"" if name == "v.ts" else bytes(1504)
    path.write_bytes(content)
    footage = Footage.at(path)
    found = {frame.number: frame.picture for frame in footage.frames()}
    # An AVI file has no clock to count lost frames by.
    shift = 59 - max(found) if name == "v.avi" else 0
    for number in (*range(20), *range(40, 60)):
        np.testing.assert_array_equal(found[number - shift * (number >= 40)], whole[number])
    assert [name in message for message in footage.damage] == [True]


@pytest.mark.parametrize("name", ["v.mkv", "v.avi", "v.flv"])
def test_a_cut_file_gives_its_frames_and_is_named(tmp_path, name):
    path = write_video(tmp_path / name, FRAMES)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    footage = Footage.at(path)
    found = [frame.picture for frame in footage.frames()]
    assert 25 < len(found) < 45
    assert_same(found, FRAMES[: len(found)])
    assert [name in message for message in footage.damage] == [True]


@pytest.mark.parametrize("name", ["v.mov", "v.webp", "v.heic", "v.png"])
@pytest.mark.parametrize("kept", [0, 0.4])
def test_a_file_with_no_whole_frame_is_an_error_that_names_it(tmp_path, name, kept):
    path = tmp_path / name
    write_video(path, FRAMES) if name == "v.mov" else Image.fromarray(FRAMES[0]).save(path)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match=name):
        read_video(path)


@pytest.mark.parametrize("name", ["p.jpg", "p.heif", "p.webp", "p.tif"])
@pytest.mark.parametrize(
    ("orientation", "undo"), [(3, "ROTATE_180"), (5, "TRANSPOSE"), (8, "ROTATE_270")]
)
def test_orientation_tags(tmp_path, name, orientation, undo):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = Image.fromarray(FRAMES[0]).transpose(Image.Transpose[undo])
    stored.save(tmp_path / name, exif=exif.tobytes(), **{} if name == "p.tif" else {"quality": 95})
    assert_same(read_video(tmp_path / name), FRAMES[:1])


@pytest.mark.parametrize("mode", ["CMYK", "RGBA", "P", "L", "I;16"])
def test_colour_modes_under_a_wrong_suffix(tmp_path, mode):
    image = Image.fromarray(FRAMES[0])
    grey = np.asarray(image.convert("L"))
    special = {"P": image.quantize(), "I;16": Image.fromarray(grey.astype(np.uint16) * 257)}
    (special[mode] if mode in special else image.convert(mode)).save(tmp_path / "p.png", "TIFF")
    coloured = np.asarray(special["P"].convert("RGB")) if mode == "P" else FRAMES[0]
    expected = np.dstack([grey] * 3) if mode in ("L", "I;16") else coloured
    assert_same(read_video(tmp_path / "p.png"), [expected])


def test_animations_are_videos_and_a_scan_counts_what_it_passes_over(tmp_path):
    (folder := tmp_path / "ann").mkdir()
    first, *rest = map(Image.fromarray, FRAMES[:4])
    for name in ("a.avif", "a.png", "a.webp"):
        first.save(folder / name, save_all=True, append_images=rest, duration=200, quality=95)
        frames = list(Footage.at(folder / name).frames(step=2))
        assert_same([frame.picture for frame in frames], FRAMES[:4:2])
        assert [frame.time for frame in frames] == [0, 0.4]
    first.save(folder / "b.jpg", "MPO", save_all=True, append_images=rest[:1])  # With a preview.
    for name in ("c.265", "d.MOD", "e.wav", "f.WAV", "g.xyz", ".hidden"):
        (folder / name).touch()
    dataset = Folder(DataSettings("folder", str(tmp_path), cropped=True, align=False), (112, 112))
    assert [medium.kind for medium in dataset.listing] == [
        *["video"] * 3,
        "still",
        "video",
        "video",
    ]
    assert dataset.passed_over == {".wav": 2, ".xyz": 1}


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [13_000, 40_000])
def test_a_picture_past_the_limit_is_refused_by_its_header(tmp_path, side):
    (tmp_path / "huge.pgm").write_bytes(f"P5 {side} {side} 255 ".encode())
    with pytest.raises(InputError, match=r"huge.pgm.*limit is 128 million"):
        read_video(tmp_path / "huge.pgm")
