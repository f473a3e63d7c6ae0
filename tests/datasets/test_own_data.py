import csv
import inspect
import json
import os
from pathlib import Path

import cv2
import numpy as np
import pytest
import scipy.io
from hypothesis import given
from hypothesis import strategies as st
from tensorflow_datasets.core.utils import gcs_utils

from marn_jax import InputError
from marn_jax.datasets.base import FaceDataset
from marn_jax.datasets.face_boxes import read_predictions
from marn_jax.datasets.manifest import read_manifest
from marn_jax.datasets.spreadsheet import read_rows
from marn_jax.datasets.trees import by_pattern, files_below
from marn_jax.features.store import StoreWriter
from tests.support import marn, write_video

AVERAGE = {"model.name": "avg_pool", "baselines": "", "report.resamples": 100}


@pytest.fixture
def tree(studio, tmp_path):
    for person in range(4):
        folder = tmp_path / "tree" / f"Zoë {person}"
        studio.save(folder / "still.JPG", studio.picture(person))
        write_video(folder / "walk.mp4", studio.frames(person, 1, 2))
        for number, frame in zip((9, 10), studio.frames(person, 0, 2), strict=True):
            studio.save(folder / f"clip/{number}.png", frame)
        (folder / "._walk.mp4").write_bytes(b"companion")
        (folder / "notes.txt").write_text("not a face")
    return tmp_path / "tree"


def test_a_tree_needs_no_further_work_and_broken_files_stay_in_the_count(
    studio, tree, tmp_path, capsys
):
    for folder in tree.iterdir():
        (folder / "broken.mp4").write_bytes(b"broken")
        (folder / "clip/11.png").write_bytes(b"broken")
    fields = studio.fields | AVERAGE | {"data.path": tree}
    results = marn("run", "folder", tmp_path / "w", fields)
    assert results["methods"]["avg_pool"]["protocols"]["clip_to_still"]["rank1"] == pytest.approx(
        2 / 3
    )
    said, dataset = capsys.readouterr().err, results["datasets"][0]
    assert [
        said.count(f"Zoë 2/{name}") > 0 for name in ("broken.mp4", "clip/11.png", "._walk")
    ] == [True, True, False]
    assert (dataset["media"], dataset["frames"], len(dataset["problems"])) == (16, 20, 8)
    assert (tmp_path / "w/report/attention.png").exists()

    marn("stats", "folder", tmp_path / "w", fields)
    statistics = json.loads((tmp_path / "w/statistics/statistics.json").read_text())
    assert sum(statistics["face_heights"].values()) == 20
    assert sum(statistics["blur"].values()) == pytest.approx(1)
    assert len(list((tmp_path / "w/statistics").glob("*.png"))) == 3


def test_shards_and_interruptions_give_the_same_store_and_an_edit_a_new_one(
    studio, tree, tmp_path, monkeypatch
):
    monkeypatch.setattr("marn_jax.features.store.FRAMES_PER_BLOCK", 8)
    whole = studio.store("folder", tree)
    monkeypatch.setenv("MARN_CACHE", str(tmp_path / "second"))
    fields, crops, write, calls = (
        studio.fields | AVERAGE | {"data.path": tree},
        FaceDataset.crops,
        StoreWriter.write,
        [],
    )
    monkeypatch.setattr(
        FaceDataset, "crops", lambda *given: calls.append(given[1].name) or crops(*given)
    )
    marn("prepare", "folder", tmp_path / "w", fields, "--shard=1/2")
    assert len(calls) == 6

    def fail_on_the_second_block(self, frames, features):
        if frames.start == 8:
            raise OSError(28, "No space left on device")
        write(self, frames, features)

    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="No space"):
        patch.setattr(StoreWriter, "write", fail_on_the_second_block)
        marn("embed", "folder", tmp_path / "w", fields)
    np.testing.assert_array_equal(studio.store("folder", tree).features, whole.features)
    assert len(calls) == len(set(calls)) == 12
    os.utime(tree / "Zoë 0/walk.mp4", (0, 0))
    assert studio.store("folder", tree).provenance == whole.provenance
    studio.save(tree / "Zoë 0/still.JPG", studio.picture(5))
    assert studio.store("folder", tree).provenance != whole.provenance


