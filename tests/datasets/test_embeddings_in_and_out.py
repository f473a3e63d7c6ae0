"""Embeddings in files of their own, users' own lists, and `marn embed --out`."""

import csv
import itertools
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from marn_jax import InputError, metrics
from marn_jax.cli.main import main
from marn_jax.datasets.embedding_files import read_embedding_files
from marn_jax.datasets.pair_lists import read_own_pairs
from marn_jax.features.exports import write_npz
from marn_jax.features.npz import read_npz
from marn_jax.features.protocols import digest, named_pairs
from tests.support import (
    QUICK,
    marn,
    noise_tree,
    picture_fields,
    refusal,
    save_npz,
    synthetic_arrays,
    unit,
)

ARRAYS = synthetic_arrays(subjects=12)
CLIPS = np.split(ARRAYS["features"], ARRAYS["lengths"].cumsum()[:-1])
NAMES = [f"p{row // 4:02}/{row % 4}" for row in range(len(CLIPS))]
MEANS = unit(np.array([unit(clip).mean(axis=0) for clip in CLIPS]))
AVERAGE = {"model.name": "avg_pool", "baselines": ""}


@pytest.fixture(autouse=True)
def tree(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, clip in zip(NAMES, CLIPS, strict=True):
        Path("tree", name).parent.mkdir(parents=True, exist_ok=True)
        np.save(f"tree/{name}.npy", clip.squeeze())


def table(path, header, rows):
    with Path(path).open("w", newline="") as file:
        csv.writer(file).writerows([header.split(), *rows])
    return path


def evaluated(path, workdir="w", **fields):
    fields = {name.replace("__", "."): value for name, value in fields.items()}
    results = marn("evaluate", "features", workdir, AVERAGE | {"data.path": path} | fields)
    return results["methods"]["avg_pool"]["protocols"], results["counts"]


def test_a_tree_a_pattern_and_a_manifest_give_what_one_npz_does():
    expected = evaluated(save_npz(Path(), ARRAYS))
    manifest = table("m.csv", "Path Subject", [(f"tree/{n}.npy", n[:3]) for n in NAMES])
    assert evaluated("tree", "w1") == expected
    assert evaluated(manifest, "w2") == expected
    assert evaluated(".", "w3", data__pattern="tree/{subject}/*.npy") == expected


def test_a_folder_of_frames_is_a_clip_and_an_npz_brings_extras():
    for number, frame in enumerate(CLIPS[1]):
        Path("frames/al/clip").mkdir(parents=True, exist_ok=True)
        np.savez(f"frames/al/clip/{number}.npz", features=frame, frame_age=number)
    np.save("frames/al/faceless.npy", [])
    store = read_embedding_files(Path("frames"), "")
    assert store.media.lengths.tolist() == [len(CLIPS[1]), 0]
    np.testing.assert_array_equal(store.features, CLIPS[1])
    np.testing.assert_array_equal(store.extras["age"], np.arange(len(CLIPS[1])))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (np.ones((3, 5)), r"\[5\].* in tree/p01/2.npy"),
        (np.ones((2, 3, 16)), "tree/p01/2.npy must be numbers"),
        (np.full((3, 16), np.nan), "tree/p01/2.npy has a NaN"),
        (np.array([{}]), "tree/p01/2.npy is not a whole"),
    ],
)
def test_a_bad_file_is_named(content, message):
    np.save("tree/p01/2.npy", content)
    with pytest.raises(InputError, match=message):
        read_embedding_files(Path("tree"), "")


def test_padding_is_dropped_from_extras_too():
    features, ages = np.ones((2, 3, 4)), np.array([[1, np.nan, 2], [3, 4, np.nan]])
    features[0, 1] = 0
    arrays = {"features": features, "lengths": [3, 2], "subjects": ["a", "b"], "frame_age": ages}
    assert read_npz(save_npz(Path(), arrays)).extras["age"].tolist() == [1, 2, 3, 4]
    with pytest.raises(InputError, match=r"frame_age has a NaN.* row 5"):
        read_npz(save_npz(Path(), arrays, lengths=[3, 3]))


def test_own_pairs_are_scored_as_listed_less_the_people_who_were_trained_on():
    pairs = np.array([p for p in itertools.combinations(range(48), 2) if p[1] - p[0] < 7])
    same, folds = np.equal(*(pairs // 4).T), np.arange(len(pairs)) % 3
    rows = [
        (f"{NAMES[a]}.jpg", f"D:\\faces\\{NAMES[b]}".replace("/", "\\"), label, fold)
        for (a, b), label, fold in zip(pairs, same, folds, strict=True)
    ]
    listed = table("pairs.csv", "path1 path2 label fold", rows)
    found, counts = evaluated("tree", evaluate__pairs=listed)
    scores = np.sum(MEANS[pairs[:, 0]] * MEANS[pairs[:, 1]], axis=1)
    assert list(found) == ["pairs"]
    assert found["pairs"]["accuracy"] == pytest.approx(
        metrics.ten_fold_accuracy(scores, same, folds).mean()
    )
    assert (counts["pairs"]["genuine"], counts["pairs"]["impostor"]) == (same.sum(), (~same).sum())

    splits = np.repeat(["train", "validation", "test"], 16)
    fields = QUICK | {
        "data.path": save_npz(Path(), ARRAYS, names=NAMES, splits=splits),
        "evaluate.pairs": listed,
    }
    counts = marn(
        "run",
        "features",
        "trained",
        fields | AVERAGE | {"model.name": "quality_pool", "train.steps": 0},
    )["counts"]
    assert (counts["pairs"]["subjects"], counts["pairs"]["left_out"]) == (4, 8)


def test_repeats_of_a_pair_share_its_fold():
    media = read_npz(save_npz(Path(), ARRAYS, names=NAMES)).media
    rows = list(itertools.combinations(NAMES[:12], 2))
    once, thrice = (
        read_own_pairs(Path(table("pairs.csv", "first second", listed)), media).folds
        for listed in (rows, rows + [pair[::-1] for pair in rows] + rows)
    )
    assert set(np.bincount(once)) == {6, 7}
    np.testing.assert_equal(thrice, np.tile(once, 3))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (("p00/1", "p99/1", ""), "line 3: the data has no 'p99/1'"),
        (("p00/1", "2", ""), "'2' could be p00/2.npy or p01/2.npy"),
        (("p00/1", "p01/1", "1"), "marked as one person"),
        (("p00/1", "p00/1.npy", ""), "have one source"),
        (("p00/1", "p01/1", "maybe"), "same must be"),
        (("p00/1", "p00/3", ""), "needs both"),
    ],
)
def test_a_bad_pair_is_named(row, message):
    listed = table("pairs.csv", "first second same", [("p00/1", "p00/2", 1), row])
    fields = AVERAGE | {"data.path": "tree", "evaluate.pairs": listed}
    assert message in refusal("evaluate", "features", "w", fields)


