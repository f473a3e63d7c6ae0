"""Wildest Faces' detector benchmark: AP overall, by scale and by blur."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from marn_jax.datasets.face_boxes import (
    WIDER_SUBSETS,
    Frame,
    Truth,
    read_predictions,
    read_truth_csv,
    read_wider_truth,
)
from marn_jax.digests import file_digests
from marn_jax.errors import InputError
from marn_jax.evaluation.detection import average_precision, match, precision_recall
from marn_jax.faces.blur import BLUR_LEVELS, blur_level
from marn_jax.faces.detections import Detections, Detector
from marn_jax.faces.detectors import in_batches, load_detector
from marn_jax.faces.footage import Footage
from marn_jax.faces.formats import files_of
from marn_jax.files import atomic_write, fingerprint, is_whole_archive, write_json
from marn_jax.reporting.detection import write_detection_report
from marn_jax.reporting.results import FORMAT
from marn_jax.settings import Experiment

_WIDER_PICTURES = 3226


def detect_in(
    detector: Detector, frames: Iterable[tuple[Any, np.ndarray]]
) -> Iterator[tuple[Any, Detections]]:
    for keys, pictures in in_batches(frames):
        yield from zip(keys, detector.detect(pictures), strict=True)


def run_benchmark(experiment: Experiment, workdir: Path) -> str:
    """Scores our detectors and any prediction files. Returns the table."""
    settings, is_wider = experiment.detect, experiment.data.name == "wider_face"
    path = Path(experiment.data.path).expanduser()
    if path.is_dir() and not is_wider:
        path = path / "manifest.csv"
    if is_wider:
        root, truths = read_wider_truth(path)
    elif path.is_file():
        root, truths = path.parent, read_truth_csv(path)
    else:
        raise InputError("give files to search, or a CSV of true boxes as --config.data.path")
    if is_wider:  # A partial copy is scored on the pictures that it has, and marked.
        truths = {
            frame: truth for frame, truth in truths.items() if (root / frame[0]).exists()
        } or truths
    frames = sorted(truths)

    found = {}
    for entry in settings.predictions:
        name, _, file = entry.partition("=")
        if not Path(file).expanduser().exists() or not file:
            raise InputError(f"detect.predictions: no file for {entry!r}; write NAME=PATH")
        found[name] = read_predictions(Path(file).expanduser(), frames, root)
    for name in settings.detectors:
        found[name.partition("=")[0]] = _detections(
            load_detector(name, settings.threshold), root, frames, workdir
        )
    if not found:
        raise InputError("nothing to score; set detect.detectors or detect.predictions")

    unlabelled = [frame for frame in frames if "" in truths[frame].blur]
    for frame, picture in _pictures(root, unlabelled, "blur"):
        truth = truths[frame]
        truth.blur = [
            label or blur_level(picture, box, settings.blur_thresholds)
            for label, box in zip(truth.blur, truth.boxes, strict=True)
        ]

    boxes = [np.reshape(truths[frame].boxes, (-1, 4)) for frame in frames]
    subsets = _subsets([truths[frame] for frame in frames], boxes)
    curves: dict[str, dict[str, np.ndarray]] = {name: {} for name in found}
    for name, detections in found.items():
        matches = {rule: match(boxes, detections, rule) for rule in {False, is_wider}}
        for subset, counted in subsets.items():
            curves[name][subset] = precision_recall(matches[subset.startswith("WIDER")], counted)
    results = {
        "dataset": {
            "name": path.name if experiment.data.name == "folder" else experiment.data.name,
            "frames": len(frames),
            "partial": is_wider and len(frames) < _WIDER_PICTURES,
        },
        "conventions": {
            "AP": "IoU 0.5, all points; faces outside a bin are ignored",
            "scale": "height under 100, 100 to 300, over 300 pixels",
            "blur": f"cut at {list(settings.blur_thresholds)} where not labelled"
            if unlabelled
            else "as labelled",
        },
        "faces": {subset: int(counted.sum()) for subset, counted in subsets.items()},
        "ap": {
            name: {s: average_precision(curve) for s, curve in own.items()}
            for name, own in curves.items()
        },
    }
    write_json(workdir / "detection.json", {"format": FORMAT} | results)
    return write_detection_report(workdir / "report", results, curves)


def _subsets(truths: list[Truth], boxes: list[np.ndarray]) -> dict[str, np.ndarray]:
    """Which of the dataset's faces count in each column of the table."""
    valid = np.array([flag for truth in truths for flag in truth.valid], bool)
    blur = np.array([label for truth in truths for label in truth.blur])
    heights = np.concatenate([each[:, 3] - each[:, 1] for each in boxes])
    subsets = {
        "large": heights > 300,
        "medium": (heights >= 100) & (heights <= 300),
        "small": heights < 100,
    }
    subsets |= {f"{level} blur": blur == level for level in BLUR_LEVELS}
    subsets = {name: chosen & valid for name, chosen in subsets.items()} | {"overall": valid}
    for name in WIDER_SUBSETS:
        listed = [
            np.isin(np.arange(len(truth.boxes)), truth.subsets.get(name, [])) for truth in truths
        ]
        subsets[f"WIDER {name}"] = np.concatenate(listed)
    return {name: chosen for name, chosen in subsets.items() if chosen.any()}


def _detections(
    detector: Detector, root: Path, frames: list[Frame], workdir: Path
) -> list[np.ndarray]:
    """Each frame's `[n, 5]` boxes and scores, kept in the workdir for the next time."""
    files = [file for name in dict.fromkeys(n for n, _ in frames) for file in files_of(root / name)]
    digests = file_digests(files, root)
    key = fingerprint([detector.identity, frames, [digests[file] for file in files]])
    path = workdir / "detections" / f"{detector.identity['name']}-{key}.npz"
    if not is_whole_archive(path):
        pictures = _pictures(root, frames, detector.identity["name"])
        rows = [
            np.column_stack([faces.boxes, faces.scores])
            for _, faces in detect_in(detector, pictures)
        ]
        with atomic_write(path) as file:
            np.savez(file, detections=np.concatenate(rows), counts=[len(each) for each in rows])
    with np.load(path) as stored:
        return np.split(stored["detections"], np.cumsum(stored["counts"])[:-1])


def _pictures(root: Path, frames: list[Frame], purpose: str) -> Iterator[tuple[Frame, np.ndarray]]:
    """The sorted frames' pictures, reading each video once."""
    wanted: dict[str, set[int]] = {}
    for name, number in frames:
        wanted.setdefault(name, set()).add(number)
    with tqdm(desc=purpose, total=len(frames), disable=None) as bar:
        for name, numbers in wanted.items():
            missing, footage = set(numbers), Footage(files_of(root / name))
            for number, _, picture in footage.frames(wanted=numbers):
                missing.remove(number)
                bar.update()
                yield (name, number), picture
            if missing:
                cause = next(iter(footage.damage), "frames count from 0")
                raise InputError(f"{root / name} has no frame {min(missing)}; {cause}")
