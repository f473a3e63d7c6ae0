"""Nobody whom a method has seen is in its test, and nothing counts twice."""

import itertools
import shutil

import numpy as np
import pytest

from marn_jax import load_aggregator, load_embedder
from marn_jax.cli.main import main
from marn_jax.features.media import Media
from marn_jax.features.protocols import Identification, MediaGroups, media_of, without
from marn_jax.pipeline.people import hashes_of, people_among
from tests.support import (
    QUICK,
    marn,
    noise_tree,
    people_tested,
    picture_fields,
    refusal,
    save_npz,
    scored,
    synthetic_arrays,
)

ARRAYS, COUNTER = synthetic_arrays(), itertools.count()
POOLED = QUICK | {"model.name": "quality_pool", "baselines": "avg_pool"}
AVERAGE = {"model.name": "avg_pool", "baselines": ""}


def named(folder, name, seed=0, first=0, **more):
    """24 people, with ids such as id00017 that start at `first`."""
    arrays = synthetic_arrays(seed=seed)
    subjects = np.array([f"id{first + subject:05}" for subject in arrays["subjects"]])
    np.savez(folder / name, **arrays | {"subjects": subjects} | more)
    return folder / name


def media_named(*subjects, lengths=None):
    names = np.array(subjects)
    lengths = np.ones(len(names), int) if lengths is None else np.array(lengths)
    return Media(
        names,
        lengths,
        names,
        names,
        names,
        names,
        contents=np.array([str(next(COUNTER)) for _ in names]),
    )


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    scored(folder / "w", POOLED | {"data.path": named(folder, "own.npz")})
    main(["export", f"--workdir={folder / 'w'}", str(folder / "export")])
    return folder


def test_split_seed_deals_the_splits_and_seed_does_not(trained, tmp_path):
    for name, change in (("seed", {"seed": 5}), ("split", {"data.split_seed": 5})):
        scored(tmp_path / name, POOLED | {"data.path": trained / "own.npz"} | change)
    assert (
        people_tested(trained / "w")
        == people_tested(tmp_path / "seed")
        != people_tested(tmp_path / "split")
    )


@pytest.mark.parametrize("known_by", ["name", "content"])
def test_loaded_weights_are_never_tested_on_their_own_people(trained, tmp_path, known_by):
    path = named(tmp_path, "x.npz", seed=1) if known_by == "name" else save_npz(tmp_path)
    results = scored(
        tmp_path / "w", {"data.path": path, "pretrained": trained / "export", "seed": 3}
    )
    expected = {int(name[2:]) for name in people_tested(trained / "w")}
    for folder in (tmp_path / "w", tmp_path / "w/baselines/avg_pool"):
        assert {int(name.removeprefix("id")) for name in people_tested(folder)} == expected
    assert results["counts"]["clip_to_clip"]["left_out"] == 18
    assert "id000" not in (trained / "export/aggregator.json").read_text()


def test_a_test_of_nobody_new_is_refused(trained, tmp_path):
    is_new = np.isin(ARRAYS["subjects"], [int(name[2:]) for name in people_tested(trained / "w")])
    path = named(tmp_path, "x.npz", splits=np.where(is_new, "train", "test"))
    fields = {"data.path": path, "pretrained": trained / "export"}
    assert "has met 18 of the test people" in refusal("run", "features", tmp_path / "w", fields)


def test_overlap_leaves_another_training_set_or_another_test(trained, tmp_path):
    other, own = named(tmp_path, "other.npz", seed=1, first=20), {"data.path": trained / "own.npz"}
    results = scored(tmp_path / "a", POOLED | own | {"train.data": f"features={other}"})
    assert results["counts"]["clip_to_clip"]["subjects"] == 24
    seen = load_aggregator(tmp_path / "a").seen.barred_from("test")
    assert not people_among(media_named(*(f"id{n}" for n in range(20, 24))), seen).any()
    assert people_among(media_named(*(f"id{n}" for n in range(24, 44))), seen).sum() > 10

    workdir = shutil.copytree(trained / "w", tmp_path / "b")
    results = scored(workdir, POOLED | own | {"evaluate.also": f"features={other}"})
    met = {f"id{n:05}" for n in range(20, 24)} - people_tested(workdir)
    assert results["counts"]["features/clip_to_clip"]["left_out"] == len(met) > 0
    assert not met & people_tested(workdir, 2)


@pytest.mark.parametrize(
    ("one", "other", "is_same"),
    [
        ("id00017", "ID_17", True),
        ("Zoë_O'Neil", "zoe oneil", True),
        ("id17", "id170", False),
        ("a1_11", "a11_1", False),
        ("राम", "रमा", False),
        ("17", "17", False),
    ],
)
def test_names_across_datasets(one, other, is_same):
    seen = hashes_of(media_named(one), np.array([True]))
    assert people_among(media_named(other), seen) == [is_same]


def test_bare_numbers_are_one_person_where_two_datasets_list_the_same_clips():
    first, same, other = (
        media_named(*(f"{n}{'.0' * copy}" for n in range(10, 20)), lengths=range(start, start + 10))
        for copy, start in ((0, 1), (1, 1), (1, 2))
    )
    seen = hashes_of(first, np.arange(10) < 4)
    assert [people_among(media, seen).sum() for media in (same, other)] == [4, 0]


def test_official_lists_lose_the_people_who_were_seen():
    protocol = Identification(
        MediaGroups.of([[0, 1], [2], [3, 4]], True), MediaGroups.of([5, 6, 7], False), np.arange(3)
    )
    kept = without(protocol, np.isin(np.arange(8), [2, 6]))
    assert (kept.probes.media.tolist(), kept.parts.tolist()) == ([0, 1, 3, 4], [0, 2])
    assert media_of(kept).tolist() == [0, 3, 5, 7]