def test_roles_give_the_gallery_the_probes_and_the_strangers():
    # Eight people enrol two media each, and all twelve have a probe.
    roles = [
        ("Gallery" if row < 32 else "", "probe", "")[(0, 0, 1, 2)[row % 4]] for row in range(48)
    ]
    rows = [(f"tree/{name}.npy", name[:3], role) for name, role in zip(NAMES, roles, strict=True)]
    found, counts = evaluated(table("m.csv", "path subject role", rows))
    gallery = unit(
        np.array([unit(np.vstack(CLIPS[row : row + 2])).mean(0) for row in range(0, 32, 4)])
    )
    scores = MEANS[2::4] @ gallery.T
    assert list(found) == ["probe_to_gallery"]
    assert found["probe_to_gallery"]["rank1"] == np.mean(scores[:8].argmax(axis=1) == np.arange(8))
    assert [counts["probe_to_gallery"][name] for name in ("probes", "gallery", "impostor")] == [
        12,
        8,
        88,
    ]
    written = np.genfromtxt("w/scores/probe_to_gallery.pairs.csv", delimiter=",", names=True)[
        "score"
    ]
    np.testing.assert_allclose(np.sort(written), np.sort(scores.ravel()), atol=1e-6)
    assert evaluated(save_npz(Path(), ARRAYS, role=roles), "w2")[0] == found

    table("m.csv", "path subject role", [(*rows[0][:2], "galery"), *rows[1:]])
    assert "not 'galery'" in refusal("evaluate", "features", "w3", AVERAGE | {"data.path": "m.csv"})


def test_files_and_their_dataset_are_embedded_alike_and_read_back_alike():
    fields = picture_fields(Path()) | {"data.path": noise_tree(Path("faces"), people=8)}
    expected = marn("evaluate", "folder", "w", fields)
    marn("embed", "folder", "w", fields, "--out=set.npz")
    flags = [f"--config.{name}={value}" for name, value in fields.items()]
    main(["embed", *map(str, sorted(Path("faces").glob("*/*"))), "--out=files.npz", *flags])
    whole, files = read_npz(Path("set.npz")), read_npz(Path("files.npz"))
    np.testing.assert_equal((files.features, files.extras), (whole.features, whole.extras))
    assert whole.extras.keys() == {"face_height", "time", "sharpness"}
    for name in ("set", "files"):
        results = marn("evaluate", "features", name, AVERAGE | {"data.path": f"{name}.npz"})
        assert (results["counts"], results["embedder"]) == (
            expected["counts"],
            expected["embedder"],
        )
        for key in ("protocols", "runs") if name == "set" else ("protocols",):
            assert results["methods"]["avg_pool"][key] == expected["methods"]["avg_pool"][key]
    assert "one .npz" in refusal("embed", "faces/p0/0.pgm", "--out=faces/p0/1.pgm")
    assert "set.npz already exists" in refusal("embed", "faces/p0/0.pgm", "--out=set.npz")


def test_an_export_keeps_its_protocols_and_marks_while_they_hold():
    store = read_npz(save_npz(Path(), ARRAYS, names=NAMES))
    pairs = named_pairs(NAMES, [(NAMES[0], NAMES[n], n < 4, n % 2) for n in range(1, 9)], True)
    made_by = {"dataset": {"name": "clips", "simulated": True}, "embedder": {"name": "net"}}
    write_npz(replace(store, provenance=made_by, protocols={"pairs": pairs}), Path("out.npz"))
    arrays = dict(np.load("out.npz"))
    same, rescaled, relabelled = (
        read_npz(save_npz(Path(), arrays, **changes))
        for changes in (
            {},
            {"features": 2 * arrays["features"]},
            {"subjects": arrays["subjects"][::-1]},
        )
    )
    assert digest(same.protocols["pairs"]) == digest(rescaled.protocols["pairs"]) == digest(pairs)
    assert not relabelled.protocols
    assert [s.provenance["embedder"]["name"] for s in (same, rescaled)] == ["net", "your own"]
    assert [s.provenance["dataset"]["name"] for s in (same, relabelled)] == ["clips", "mine.npz"]
    assert all(s.provenance["dataset"]["simulated"] for s in (same, rescaled, relabelled))
