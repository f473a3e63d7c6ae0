"""Wildest Faces' dataset statistics (section 3.2), for any prepared dataset."""

from collections import Counter
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
from scipy.cluster.vq import kmeans2

from marn_jax.datasets.base import FaceDataset
from marn_jax.errors import InputError
from marn_jax.faces.blur import BLUR_LEVELS, sharpness
from marn_jax.faces.stills import decode_jpeg
from marn_jax.features.media import Media
from marn_jax.files import write_json
from marn_jax.pipeline.backbones import open_embedder
from marn_jax.pipeline.data import Memo, cut_crops, list_pictures
from marn_jax.pipeline.job import Job
from marn_jax.reporting.results import FORMAT
from marn_jax.reporting.statistics import draw_faces, draw_histograms

_MOST_FRAMES = 20_000  # Blur is measured on an even sample of this size.
_SUBJECTS, _FRAMES_PER_SUBJECT, _CENTRES = 4, 1000, 8


def describe_dataset(job: Job) -> Path:
    """Gives the folder of the statistics and figures."""
    embedder, folder = open_embedder(job, Memo()), job.workdir / "statistics"
    if not (embedder and job.sections.own.has_pictures):
        raise InputError("statistics need pictures; choose a dataset, such as --config=folder")
    pictures = list_pictures(job.sections.own, embedder.crop_size).pictures
    cut_crops(pictures)
    _write_statistics(pictures, job.experiment.detect.blur_thresholds, folder)
    return folder


def _write_statistics(
    dataset: FaceDataset, blur_thresholds: tuple[float, ...], folder: Path
) -> None:
    media = dataset.media()
    heights: Counter[int] = Counter()
    for tally in dataset.tallies:
        heights.update({int(height): count for height, count in tally.heights.items()})
    step = -(-int(media.lengths.sum()) // _MOST_FRAMES)
    blur = np.array(
        [sharpness(decode_jpeg(jpeg)) for jpeg in islice(dataset.read_jpegs(), 0, None, step)]
    )
    levels = np.bincount(
        np.searchsorted(blur_thresholds, blur, "right"), minlength=len(BLUR_LEVELS)
    )
    record = {
        "format": FORMAT,
        "dataset": dataset.summary(),
        "face_heights": dict(sorted(heights.items())),
        "blur": dict(zip(BLUR_LEVELS, (levels / len(blur)).tolist(), strict=True)),
    }
    write_json(folder / "statistics.json", record)
    draw_histograms(folder / "scale_and_blur.png", heights, blur, blur_thresholds)

    frames_of = np.bincount(media.subject_ids, media.lengths)
    averages, centres = {}, {}
    for subject in np.argsort(-frames_of, kind="stable")[
        : min(_SUBJECTS, np.count_nonzero(frames_of))
    ]:
        shown = (media.subject_ids == subject) & (media.lengths > 0)
        rows = np.flatnonzero(shown)[:_FRAMES_PER_SUBJECT].tolist()
        clips = [_sample(dataset, media, row, _FRAMES_PER_SUBJECT // len(rows)) for row in rows]
        faces, name = np.concatenate(clips), str(media.subjects[rows[0]])
        averages[name] = [_equalised(each.mean(axis=0)) for each in (faces, *clips[: _CENTRES - 1])]
        centres[name] = [_equalised(centre) for centre in face_centres(faces, _CENTRES)]
    draw_faces(
        folder / "average_faces.png", "Average face of each subject, then of each medium", averages
    )
    draw_faces(folder / "face_centres.png", "k-means centres of each subject's faces", centres)


def face_centres(faces: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` k-means centres of `[n, H, W]` pictures, the most populous first."""
    points = faces.reshape(len(faces), -1).astype(np.float32)
    distinct = len({face.tobytes() for face in faces})
    centres, labels = kmeans2(points, min(count, distinct), minit="++", seed=0)
    return centres[np.argsort(-np.bincount(labels))].reshape(-1, *faces.shape[1:])


def _sample(dataset: FaceDataset, media: Media, row: int, most: int) -> np.ndarray:
    length = int(media.lengths[row])
    jpegs = islice(dataset.read_jpegs(int(media.offsets[row])), 0, length, -(-length // most))
    return np.stack([cv2.cvtColor(decode_jpeg(jpeg), cv2.COLOR_RGB2GRAY) for jpeg in jpegs])


def _equalised(face: np.ndarray) -> np.ndarray:
    return cv2.equalizeHist(face.round().astype(np.uint8))
