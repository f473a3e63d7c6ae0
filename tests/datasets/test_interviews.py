"""The real-video benchmark: twins, all pairs, and runs that began with an earlier release."""

import os
from itertools import combinations, permutations

import numpy as np
import pytest

from marn_jax.datasets.interviews import Interviews
from marn_jax.faces.footage import Footage, Marks
from marn_jax.faces.reader import FaceReader, Tally
from marn_jax.faces.stills import decode_jpeg
from marn_jax.faces.twins import Twin
from marn_jax.settings import DataSettings
from tests.datasets.conftest import Studio, mean_vectors
from tests.support import marn, refusal, thumbnail_embedder, write_video

PLAIN = {"data.cropped": True, "data.align": False}


@pytest.mark.parametrize(
    ("quality", "heights"), [("small", [25, 25, 25]), ("approach", [15, 25, 70])]
)
def test_a_twins_face_has_the_stated_height_and_its_box_follows(tmp_path, quality, heights):
    picture = np.zeros((300, 400, 3), np.uint8)
    picture[100:240, 200:300] = 255
    path = write_video(tmp_path / "v.mp4", [picture] * 21)
    marks = Marks(None, np.array([[200.0, 100, 300, 240]]))
    twin = Twin(Footage([path]), quality, marks, cropped=False, detector=None)
    frames = list(twin.frames(step=10))
    assert [frame.number for frame in frames] == [0, 10, 20]
    for frame, height in zip(frames, heights, strict=True):
        rows, columns = np.nonzero(frame.picture[..., 1] > 180)
        seen = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        np.testing.assert_allclose(seen, twin.marks.boxes[frame.number], atol=1.1)
        assert seen[3] - seen[1] == pytest.approx(height, abs=1.5)
    np.testing.assert_array_equal(next(twin.frames(wanted={10})).picture, frames[1].picture)


def test_a_real_face_is_measured_reduced_and_found_again(awkward):
    reader = FaceReader(DataSettings(frame_step=12, degrade="small"), (112, 112))
    crops = list(reader.crops([awkward / "reference.mp4"], tally := Tally()))
    assert (len(crops), tally.heights) == (3, {"20": 3})


def test_odd_people_validate_and_cuts_of_one_recording_share_a_source(tmp_path):
    def listing(root, *names):
        for name in names:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).touch()
        settings = DataSettings("interviews", str(root), cropped=True, align=False)
        return [
            (medium.split, medium.source) for medium in Interviews(settings, (112, 112)).listing
        ]

    assert listing(
        tmp_path / "a", "id007/x/1.mp4", "id007/x/2.mp4", "id009/1.mp4", "id10/1.mp4"
    ) == [
        *[("validation", "id007/x")] * 2,
        ("validation", ""),
        ("test", ""),
    ]
    assert listing(tmp_path / "b", "Al/1.mp4", "Bo2/1.mp4") == [("validation", ""), ("test", "")]
    assert listing(tmp_path / "c", "test/id1/1.mp4") == [("test", "")]


