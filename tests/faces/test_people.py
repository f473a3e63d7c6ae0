"""Scenes made from GRID clips, in which it is known who is where."""

import csv
import json
import shutil

import cv2
import numpy as np
import pytest

from marn_jax.cli.main import main
from marn_jax.datasets.manifest import read_manifest
from marn_jax.faces.align import align
from marn_jax.faces.close_ups import landmarks_in
from marn_jax.faces.following import follow_faces
from marn_jax.faces.footage import Footage, Frame
from marn_jax.faces.twins import through_codec
from tests.support import write_video

MAN, OTHER_MAN, WOMAN, OTHER_WOMAN = "lbax4n", "pwij3p", "lwbsza", "lrwp9a"


@pytest.fixture
def film(tmp_path):
    return lambda frames, rate=25: write_video(
        tmp_path / "scene.mp4", frames, rate=rate, options={"crf": "23"}
    )


def rolled(picture, degrees):
    """On a square that holds it at any angle, and the map from the old pixels to the new."""
    height, width = picture.shape[:2]
    side = int(np.hypot(height, width)) // 2 * 2
    transform = cv2.getRotationMatrix2D((width / 2, height / 2), degrees, 1)
    transform[:, 2] += (side - width) / 2, (side - height) / 2
    return cv2.warpAffine(picture, transform, (side, side)), transform


@pytest.mark.parametrize(
    ("degrees", "height"), [(180, 110), (270, 110), (-35, 110), (70, 110), (135, 30), (0, 20)]
)
def test_landmarks_at_any_angle_and_size_when_searched_or_boxed(maker, cast, degrees, height):
    detector, large = maker._reader._detector, cast.head(WOMAN, 30, 150)
    truth = detector.detect([large])[0][:1].mapped(height / 150)
    picture, transform = rolled(cast.head(WOMAN, 30, height), degrees)
    expected = truth.landmarks[0] @ transform[:, :2].T + transform[:, 2]
    centre = truth.boxes[0].reshape(2, 2).mean(axis=0) @ transform[:, :2].T + transform[:, 2]
    [(_, [searched])] = follow_faces(detector, [Frame(0, 0, picture)])
    boxes = [np.hstack([centre - margin, centre + margin]) for margin in (0.45 * height, height)]
    for found in (searched.landmarks, *(landmarks_in(detector, picture, box)[0] for box in boxes)):
        assert np.linalg.norm(found - expected, axis=1).mean() < 0.06 * height


def test_a_video_on_its_side_with_no_tag(maker, cast, film):
    frames = [np.zeros((360, 288, 3), np.uint8)] * 5 + list(
        np.rot90(cast.frames(MAN)[:15], 1, (1, 2))
    )
    [person] = maker.people(film(frames))
    assert (person.frames_used, cast.likeness(person, MAN) > 0.8) == (15, True)