def test_the_bundled_weights_leave_their_lfw_people_out_of_its_pairs(real_data, tmp_path):
    from marn_jax.datasets.lfw import Lfw
    from marn_jax.settings import DataSettings

    lfw = Lfw(DataSettings("lfw", str(real_data / "lfw")), (112, 112))
    media, pairs = lfw.media(np.ones(len(lfw.listing), int)), lfw.protocols()["pairs"]
    met = people_among(media, load_aggregator("sface").seen.barred_from("test"))
    kept = without(pairs, met)
    # Of those with two photographs, 1,180 in 1,680 trained or validated the weights.
    assert kept.same.sum() / pairs.same.sum() == pytest.approx(500 / 1680, abs=0.1)
    assert not met[media_of(kept)].any()


def test_an_embedder_neither_trains_on_test_people_nor_is_tested_on_its_own(tmp_path):
    fields = {k: v for k, v in picture_fields(tmp_path).items() if not k.startswith("embedder")}
    sizes = {"name": "sphere4", "width": 1 / 64, "dimension": 4, "steps": 0, "batch": 2}
    training = {f"backbone.{name}": value for name, value in sizes.items()}
    training["backbone.data"] = f"folder={noise_tree(tmp_path / 'many', 30, seed=1)}"
    results = scored(
        tmp_path / "a", fields | training | {"data.path": noise_tree(tmp_path / "few")}, "folder"
    )
    assert results["counts"]["still_to_still"]["subjects"] == 4
    met = people_among(
        media_named(*(f"p{n}" for n in range(30))),
        load_embedder(tmp_path / "a").seen.barred_from("test"),
    )
    assert met[4:].any() and not met[:4].any()
    scored(
        tmp_path / "b",
        fields | {"data.path": tmp_path / "many", "embedder.name": tmp_path / "a"},
        "folder",
    )
    assert people_tested(tmp_path / "b") == {f"p{n}" for n in np.flatnonzero(~met)}


def test_clips_given_twice_change_nothing(tmp_path):
    fields = AVERAGE | {"data.path": save_npz(tmp_path)}
    clean = scored(tmp_path / "clean", fields)
    frames, rows = (
        np.split(ARRAYS["features"], np.cumsum(ARRAYS["lengths"])),
        [*range(96), *range(1, 48, 4)],
    )
    twice = {key: ARRAYS[key][rows] for key in ("lengths", "subjects", "kinds")}
    save_npz(tmp_path, twice, features=np.concatenate([frames[row] for row in rows]))
    results = scored(tmp_path / "twice", fields)
    assert results["methods"] == clean["methods"]
    assert results["counts"]["clip_to_clip"] == clean["counts"]["clip_to_clip"] | {"copies": 12}

    splits = np.where(np.arange(108) < 96, "train", "test")
    save_npz(tmp_path, dict(np.load(fields["data.path"])), splits=splits)
    closed = fields | {"data.closed_set": True}
    assert "under the splits 'train' and 'test'" in refusal(
        "run", "features", tmp_path / "w", closed
    )


def test_copies_and_links_of_files(tmp_path):
    tree = noise_tree(tmp_path / "tree")
    fields = picture_fields(tmp_path) | {"data.path": tree}
    clean = scored(tmp_path / "w", fields, "folder")["counts"]["still_to_still"]
    shutil.copy(tree / "p0/0.pgm", tree / "p0/copy.pgm")
    (tree / "p1/link.pgm").symlink_to(tree / "p1/0.pgm")
    assert scored(tmp_path / "w", fields, "folder")["counts"]["still_to_still"] == clean | {
        "copies": 2
    }
    (tree / "p2/link.pgm").symlink_to(tree / "p1/0.pgm")
    assert "p1/0.pgm and p2/link.pgm have the same content" in refusal(
        "run", "folder", tmp_path / "w", fields
    )
    (tree / "p3").rename(tree / "P01")
    assert "'P01' and 'p1' differ only" in refusal("prepare", "folder", tmp_path / "w", fields)


def test_the_bundled_weights_take_only_raw_sface_embeddings(sface, photographs, tmp_path):
    from marn_jax.faces.stills import read_still

    crops = [read_still(path)[69:181, 69:181] for files in photographs[:15] for path in files[:2]]
    raw = sface.embed(np.stack(crops))
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(128, 128)))[0]

    def fields(features):
        arrays = {"features": features[:, None], "subjects": np.arange(30) // 2}
        return {"data.path": save_npz(tmp_path, arrays), "pretrained": "sface", "baselines": ""}

    unit = raw / np.linalg.norm(raw, axis=1, keepdims=True)
    assert "not normalised" in refusal("run", "features", tmp_path / "w", fields(unit))
    assert "another network's" in refusal("run", "features", tmp_path / "w", fields(raw @ turn))
    assert (
        marn("evaluate", "features", tmp_path / "w", fields(raw))["counts"]["clip_to_clip"][
            "subjects"
        ]
        == 15
    )


def test_a_loaded_classifier_must_know_the_people(tmp_path):
    fields = QUICK | {"data.closed_set": True, "baselines": "", "train.steps": 0}
    marn(
        "train",
        "features",
        tmp_path / "a",
        fields | {"data.path": named(tmp_path, "a.npz"), "model.name": "avg_pool"},
    )
    fields |= {
        "data.path": named(tmp_path, "b.npz", seed=1, first=20),
        "pretrained": tmp_path / "a",
    }
    assert "does not know 20 of these people" in refusal("run", "features", tmp_path / "b", fields)
