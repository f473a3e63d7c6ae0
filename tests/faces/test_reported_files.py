"""Situations from other projects' bug reports, rebuilt from GRID clips."""

import pytest

from marn_jax.datasets.folder import Folder
from marn_jax.faces.footage import Footage
from marn_jax.settings import DataSettings

MAN, WOMAN = "bbaf2n", "brbk7n"
# name: whose it is, whose it is not, the least similarity, and the frames that may be used
RIGHT = {
    "turned.jpg": (MAN, WOMAN, 0.8, [1]),
    "tilted.jpg": (MAN, "lbax4n", 0.7, [1]),
    "mirror_tag.mp4": (MAN, WOMAN, 0.8, [12]),
    "thumbnail_first.mkv": (MAN, WOMAN, 0.8, [15]),
    "poster.mp4": (MAN, WOMAN, 0.8, [15]),
    "walker.mp4": (MAN, WOMAN, 0.6, [14]),
    "returning.mp4": (MAN, WOMAN, 0.8, [75]),
    "dissolve.mp4": (WOMAN, "lbbc2a", 0.8, range(28, 37)),
    "small_cut.mp4": (MAN, "lrwp9a", 0.4, [20]),
    "joined_ts.ts": (MAN, WOMAN, 0.8, [30]),
    "damaged_middle.ts": (WOMAN, MAN, 0.8, range(20, 30)),
    "heic.heic": (MAN, WOMAN, 0.8, [1]),
    "animated.webp": (MAN, WOMAN, 0.8, [7]),
}
WITH_ANOTHER = {"poster.mp4", "walker.mp4", "returning.mp4", "dissolve.mp4", "small_cut.mp4"}


@pytest.mark.parametrize("name", list(RIGHT))
def test_the_right_person_is_found(reported, maker_at, cast, name):
    own, other, least, frames = RIGHT[name]
    found = maker_at(5 if name == "walker.mp4" else 1).template(reported / name)
    assert cast.likeness(found, own) > least
    assert cast.likeness(found, other) < 0.4
    assert found.frames_used in frames
    assert found.other_tracks == (name in WITH_ANOTHER)
    assert [name in message for message in found.damage] == [True] * name.startswith("damaged")


def test_a_lost_frame_leaves_the_others_their_numbers(reported):
    numbers = [frame.number for frame in Footage.at(reported / "damaged_middle.ts").frames()]
    assert numbers == [*range(12), *range(13, 30)]


def test_blurred_faces_are_called_poor_and_sharp_ones_are_not(reported, awkward, maker):
    blurred = maker.compare(*sorted((reported / "soft_pair").iterdir()))
    assert (blurred.first.poor, blurred.second.poor) == (True, True)
    assert "Quality is poor" in str(blurred)
    assert "poor" not in str(maker.compare(awkward / "reference.png", reported / "heic.heic"))


def test_a_scan_takes_bare_streams(reported):
    dataset = Folder(DataSettings("folder", str(reported / "suffixes")), (112, 112))
    assert [len(list(Footage(medium.files).frames())) for medium in dataset.listing] == [8, 8, 8]
