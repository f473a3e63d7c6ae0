"""What a face's pixels say without a network: has it changed, is it sharp, is it a picture."""

import math

import cv2
import numpy as np

from marn_jax.faces.align import as_matrix, halved, similarity_transform, template, warp
from marn_jax.faces.close_ups import Face

CROP = (112, 112)
_TEMPLATE = template(CROP)
_USUAL_CONTRAST = 40  # Of a head, as a standard deviation of grey levels.


class Appearance:
    def __init__(self, picture: np.ndarray, face: Face):
        crop = warp(picture, similarity_transform(face.landmarks, _TEMPLATE), CROP)
        grey = cv2.cvtColor(crop, cv2.COLOR_RGB2GRAY).astype(np.float32)
        self.grey = halved(grey)
        features = self.grey[14:52, 12:44]
        centred = (features - cv2.mean(features)[0]).ravel()
        self._features = centred / max(math.sqrt(centred @ centred), 1e-6)
        # Fine contrast over coarse: 0.6 for a sharp face, 0.4 for one of 25 pixels.
        blurs = [cv2.GaussianBlur(self.grey[16:52, 12:44], (0, 0), s) for s in (0.45, 1, 2, 4)]
        self.detail = cv2.norm(blurs[0], blurs[1]) / max(cv2.norm(blurs[2], blurs[3]), 1e-6)
        # With hair and backdrop, and not aligned, since landmarks jump where a picture does not.
        scale = 48 / (1.3 * face.height)
        square = cv2.warpAffine(
            picture, as_matrix(scale, 23.5 + 23.5j - scale * face.centre), (48, 48)
        )
        self.head = cv2.resize(square, (12, 12), interpolation=cv2.INTER_AREA)

    def likeness(self, other: Appearance) -> float:
        """The correlation of the two faces' pixels."""
        return float(self._features @ other._features)

    def deformation(self, other: Appearance) -> float:
        """One minus the correlation after the best affine fit, which a flat picture survives."""
        start = np.array([[1, 0, 13], [0, 1, 18]], np.float32)
        stop = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 20, 1e-4)
        face, everywhere = self.grey[18:50, 13:43].copy(), np.ones(other.grey.shape, np.uint8)
        try:
            return (
                1
                - cv2.findTransformECC(
                    face, other.grey, start, cv2.MOTION_AFFINE, stop, everywhere, 3
                )[0]
            )
        except cv2.error:  # They have too little in common to be fitted.
            return 1.0


def jump(first: np.ndarray, second: np.ndarray) -> float:
    """The mean difference of two `head`s in grey levels, raised where the picture is dim or flat.

    Between two people it is over 17, 99 times in 100. A fifth of a second seldom brings that.
    """
    contrast = float(cv2.meanStdDev(first)[1].mean())
    return (
        cv2.norm(first, second, cv2.NORM_L1) / first.size * max(_USUAL_CONTRAST / (contrast + 1), 1)
    )