def test_every_pair_of_qualities_against_brute_force(tmp_path):
    studio = Studio(None, thumbnail_embedder(tmp_path) | PLAIN)
    for person in range(3):
        for take in range(2):
            frames = [studio.picture(person, take)] * 3
            write_video(tmp_path / f"tree/ID{2 * person}/{take}.mp4", frames)
    studio.save(tmp_path / "tree/ID0/still.jpg", studio.picture(0))
    fields = studio.fields | {"data.path": tmp_path / "tree", "data.frame_step": 2}
    fields |= {"pretrained": "", "model.name": "avg_pool_raw", "baselines": ""}
    results = marn("run", "interviews", tmp_path / "w", fields | {"report.resamples": 100})
    assert [each["degrade"] for each in results["datasets"]] == ["", "small", "approach"]

    vectors = {
        quality: mean_vectors(
            studio.store("interviews", tmp_path / "tree", frame_step=2, degrade=degrade)
        )
        for quality, degrade in (("sharp", ""), ("small", "small"), ("approach", "approach"))
    }
    clips = [name for name in vectors["sharp"] if name.endswith(".mp4")]
    assert all(vectors["small"][name] @ vectors["sharp"][name] < 0.999999 for name in clips)
    protocols = results["methods"]["avg_pool_raw"]["protocols"]
    with np.load(tmp_path / "w/outcomes.npz") as outcomes:
        for index, (name, found) in enumerate(protocols.items()):
            first, second = name.removesuffix("/all_pairs").split("_to_")
            scores = {True: [], False: []}
            for a, b in (combinations if first == second else permutations)(clips, 2):
                scores[a[:3] == b[:3]].append(vectors[first][a] @ vectors[second][b])
            np.testing.assert_allclose(outcomes[f"{index}/genuine"], scores[True], atol=1e-5)
            assert results["counts"][name]["impostor"] == len(scores[False])
            assert not found  # So few pairs support no rate.
    assert len(protocols) == 4
    fields |= {"evaluate.protocols": "clip_to_still", "evaluate.qualities": "small_to_small"}
    studio.save(tmp_path / "tree/ID2/still.jpg", studio.picture(1))
    assert "stills have no twins" in refusal("run", "interviews", tmp_path / "stills", fields)


def test_frame_step_thins_the_listed_frames(tmp_path):
    path = write_video(
        tmp_path / "v.mp4", [np.full((32, 32, 3), 10 * i, np.uint8) for i in range(20)]
    )
    marks = Marks(np.array([2, 7, 12, 17]), np.array([[8.0, 8, 24, 24]] * 4))
    for degrade in ("", "small"):
        settings = DataSettings(cropped=True, align=False, frame_step=2, degrade=degrade)
        crops = FaceReader(settings, (112, 112)).crops([path], tally := Tally(), marks)
        assert [round(decode_jpeg(crop).mean() / 10) for crop in crops] == [2, 12]
        assert tally.frames_without_face == 0


def test_what_has_no_twin_is_refused(studio, tmp_path):
    studio.save(tmp_path / "tree/ann/still.jpg", studio.picture(0))
    fields = studio.fields | {"data.path": tmp_path / "tree", "data.degrade": "small"}
    assert "no real video" in refusal("run", "folder", tmp_path / "w", fields)
    assert "no poor twin" in refusal("run", "quickstart", tmp_path / "w", {"data.degrade": "small"})
    misspelt = {"evaluate.qualities": "small_to_shrap"}
    assert "'small_to_sharp'" in refusal("run", "interviews", tmp_path / "w", misspelt)


def test_a_dataset_names_the_media_with_another_person(real_data, awkward, tmp_path, capsys):
    for subject, name in (("a", "two_faces.jpg"), ("b", "reference.png")):
        (tmp_path / "tree" / subject).mkdir(parents=True)
        (tmp_path / "tree" / subject / name).symlink_to(awkward / name)
    (tmp_path / "tree/a/notes.txt").touch()
    marn("prepare", "folder", tmp_path / "w", {"data.path": tmp_path / "tree"})
    said = capsys.readouterr().err
    assert "left out, in a/two_faces.jpg;" in said
    assert "Passed over files that are not media: 1 .txt" in said


def test_a_full_disk_is_named(tmp_path, monkeypatch):
    write_video(tmp_path / "tree/ann/v.mp4", [np.zeros((32, 32, 3), np.uint8)])
    monkeypatch.setattr(
        "marn_jax.datasets.cutting._write_crop",
        lambda file, jpeg: os.write(os.open("/dev/full", os.O_WRONLY), jpeg),
    )
    fields = thumbnail_embedder(tmp_path) | PLAIN | {"data.path": tmp_path / "tree"}
    message = refusal("prepare", "folder", tmp_path / "w", fields)
    assert message.startswith(f"error: {os.environ['MARN_CACHE']}/prepared/")
    assert "is full" in message
