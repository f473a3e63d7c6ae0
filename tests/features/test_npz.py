import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from marn_jax import InputError
from marn_jax.features.derived import derive_protocols
from marn_jax.features.media import with_splits
from marn_jax.features.npz import read_npz
from marn_jax.features.pack import write_pack
from marn_jax.features.store import FeatureStore
from tests.support import save_npz, synthetic_arrays, unit

ARRAYS = synthetic_arrays()
COUNT = len(ARRAYS["lengths"])


@given(
    st.lists(st.tuples(st.integers(0, 5), st.text("abé顔", min_size=1)), min_size=1, max_size=8),
    st.sampled_from(["f2", "f4", "f8", "i1"]),
)
def test_every_template_reads_back(tmp_path_factory, templates, dtype):
    lengths, subjects = zip(*[(1, "x"), *templates], strict=True)
    frames = [np.full((length, 3), row + 1, dtype) for row, length in enumerate(lengths)]
    arrays = {
        "features": np.concatenate(frames),
        "lengths": lengths,
        "subjects": np.strings.encode(subjects, "utf-8"),
    }
    store = read_npz(save_npz(tmp_path_factory.mktemp("npz"), arrays))
    assert tuple(store.media.subjects) == subjects
    for row, expected in enumerate(frames):
        np.testing.assert_array_equal(store.frames(row), expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"features": ARRAYS["features"].ravel()},
            r"features must be numbers of shape \[frames, D\]",
        ),
        ({"features": np.where(np.arange(16) == 3, np.inf, ARRAYS["features"])}, "row 0"),
        ({"lengths": ARRAYS["lengths"] + 1}, "lengths add up to"),
        ({"lengths": ARRAYS["lengths"] + 0.5}, "whole number"),
        ({"subjects": ARRAYS["subjects"][1:]}, "subjects must have one entry"),
        ({"subjects": ARRAYS["subjects"].astype(object)}, "subjects holds Python objects"),
        ({"kinds": ["movie"] * COUNT}, "unknown value in kinds 'movie'"),
        ({"split": ["train"] * COUNT}, "did you mean 'splits'"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, change, message):
    with pytest.raises(InputError, match=f"mine.npz.*{message}"):
        read_npz(save_npz(tmp_path, **change))


@pytest.mark.parametrize("layout", ["rows", "array", "array and lengths"])
def test_padding_is_dropped(tmp_path, layout):
    lengths, clean = ARRAYS["lengths"] * (np.arange(COUNT) != 5), read_npz(save_npz(tmp_path))
    padded = np.full((COUNT, 32, 16), np.nan if "lengths" in layout else 0, np.float32)
    for row, length in enumerate(lengths):
        first = 0 if "lengths" in layout else row % 3
        padded[row, first : first + length] = clean.frames(row)[:length]
    arrays = {
        "rows": {"features": padded.reshape(-1, 16), "lengths": np.full(COUNT, 32)},
        "array": {"features": padded},
        "array and lengths": {"features": padded, "lengths": lengths},
    }[layout]
    store = read_npz(save_npz(tmp_path, arrays, subjects=ARRAYS["subjects"]))
    for row, length in enumerate(lengths):
        np.testing.assert_array_equal(store.frames(row), clean.frames(row)[:length])


def test_a_cut_file_is_refused(tmp_path):
    path = save_npz(tmp_path)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match="not a whole"):
        read_npz(path)


def people_in(media):
    return {split: set(media.subjects[media.splits == split]) for split in set(media.splits)}


def test_made_splits_share_nobody_and_follow_the_seed(tmp_path):
    media = read_npz(save_npz(tmp_path)).media
    people = people_in(with_splits(media, 0))
    assert {split: len(each) for split, each in people.items()} == {
        "train": 14,
        "validation": 4,
        "test": 6,
    }
    assert len(set().union(*people.values())) == 24
    assert people == people_in(with_splits(media, 0)) != people_in(with_splits(media, 1))


def test_given_splits_keep_their_test_and_lend_validation(tmp_path):
    splits = np.where(ARRAYS["subjects"] < 20, " Train", "TEST")
    people = people_in(with_splits(read_npz(save_npz(tmp_path, splits=splits)).media, 0))
    assert people["test"] == {"20", "21", "22", "23"}
    assert (len(people["train"]), len(people["validation"])) == (17, 3)


def test_a_closed_set_has_everyone_in_every_split(tmp_path):
    people = people_in(with_splits(read_npz(save_npz(tmp_path)).media, 0, closed_set=True))
    assert [len(each) for each in people.values()] == [24] * 3


def test_probes_never_share_a_source_with_their_mate(tmp_path):
    sources = np.arange(COUNT) // 2  # Each still shares one with the first clip.
    media = read_npz(save_npz(tmp_path, sources=sources, splits=["test"] * COUNT)).media
    protocols = derive_protocols(media, "test")
    assert list(protocols) == ["clip_to_still", "clip_to_clip"]
    for protocol in protocols.values():
        assert list(protocol.probes.media) and set(protocol.probes.media % 4) == {2, 3}
        assert len(protocol.gallery) == 24


def test_a_pack_keeps_cosines_and_hides_directions_and_names(tmp_path):
    names = np.array([f"name{subject}" for subject in ARRAYS["subjects"]])
    read = read_npz(save_npz(tmp_path, subjects=names))
    write_pack(FeatureStore(read.features, with_splits(read.media, 0), {}), tmp_path / "pack.npz")
    pack = read_npz(tmp_path / "pack.npz")
    assert all(subject.isdigit() for subject in pack.media.subjects)
    before, after = (unit(s.features[s.media.offsets[~s.media.is_video]]) for s in (read, pack))
    np.testing.assert_allclose(
        np.sort((after @ after.T).ravel()), np.sort((before @ before.T).ravel()), atol=0.02
    )
    assert (before @ after.T).max() < 0.97
