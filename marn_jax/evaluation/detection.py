"""Average precision of face detectors, by Wildest Faces' rule and by WIDER FACE's."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from marn_jax.boxes import overlaps

_IOU = 0.5


class Matches(NamedTuple):
    """Every detection of a dataset, best first."""

    scores: np.ndarray
    faces: np.ndarray  # The face that it overlaps enough, numbered through the dataset; else -1.
    first: np.ndarray  # Whether it is the best detection of that face.


def match(
    truths: Sequence[np.ndarray], detections: Sequence[np.ndarray], wider_rule: bool = False
) -> Matches:
    """Pairs each picture's `[n, 5]` detections (box, score) with its `[m, 4]` faces.

    WIDER's tool counts both edges of a box, skips pictures with no face, and judges scores,
    stretched to 0..1, at a thousand thresholds.
    """
    grow = np.array([0, 0, 1, 1]) * wider_rule
    scores, faces, offset = [np.zeros(0)], [np.zeros(0, int)], 0
    for truth, found in zip(truths, detections, strict=True):
        if len(truth):
            shared = overlaps(found[:, :4] + grow, truth + grow)
            faces.append(np.where(shared.max(axis=1) >= _IOU, offset + shared.argmax(axis=1), -1))
        elif wider_rule:
            continue
        else:
            faces.append(np.full(len(found), -1))
        scores.append(found[:, 4])
        offset += len(truth)
    order = np.argsort(-np.concatenate(scores), kind="stable")
    ranked, claimed = np.concatenate(scores)[order], np.concatenate(faces)[order]
    first = np.zeros(len(order), bool)
    first[np.unique(claimed, return_index=True)[1]] = True
    if wider_rule and len(ranked):
        every = np.concatenate([found[:, 4] for found in detections])
        stretched = (ranked - every.min()) / (np.ptp(every) or 1)
        ranked = np.searchsorted(1 - np.arange(1000, 0, -1) / 1000, stretched, "right")
    return Matches(ranked, claimed, first & (claimed >= 0))


def precision_recall(matches: Matches, counted: np.ndarray) -> np.ndarray:
    """`[2, points]`: recall and precision at each distinct score, over the `counted` faces.

    A detection of a face that is not counted is ignored. Equal scores enter together.
    """
    kept = np.append(counted, True)[matches.faces]
    scores, hits = matches.scores[kept], np.cumsum(matches.first[kept])
    ends = np.flatnonzero(np.diff(scores, append=-np.inf))
    return np.array([hits[ends] / counted.sum(), hits[ends] / (ends + 1)])


def average_precision(curve: np.ndarray) -> float:
    """The area under the envelope of precision, using all points."""
    recall, precision = curve
    return float(np.diff(recall, prepend=0) @ np.maximum.accumulate(precision[::-1])[::-1])
