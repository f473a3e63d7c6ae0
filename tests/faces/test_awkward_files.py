"""What phones, browsers, editors and old archives produce."""

import re
import shutil

import numpy as np
import pytest

from marn_jax import InputError
from marn_jax.faces.footage import Footage
from tests.support import read_video

SAME_VIDEOS = [
    "rotated_phone.mp4",
    "wide_pixels.mp4",
    "variable_rate.mp4",
    "no_frame_count.webm",
    "trimmed.mp4",
    "late_start.ts",
    "audio_first.mkv",
    "interlaced.mpg",
    "hevc_10bit.mp4",
    "full_range_bt709.mp4",
    "latin1_title.avi",
    "José 顔 (1).mp4",
]
SAME_STILLS = [
    "exif6.jpg",
    "exif2_mirrored.jpg",
    "cmyk.jpg",
    "rgb16.png",
    "palette.png",
    "webp_inside.jpg",
    "Zoë 顔.JPG",
]
# name: frames used, frames without the face, other tracks
SAME_FACE = {
    "hdr_hlg.mov": (25, 0, 0),
    "size_change.ts": (25, 0, 0),
    "one_frame.mp4": (1, 0, 0),
    "face_appears_late.mp4": (15, 10, 0),
    "two_faces.mp4": (25, 0, 1),
    "two_faces.jpg": (1, 0, 1),
    "alpha.png": (1, 0, 0),
    "grey.jpg": (1, 0, 0),
    "grey16.png": (1, 0, 0),
    "tight_crop.jpg": (1, 0, 0),
}
BROKEN = [
    "truncated_no_index.mp4",
    "audio_only.mp4",
    "empty.mp4",
    "truncated.jpg",
    "._reference.mp4",
    "._reference.png",
]


def decoded(path):
    return np.array(read_video(path), int)


@pytest.mark.parametrize("name", SAME_VIDEOS + SAME_STILLS)
def test_frames_equal_the_references(awkward, name):
    found, expected = (
        decoded(awkward / name),
        decoded(awkward / ("reference.mp4" if name in SAME_VIDEOS else "reference.png")),
    )
    assert found.shape == expected.shape
    assert np.abs(found - expected).mean(axis=(1, 2, 3)).max() < 3


@pytest.mark.parametrize("name", list(SAME_FACE))
def test_the_references_face_is_followed(awkward, maker, name):
    result = maker.compare(awkward / name, awkward / "reference.png")
    assert (
        result.first.frames_used,
        result.first.frames_left_out,
        result.first.other_tracks,
    ) == SAME_FACE[name]
    assert result.similarity > 0.75


@pytest.mark.parametrize("name", [*BROKEN, "no_face.mp4", "no_face.jpg"])
def test_an_unusable_file_is_named(awkward, maker, name):
    with pytest.raises(
        InputError, match=("no face in .*" if name.startswith("no_face") else "") + re.escape(name)
    ):
        maker.template(awkward / name)


def test_only_the_damaged_file_is_called_damaged(awkward, maker, caplog):
    cut = maker.compare(awkward / "truncated_tail.mp4", awkward / "reference.png")
    assert (cut.first.frames_used, cut.similarity > 0.75) == (8, True)
    assert "truncated_tail.mp4 is cut short" in cut.first.damage[0]
    assert cut.first.damage[0] in caplog.text
    for name in [*SAME_VIDEOS, *SAME_FACE]:
        footage = Footage.at(awkward / name)
        assert (len(list(footage.frames(step=100))), footage.damage) == (1, [])


def test_a_relative_name_with_a_colon(awkward, tmp_path, monkeypatch):
    shutil.copy(awkward / "reference.mp4", tmp_path / "clip-12:30.mp4")
    monkeypatch.chdir(tmp_path)
    assert len(decoded(type(tmp_path)("clip-12:30.mp4"))) == 25