def test_fifteen_pixel_faces_are_found(maker, cast, stage):
    names = (MAN, OTHER_MAN, WOMAN, OTHER_WOMAN, "bbaf2n", "brbk7n")
    heads = [(cast.head(name, 10, 15), 20 + 55 * i, 30 + 41 * i) for i, name in enumerate(names)]
    [picture] = through_codec([stage(*heads)], np.array([360, 288]))
    [(_, faces)] = follow_faces(maker._reader._detector, [Frame(0, 0, picture)])
    assert sorted(int(face.centre.real - 20) // 55 for face in faces) == list(range(6))


def test_a_larger_poster_in_a_noisy_picture_does_not_lead(maker, cast, stage, film):
    rng, poster = np.random.default_rng(0), (cast.head(OTHER_MAN, 5, 110), 0, 0)
    frames = [
        stage(poster, *[(cast.head(WOMAN, i, 60), 220, 90)] * (18 <= i < 38)) for i in range(40)
    ]
    noisy = [np.clip(f + rng.normal(0, 3, f.shape), 0, 255).astype(np.uint8) for f in frames]
    person, picture = maker.people(film(noisy))
    assert cast.likeness(person, WOMAN) > 0.7
    assert (person.spans, person.motionless, picture.motionless) == ([(0.72, 1.48)], False, True)


@pytest.mark.parametrize(("step", "rate"), [(10, 25), (1, 3), (1, 25)])
def test_a_walker_is_one_person_at_any_pace(maker_at, cast, stage, film, step, rate):
    """Between two frames that are read, the face moves by more than its own height."""
    frames = [
        stage(
            (cast.head(OTHER_WOMAN, i * 7 // step, 26), 10, 10),
            (cast.head(OTHER_MAN, i * 7 // step, 34), 300 - 40 * i // step, 60 + 20 * i // step),
        )
        for i in range(8 * step - step + 1)
    ]
    walker, bystander = maker_at(step).people(film(frames, rate))
    assert (walker.frames_used, bystander.frames_used) == (8, 8)
    assert cast.likeness(walker, OTHER_MAN) > 0.5


def test_shots_of_one_person_join_across_cuts_and_absences(maker, cast, stage, film):
    shots = [(WOMAN, 115, 20, 8), (OTHER_WOMAN, 78, 35, 12), None, (WOMAN, 80, 200, 8)]
    frames = []
    for shot in shots:
        name, height, left, length = shot or ("", 0, 0, 15)
        frames += [
            stage(
                *[(cast.head(name, 5 * (len(frames) + i) // 2, height), left, 40)] if shot else []
            )
            for i in range(length)
        ]
    lead, guest = maker.people(film(frames, rate=10))
    assert (lead.spans, guest.spans) == ([(0, 0.7), (3.5, 4.2)], [(0.8, 1.9)])
    assert (lead.frames_used, lead.frames_left_out, round(guest.face_height, -1)) == (16, 27, 90)


@pytest.mark.parametrize(("length", "height"), [(20, 150), (3, 50)])
def test_a_dissolve_parts_two_people(maker, cast, stage, film, length, height):
    shares = np.concatenate([np.zeros(20), np.arange(1, length + 1) / (length + 1), np.ones(12)])
    frames = [
        cv2.addWeighted(
            cast.head(MAN, i, height), 1 - share, cast.head(OTHER_MAN, i, height), share, 0
        )
        for i, share in enumerate(shares)
    ]
    people = sorted(
        maker.people(film([stage((f, 40, 0)) for f in frames])), key=lambda p: p.frames[0]
    )
    assert len(people) == 2
    assert (shares[people[0].frames].max() < 0.5, people[0].frames_used >= 16) == (True, True)
    assert (shares[people[1].frames].min() > 0.5, people[1].frames_used >= 10) == (True, True)


def test_a_cut_between_24_pixel_faces(maker, cast, stage, film):
    frames = [stage((cast.head(WOMAN if i < 17 else "lbbc2a", i, 24), 150, 99)) for i in range(27)]
    found = [person.frames.tolist() for person in maker.people(film(frames))]
    assert found == [list(range(17)), list(range(17, 27))]


@pytest.mark.parametrize("pans", [False, True])
def test_someone_small_who_enters_is_found_from_their_first_frame(maker, cast, stage, film, pans):
    frames = [
        stage(
            (cast.head(MAN, i, 120), 100, 200),
            *[(cast.head(WOMAN, i, 22), 1150 - i, 620)] * (i >= 15),
            size=(720, 1280),
        )
        for i in range(40)
    ]
    _, entrant = maker.people(film([np.roll(f, -2 * i * pans, 1) for i, f in enumerate(frames)]))
    assert entrant.frames.tolist() == list(range(15, 40))


def test_a_still_scene_is_searched_once(maker, cast, stage, monkeypatch):
    detector, tiles = maker._reader._detector, []
    detect = detector.detect
    monkeypatch.setattr(detector, "detect", lambda each: tiles.append(len(each)) or detect(each))
    picture = stage((cast.head(MAN, 0, 120), 100, 200), size=(720, 1280))
    frames = (Frame(i, i / 10, picture) for i in range(20))
    assert [len(faces) for _, faces in follow_faces(detector, frames)] == [1] * 20
    assert len(tiles) == 1


def test_the_backs_of_heads_are_nobody(maker_at, real_data, tmp_path):
    """Of those who walk through this clip, only the last shows much of a face, as he leaves."""
    footage = Footage.at(real_data / "videos/intel/one-by-one-person-detection.mp4")
    wanted = [*range(250, 350, 10), *range(760, 850, 10), *range(1340, 1356)]
    frames = [frame.picture for frame in footage.frames(wanted=set(wanted))]
    [person] = maker_at(1).people(write_video(tmp_path / "walk.mp4", frames, rate=10))
    assert (wanted[person.frames.min()] >= 1340, person.poor) == (True, True)


def test_shared_embeddings_give_the_template_of_every_crop(maker, cast, film, monkeypatch):
    frames = [cv2.blur(f, (9, 9)) if i != 6 else f for i, f in enumerate(cast.frames(MAN)[:20])]
    path = film(frames)
    [person], _ = maker._reader.people(Footage.at(path))
    repeats = person.faces["repeats"]
    assert (repeats.mean() > 0.5, repeats[6], repeats[7]) == (True, 0, 0)
    pictures = [frame.picture for frame in Footage.at(path).frames()]
    crops = [
        align(*each, (112, 112)) for each in zip(pictures, person.faces["landmarks"], strict=True)
    ]
    expected = maker._aggregator.aggregate([maker._embedder.embed(np.stack(crops))])[0]
    assert maker.template(path).vector @ expected > 0.97
    monkeypatch.setattr(maker, "_shares", False)
    assert maker.template(path).vector @ expected > 0.9999


def test_compare_scores_every_pair(maker, cast, awkward, real_data):
    result = maker.compare(awkward / "two_faces.mp4", awkward / "two_faces.jpg")
    assert (result.similarities > 0.7).tolist() == [[True, False], [False, True]]
    result = maker.compare(awkward / "two_faces.mp4", real_data / "videos/grid/brbk7n.mpg")
    assert (result.similarity < 0.4, result.best_pair) == (True, (1, 0))
    assert f"best pair  {result.similarities[1, 0]:.4f} of A2 and B1" in str(result)
    assert len(json.loads(json.dumps(result.to_dict()))["first"]["people"]) == 2


def test_detect_prints_a_manifest_whatever_the_paths(awkward, tmp_path, monkeypatch, capsys):
    (tmp_path / "frames").mkdir()
    names = {'=a,  "b";\\c\u00a0.mp4': "two_faces.mp4", "frames/1.png": "reference.png"}
    for name, source in (names | {"frames/2.png": "reference.png"}).items():
        shutil.copy(awkward / source, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    main(["detect", next(iter(names)), "frames", "--frame_step=12"])
    (tmp_path / "elsewhere").mkdir()
    (saved := tmp_path / "elsewhere/faces.csv").write_text(capsys.readouterr().out)
    with saved.open() as file:
        assert [row["person"] for row in csv.DictReader(file)] == [*"121212", "3"]
    media = read_manifest(saved)
    assert [(m.subject, m.marks.frames.tolist(), m.files[0].exists()) for m in media] == [
        ("1", [0, 12, 24], True),
        ("2", [0, 12, 24], True),
        ("3", [0], True),
    ]
    assert media[0].marks.landmarks[..., 0].min() > media[1].marks.landmarks[..., 0].max()
