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
    return Sampler(
        STORE, seed, subjects=6, templates=3, stills=1, frames=8, augmentations=augmentations
    )


def clips(draw):
    [batch] = draw.batches
    assert not batch.features[~batch.mask].any()
    return [frames[mask] for frames, mask in zip(batch.features, batch.mask, strict=True)]


@given(st.integers(0, 10**6))
def test_templates_are_ordered_frames_of_different_training_videos(step):
    drawn = clips(sampler().draw(step))
    videos = np.array([int(frames[0, 0]) for frames in drawn])
    for frames, video in zip(drawn, videos, strict=True):
        assert set(frames[:, 0]) == {video}
        assert len(frames) == min(LENGTHS[video], 8)
        assert np.all(np.diff(frames[:, 1]) > 0)
    assert len(set(videos)) == 18
    assert videos.max() < 30
    assert not np.ptp(videos.reshape(6, 3) // 3, axis=1).any()


def test_a_batch_depends_on_seed_and_step_alone():
    used = sampler()
    used.draw(1)
    first, again, later, other = (
        s.draw(n).batches[0].features
        for s, n in ((used, 5), (sampler(), 5), (used, 6), (sampler(1), 5))
    )
    assert np.array_equal(first, again)
    assert not np.array_equal(first, later)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("name", list(AUGMENTATIONS))
def test_augmentation_does_its_own_thing_and_reads_no_test_person(name):
    drawn = [frames for step in range(30) for frames in clips(sampler(0, (name,)).draw(step))]
    assert max(frames[:, 0].max() for frames in drawn) < 30
    assert all(np.bincount(frames[:, 0].astype(int)).max() > len(frames) / 2 for frames in drawn)
    seen = {
        "lengths": any(len(frames) not in (3, 8) for frames in drawn),
        "wrong_person": any(len(set(frames[:, 0] // 3)) > 1 for frames in drawn),
        "stalls": any(len(set(frames[:, 1])) < len(frames) for frames in drawn),
    }
    assert [effect for effect, happened in seen.items() if happened] == [name]
