import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from marn_jax.features.augment import AUGMENTATIONS
from marn_jax.features.media import Media
from marn_jax.features.sampler import Sampler
from marn_jax.features.store import FeatureStore

# Twelve people with three clips each; the last two are test people. A frame holds its own address.
LENGTHS = np.tile([3, 8, 50], 12)
OWNERS = np.repeat(np.arange(36), LENGTHS)
NAMES = np.arange(36).astype(str)
MEDIA = Media(
    NAMES,
    LENGTHS,
    (np.arange(36) // 3).astype(str),
    np.full(36, "video"),
    NAMES,
    np.where(np.arange(36) < 30, "train", "test"),
)
STORE = FeatureStore(
    np.column_stack([OWNERS, np.arange(len(OWNERS))]).astype(np.float32), MEDIA, {}
)


def sampler(seed=0, augmentations=()):
    return Sampler.of(
        STORE, seed, subjects=6, templates=3, stills=1, frames=8, augmentations=augmentations
    )


def rows(sampler, step):
    [picks] = sampler.draws(np.array([step])).picks
    return np.asarray(picks.rows[0])


def clips(sampler, step):
    return [STORE.features[each[each >= 0]] for each in rows(sampler, step)]


@given(st.integers(0, 10**6))
def test_templates_are_ordered_frames_of_different_training_videos(step):
    drawn = clips(sampler(), step)
    videos = np.array([int(frames[0, 0]) for frames in drawn])
    for frames, video in zip(drawn, videos, strict=True):
        assert set(frames[:, 0]) == {video}
        assert len(frames) == min(LENGTHS[video], 8)
        assert np.all(np.diff(frames[:, 1]) > 0)
    assert len(set(videos)) == 18
    assert videos.max() < 30
    assert not np.ptp(videos.reshape(6, 3) // 3, axis=1).any()


def test_a_batch_depends_on_seed_and_step_alone():
    first = rows(sampler(), 5)
    assert np.array_equal(first, sampler().draws(np.arange(3, 7)).picks[0].rows[2])
    assert not np.array_equal(first, rows(sampler(), 6))
    assert not np.array_equal(first, rows(sampler(1), 5))


def test_every_training_frame_and_pair_of_videos_is_drawn():
    pairs = Sampler.of(STORE, 0, subjects=6, templates=2, stills=0, frames=8)
    [picks] = pairs.draws(np.arange(400)).picks
    assert set(np.unique(picks.rows)) == {-1, *np.flatnonzero(OWNERS < 30)}
    drawn = {frozenset(pair) for pair in OWNERS[picks.rows[..., 0]].reshape(-1, 2).tolist()}
    assert len(drawn) == 10 * 3


@pytest.mark.parametrize("name", list(AUGMENTATIONS))
def test_augmentation_does_its_own_thing_and_reads_no_test_person(name):
    drawn = [frames for step in range(30) for frames in clips(sampler(0, (name,)), step)]
    assert max(frames[:, 0].max() for frames in drawn) < 30
    assert all(np.bincount(frames[:, 0].astype(int)).max() > len(frames) / 2 for frames in drawn)
    seen = {
        "lengths": any(len(frames) not in (3, 8) for frames in drawn),
        "wrong_person": any(len(set(frames[:, 0] // 3)) > 1 for frames in drawn),
        "stalls": any(len(set(frames[:, 1])) < len(frames) for frames in drawn),
    }
    assert [effect for effect, happened in seen.items() if happened] == [name]
