import json
from itertools import islice

import cv2
import numpy as np
import pytest

from benchmarks.peers import facenet_mtcnn
from marn_jax.cli.main import main
from marn_jax.faces.align import align, similarity_transform, template
from marn_jax.faces.close_ups import landmarks_in
from marn_jax.faces.detectors import load_detector
from marn_jax.faces.stills import read_still
from tests.support import marn, read_video, refusal, write_video


def test_alignment_is_the_least_squares_similarity_and_the_templates_nest():
    rng = np.random.default_rng(0)
    points = 1.3 * template((112, 112)) + rng.normal(30, 3, (5, 2))
    equations = [row for x, y in points for row in ([x, -y, 1, 0], [y, x, 0, 1])]
    a, b, x, y = np.linalg.lstsq(equations, template((112, 112)).ravel())[0]
    np.testing.assert_allclose(
        similarity_transform(points, template((112, 112))), [[a, -b, x], [b, a, y]]
    )
    image = cv2.blur(rng.integers(0, 256, (250, 250, 3), np.uint8), (5, 5))
    np.testing.assert_allclose(
        align(image, points, (112, 96)).astype(int),
        align(image, points, (112, 112))[:, 8:104],
        atol=1,
    )


def test_mtcnn_agrees_with_facenet_pytorch(real_data, photographs):
    pytest.importorskip("requests")
    pictures = [read_still(files[0]) for files in photographs[:16]]
    boxes, _, landmarks = facenet_mtcnn().detect(np.stack(pictures), landmarks=True)
    gaps = []
    for ours, theirs, points in zip(
        load_detector("mtcnn").detect(pictures), boxes, landmarks, strict=True
    ):
        assert ours.boxes.shape == theirs.shape
        gaps.append(max(abs(ours.boxes - theirs).max(), abs(ours.landmarks - points).max()))
    # Crops are cut at whole pixels, so an edge at 177.99998 falls either way with the CPU.
    *others, widest = sorted(gaps)
    assert max(others) < 0.05
    assert widest < 2


@pytest.mark.parametrize("name", ["yunet", "mtcnn"])
def test_a_given_box_chooses_the_face_and_an_empty_one_fails(photographs, name):
    pair = np.hstack(
        [read_still(files[0]) for files in photographs[:2]] + [np.zeros((250, 250, 3), np.uint8)]
    )
    boxes = [
        np.array([75, 65, 175, 185]) + np.array([250, 0, 250, 0]) * place for place in range(3)
    ]
    detector = load_detector(name)
    first, second, none = (landmarks_in(detector, pair, box)[0] for box in boxes)
    np.testing.assert_allclose(
        [first.mean(axis=0), second.mean(axis=0)],
        [[125, 135], [375, 135]],
        atol=15,
    )
    assert none is None


@pytest.fixture(scope="module")
def speakers(real_data):
    """Every eighth frame of seven GRID speakers; the eighth clip repeats one of them."""
    paths = [
        p for p in sorted((real_data / "videos/grid").iterdir()) if not p.name.startswith("id2")
    ]
    return [read_video(path, 8) for path in paths]


def test_halves_of_a_clip_score_above_different_people(maker, speakers, tmp_path):
    first, second = (
        np.array(
            [
                maker.template(write_video(tmp_path / "half.mp4", frames[half])).vector
                for frames in speakers
            ]
        )
        for half in (slice(5), slice(5, None))
    )
    scores = first @ second.T
    assert scores.diagonal().min() > scores[~np.eye(len(scores), dtype=bool)].max() + 0.2


@pytest.mark.parametrize(("one", "other"), [(0, 2), (2, 3), (3, 6)])
def test_a_cut_to_another_person_in_the_same_place_starts_a_new_track(
    maker, speakers, tmp_path, one, other
):
    frames = speakers[one][:5] + speakers[other][:4] + speakers[one][5:]
    cut = maker.template(write_video(tmp_path / "cut.mp4", frames))
    assert (cut.frames_used, cut.frames_left_out, cut.other_tracks) == (10, 4, 1)


def test_a_large_close_up_is_the_same_face(maker, awkward, tmp_path):
    large = cv2.resize(
        cv2.imread(str(awkward / "reference.png")), None, fx=9, fy=9, interpolation=cv2.INTER_CUBIC
    )
    cv2.imwrite(str(tmp_path / "large.jpg"), large)
    assert maker.compare(tmp_path / "large.jpg", awkward / "reference.png").similarity > 0.85


def test_compare_prints_json_and_draws(awkward, tmp_path, capsys):
    main(
        [
            "compare",
            str(awkward / "two_faces.mp4"),
            str(awkward / "reference.png"),
            "--json",
            f"--figure={tmp_path / 'f.png'}",
        ]
    )
    result = json.loads(capsys.readouterr().out)
    assert result["similarity"] > 0.75
    assert (result["first"]["frames_used"], result["first"]["other_tracks"]) == (25, 1)
    assert read_still(tmp_path / "f.png").std() > 10
    assert "cannot draw into f.xyz" in refusal("compare", "a.mp4", "b.mp4", "--figure=f.xyz")


def test_printed_detections_serve_as_truth_and_as_predictions(awkward, tmp_path, capsys):
    main(["detect", str(awkward / "two_faces.mp4"), "--frame_step=12"])
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 1 + 3 * 2
    (tmp_path / "all.csv").write_text("\n".join(lines))
    (tmp_path / "half.csv").write_text("\n".join(islice(lines, 0, None, 2)))
    marn(
        "detect",
        None,
        tmp_path,
        {"data.path": tmp_path / "all.csv", "detect.predictions": f"half={tmp_path / 'half.csv'}"},
    )
    found = json.loads((tmp_path / "detection.json").read_text())
    assert {name: ap["overall"] for name, ap in found["ap"].items()} == {"half": 0.5, "yunet": 1}
    assert sum(found["faces"].get(size, 0) for size in ("small", "medium", "large")) == 6
    assert (tmp_path / "report/precision_recall.png").exists()