def test_chokepoints_cameras_never_pair(studio, tmp_path):
    for person in range(4):
        for folder in ("P1E_S1_C1", "P1E_S1_C2", "P1E_S2_C1"):
            for number, frame in enumerate(studio.frames(person, int(folder[5]), 2)):
                path = tmp_path / f"crops/P1E/{folder}/000{person}/{number}.pgm"
                path.parent.mkdir(parents=True, exist_ok=True)
                cv2.imwrite(str(path), cv2.resize(frame[60:190, 60:190, 1], (96, 96)))
    results = marn(
        "run",
        "chokepoint",
        tmp_path / "w",
        studio.fields | AVERAGE | {"data.path": tmp_path / "crops"},
    )
    assert results["datasets"][0]["frames"] == 24
    with np.load(tmp_path / "w/outcomes.npz") as outcomes:
        assert len(outcomes["0/subjects"]) == 4  # Only the second walk of each person.


def test_patterns_group_frames_in_order_of_number(tmp_path):
    for name in (
        "val/cam1/ann_x_10.jpg",
        "val/cam1/ann_x_9.jpg",
        "Test/cam2/bo_1.JPG",
        "val/other.jpg",
    ):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "val/loop").symlink_to(tmp_path)
    media = by_pattern(tmp_path, files_below(tmp_path), "{split}/cam{camera}/{subject}_{frame}.jpg")
    assert [(m.subject, m.split, m.kind, m.columns, [f.name for f in m.files]) for m in media] == [
        ("bo", "test", "video", {"camera": "2"}, ["bo_1.JPG"]),
        ("ann_x", "validation", "video", {"camera": "1"}, ["ann_x_9.jpg", "ann_x_10.jpg"]),
    ]


cells = st.text('ab é,;"|', min_size=1).filter(lambda text: text == " ".join(text.split()))


@given(
    st.lists(st.tuples(cells, cells), min_size=1, max_size=4),
    st.sampled_from(",;\t|"),
    st.booleans(),
    st.sampled_from(["\n", "\r\n"]),
)
def test_a_table_reads_the_same_however_it_was_saved(
    tmp_path_factory, rows, separator, untidy, ending
):
    path = tmp_path_factory.mktemp("csv") / "table.csv"
    lines = (
        [["My data"], [], ["PATH ", "Subject", ""], ["", ""], *rows, []]
        if untidy
        else [["path", "subject"], *rows]
    )
    with path.open("w", encoding="utf-8-sig" if untidy else "utf-8", newline="") as file:
        csv.writer(file, delimiter=separator, lineterminator=ending).writerows(lines)
    assert [(row["path"], row["subject"]) for row in read_rows(path, ("path", "subject"))] == rows


def test_a_manifests_rows_join_into_clips(tmp_path):
    (tmp_path / "m.csv").write_text(
        "path;subject;frame;x;y;w;h;clip;Age group\n"
        "v.mp4;a\u00a0;7;1,5;2;3;4;;old\nv.mp4;a;3;0;0;3;4;;old\nv.mp4;b;3;9;9;1;1;;young\n"
        "f\\10.png;b;;;;;;walk;young\nf\\9.png;b;;;;;;walk;young\ns.png;b;;;;;;;\n"
    )
    first, still, second, walk = read_manifest(tmp_path / "m.csv")
    assert (first.marks.frames.tolist(), first.marks.boxes[1].tolist(), first.columns) == (
        [3, 7],
        [1.5, 2, 4.5, 6],
        {"age_group": "old"},
    )
    assert first.source == second.source
    assert (still.kind, walk.kind, [file.name for file in walk.files]) == (
        "still",
        "video",
        ["9.png", "10.png"],
    )


