"""The geometry of boxes, each given as left, top, right, bottom."""

import cv2
import numpy as np


def areas(boxes: np.ndarray) -> np.ndarray:
    return np.prod(boxes[..., 2:] - boxes[..., :2], axis=-1)


def overlaps(first: np.ndarray, second: np.ndarray, over_smaller: bool = False) -> np.ndarray:
    """Intersection over union (or over the smaller box) of `[n, 4]` and `[m, 4]`: `[n, m]`."""
    low = np.maximum(first[:, None, :2], second[None, :, :2])
    high = np.minimum(first[:, None, 2:], second[None, :, 2:])
    shared = np.prod(np.maximum(high - low, 0), axis=-1)
    a, b = areas(first)[:, None], areas(second)[None]
    return shared / np.maximum(np.minimum(a, b) if over_smaller else a + b - shared, 1e-9)


def suppress(
    boxes: np.ndarray, scores: np.ndarray, overlap: float, over_smaller: bool = False
) -> np.ndarray:
    """Greedy non-maximum suppression: the indices kept, best first."""
    if not over_smaller:
        sized = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).astype(np.float64)
        return np.array(cv2.dnn.NMSBoxes(sized, scores.astype(np.float32), 0, overlap), int)
    waiting, kept = np.argsort(-scores, kind="stable"), []
    while len(waiting):
        best, waiting = waiting[0], waiting[1:]
        kept.append(best)
        waiting = waiting[overlaps(boxes[[best]], boxes[waiting], over_smaller)[0] <= overlap]
    return np.array(kept, dtype=int)
