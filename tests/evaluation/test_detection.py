import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from marn_jax.evaluation.detection import average_precision, match, precision_recall


def iou(a, b, edge):
    width, height = (max(min(a[i + 2], b[i + 2]) - max(a[i], b[i]) + edge, 0) for i in (0, 1))
    areas = [(box[2] - box[0] + edge) * (box[3] - box[1] + edge) for box in (a, b)]
    return width * height / (sum(areas) - width * height)


def brute_force_ap(truths, detections, counted, wider):
    """Evaluates from scratch at every threshold."""
    every = np.concatenate(detections)[:, 4]
    thresholds = sorted(set(every), reverse=True)
    if wider:
        thresholds = every.min() + np.ptp(every) * (1 - np.arange(1, 1001) / 1000)
        thresholds = sorted({every[every >= t].min() for t in thresholds}, reverse=True)
    points = []
    for threshold in thresholds:
        hits = misses = 0
        for faces, found, counts in zip(truths, detections, counted, strict=True):
            if wider and not len(faces):
                continue
            claimed = set()
            for row in found[found[:, 4] >= threshold]:
                shared = [iou(row, face, wider) for face in faces] or [0]
                best = int(np.argmax(shared))
                if shared[best] >= 0.5 and not counts[best]:
                    continue
                is_hit = shared[best] >= 0.5 and best not in claimed
                claimed |= {best} if is_hit else set()
                hits, misses = hits + is_hit, misses + (not is_hit)
        points.append((hits / sum(map(sum, counted)), hits / max(hits + misses, 1)))
    recalls = [0, *(recall for recall, _ in points)]
    return sum(
        (recalls[i + 1] - recalls[i]) * max(p for _, p in points[i:]) for i in range(len(points))
    )


@pytest.mark.parametrize("wider", [False, True])
@given(seed=st.integers(0, 1000))
def test_ap_equals_brute_force(wider, seed):
    rng = np.random.default_rng(seed)
    truths, detections = [], []
    for count in (3, 0, 4):
        corners = rng.uniform(0, 60, (count + 1, 2))
        boxes = np.hstack([corners, corners + rng.uniform(8, 30, corners.shape)])
        found = np.repeat(boxes, 2, axis=0) + rng.normal(0, 2, (2 * len(boxes), 4))
        truths.append(boxes[:count])
        detections.append(np.column_stack([found, rng.random(len(found)).round(3 if wider else 1)]))
    counted = [np.arange(len(faces)) != 1 for faces in truths]
    curve = precision_recall(match(truths, detections, wider), np.concatenate(counted))
    assert average_precision(curve) == pytest.approx(
        brute_force_ap(truths, detections, counted, wider), abs=1e-9
    )


def test_no_detections_score_zero():
    matches = match([np.array([[0, 0, 5, 5.0]])], [np.zeros((0, 5))])
    assert average_precision(precision_recall(matches, np.array([True]))) == 0