def test_plural_headers_are_ours_and_other_columns_stay_breakdowns(tmp_path):
    (tmp_path / "m.csv").write_text(
        "Paths,Subjects,Splits,by_bbox,camera,score\na.png,x,val,1,2,3\n"
    )
    [medium] = read_manifest(tmp_path / "m.csv")
    assert (medium.split, list(medium.columns)) == ("validation", ["by_bbox", "camera", "score"])
    with pytest.raises(InputError, match="'splits' looks like 'split'"):
        by_pattern(tmp_path, [Path("test/x.jpg")], "{splits}/{subject}.jpg")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,who\na.png,x", "header line with the columns path, subject"),
        ("path,subject\na.png,", "line 2: subject is empty"),
        ("path,subject\na.png,x\na.png,x", "line 3: a.png is listed twice"),
        ("path,subject,bbox\na.png,x,1 2 3 4", "'bbox' looks like 'box'"),
        ("path,subject,x1,y1,x2,y2\na.png,x,1,2,3,4", "not two corners"),
        ("path,subject,set\na.png,x,Train", "'set' looks like 'split'"),
        ("path,subject,Frame No\nv.mp4,x,3", "looks like 'frame'"),
        ("path,subject,sorce\na.png,x,3", "or by_sorce to break results down"),
        ("path,subject,box\na.png,x,1 2 3", "box must be 4 numbers"),
        ("path,subject,box\na.png,x,1,2,3,4", "put quotes"),
        ("path;subject;x;y;w;h\na.png;x;1,234;1;1;1", "a thousand or a decimal"),
        ("path,subject,split\na.png,x,dev", "line 2: unknown split 'dev'"),
        ("path,subject\na.png,\udce9", "not UTF-8"),
    ],
)
def test_a_bad_manifest_names_the_cause(tmp_path, text, message):
    (tmp_path / "m.csv").write_text(text, errors="surrogateescape")
    with pytest.raises(InputError, match=f"m.csv.*{message}"):
        read_manifest(tmp_path / "m.csv")


@given(st.lists(st.lists(st.integers(1, 500), min_size=5, max_size=5), max_size=4))
def test_wider_prediction_files_read_back(tmp_path_factory, rows):
    folder = tmp_path_factory.mktemp("predictions")
    (folder / "a.txt").write_text(
        "\r\n".join(["a", str(len(rows)), *(" ".join(map(str, row)) + " " for row in rows)])
    )
    found, absent = read_predictions(folder, [("a.jpg", 0), ("b.jpg", 0)], folder)
    assert (found.tolist(), len(absent)) == ([[x, y, x + w, y + h, s] for x, y, w, h, s in rows], 0)


def test_wider_face_in_its_own_layout(tmp_path):
    for folder in ("WIDER_val/images/0--A", "wider_face_split", "tools/ground_truth", "found/0--A"):
        (tmp_path / folder).mkdir(parents=True)
    for name in "ab":
        cv2.imwrite(
            str(tmp_path / f"WIDER_val/images/0--A/{name}.jpg"), np.zeros((200, 200), np.uint8)
        )
    faces = (
        "0--A/b.jpg\n0\n"
        + "0 " * 10
        + "\n0--A/a.jpg\n2\n0 0 120 120 0 0 0 0 0 0 \n150 150 9 9 0 0 0 0 0 0 \n"
    )
    (tmp_path / "wider_face_split/wider_face_val_bbx_gt.txt").write_text(faces)

    def cells(*values):
        column = np.empty((len(values), 1), object)
        for row, value in enumerate(values):
            column[row, 0] = value
        return column

    for subset, counted in {"easy": [[1]], "medium": [[1]], "hard": [[1], [2]]}.items():
        lists = {
            "event_list": cells("0--A"),
            "file_list": cells(cells("a", "b")),
            "gt_list": cells(cells(np.array(counted), np.zeros((0, 1)))),
        }
        scipy.io.savemat(tmp_path / f"tools/ground_truth/wider_{subset}_val.mat", lists)
    (tmp_path / "found/0--A/a.txt").write_text("a\n1\n1 1 120 120 0.5\n")
    (tmp_path / "found/0--A/b.txt").write_text(
        "b\n1\n1 1 50 50 0.9\n"
    )  # WIDER never counts this false alarm.
    marn(
        "detect",
        "wider_face",
        tmp_path / "w",
        {
            "data.path": tmp_path,
            "detect.detectors": "",
            "detect.predictions": f"theirs={tmp_path / 'found'}",
        },
    )
    found = json.loads((tmp_path / "w/detection.json").read_text())["ap"]["theirs"]
    assert found == {
        "medium": 0.5,
        "small": 0,
        "severe blur": 0.25,
        "overall": 0.25,
        "WIDER easy": 1,
        "WIDER medium": 1,
        "WIDER hard": 0.5,
    }


def test_tfds_still_has_the_switch_that_keeps_it_offline():
    assert "_is_gcs_disabled" in inspect.getsource(gcs_utils)
