"""Wildest Faces' measure of blur (section 3.2)."""

import cv2
import numpy as np

BLUR_LEVELS = ("severe", "high", "medium", "low")


def sharpness(face: np.ndarray) -> float:
    """The variance of a 3x3 Laplacian of the RGB picture, contrast-stretched and made grey."""
    stretched = cv2.normalize(face, np.empty_like(face), 0, 255, cv2.NORM_MINMAX)
    return float(cv2.Laplacian(cv2.cvtColor(stretched, cv2.COLOR_RGB2GRAY), cv2.CV_32F).var())


def blur_level(picture: np.ndarray, box: np.ndarray, thresholds: tuple[float, ...]) -> str:
    left, top, right, bottom = np.maximum(np.round(box), 0).astype(int)
    face = np.ascontiguousarray(picture[top:bottom, left:right])
    return BLUR_LEVELS[np.searchsorted(thresholds, sharpness(face) if face.size else 0, "right")]
