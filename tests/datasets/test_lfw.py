import shutil

import numpy as np
import pytest

from marn_jax import InputError
from marn_jax.datasets.lfw_clips import LfwClips
from marn_jax.datasets.pair_lists import read_lfw_pairs
from marn_jax.faces.align import template
from marn_jax.faces.reader import Tally
from marn_jax.faces.simulate import (
    Photograph,
    Script,
    simulate_clip,
    simulate_unseen_clip,
    write_script,
)
from marn_jax.settings import DataSettings
from tests.support import marn


def photograph(colour):
    texture = np.random.default_rng(0).integers(0, 60, (25, 25, 3)).repeat(10, 0).repeat(10, 1)
    return Photograph((texture + colour).astype(np.uint8), template((112, 112)) + 69, 100)


def test_a_clip_is_seeded_smooth_and_follows_its_script():
    script, red, blue = (
        Script(40, range(5, 15), range(0), range(25, 33)),
        photograph([190, 0, 0]),
        photograph([0, 0, 190]),
    )

    def simulated(seed):
        frames = simulate_clip(red, blue, script, (112, 96), np.random.default_rng(seed))
        crops, heights = zip(*frames, strict=True)
        assert 10 <= min(heights) < max(heights) <= 64
        return np.array(crops, int)

    clip, again, other = map(simulated, (1, 1, 2))
    assert clip.shape == (40, 112, 96, 3)
    assert np.array_equal(clip, again)
    assert not np.array_equal(clip, other)
    assert list(np.flatnonzero(clip.mean(axis=(1, 2)).argmax(axis=1) == 2)) == list(range(25, 33))
    stalled, next_frame, far = (
        np.abs(clip[a] - clip[b]).mean()
        for a, b in (
            (range(5, 14), range(6, 15)),
            (range(15, 23), range(16, 24)),
            (range(5), range(18, 23)),
        )
    )
    assert stalled < next_frame < far
    assert len(list(simulate_unseen_clip(red, script, (112, 112), np.random.default_rng(0)))) == 40


def test_scripts_have_16_to_64_frames_and_a_fifth_an_intruder():
    scripts = [write_script(np.random.default_rng(seed)) for seed in range(2000)]
    assert {script.length for script in scripts} == set(range(16, 65))
    assert np.mean([bool(script.wrong_person) for script in scripts]) == pytest.approx(
        0.2, abs=0.03
    )


def test_no_face_crosses_between_splits(real_data):
    dataset = LfwClips(DataSettings(path=str(real_data / "lfw")), (112, 112))
    split_of = {medium.subject: medium.split for medium in dataset.listing}
    intruded = [medium for medium in dataset.listing if len(medium.files) == 2]
    assert len(intruded) > 30
    assert all(
        split_of[file.parent.name] == medium.split
        for medium in dataset.listing
        for file in medium.files
    )
    assert all(medium.files[1].parent.name != medium.subject for medium in intruded)
    assert list(dataset.crops(intruded[0], Tally())) == list(dataset.crops(intruded[0], Tally()))


def test_lfw_from_photographs_to_accuracy(real_data, tmp_path):
    pairs = read_lfw_pairs(real_data / "lfw/pairs.txt")
    assert (len(pairs), sum(pair.same for pair in pairs), pairs[-1].fold) == (6000, 3000, "9")
    for name in {name for pair in pairs[:30] + pairs[300:330] for name in pair[:2]}:
        (tmp_path / "lfw" / name[:-5]).mkdir(parents=True, exist_ok=True)
        shutil.copy(real_data / f"lfw/lfw/{name[:-5]}/{name}.jpg", tmp_path / "lfw" / name[:-5])
    shutil.copy(real_data / "lfw/pairs.txt", tmp_path)
    results = marn("run", "lfw", tmp_path / "w", {"data.path": tmp_path})
    assert results["methods"]["avg_pool"]["protocols"]["pairs"]["accuracy"] > 0.95
    assert (results["embedder"]["name"], results["datasets"][0]["partial"]) == ("sface", True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a 1 2\n", "must start"),
        ("500\n", "promises 1000"),
        ("1 1\na 1 2\n", "promises 2"),
        ("1 1\na 1 2\na b\n", "line 3"),
    ],
)
def test_bad_pairs(tmp_path, text, message):
    (tmp_path / "pairs.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        read_lfw_pairs(tmp_path / "pairs.txt")
