"""What a face's pixels say without a network: has it changed, is it sharp, is it a picture."""

import math

import cv2
import numpy as np

from marn_jax.faces.align import similarity_transform, template, warp

CROP = (112, 112)
_TEMPLATE = template(CROP)
_SURROUNDINGS = np.array([[0, 0, 10], [0, 0, 12]])  # The crop's place in 48 pixels, at a quarter.


class Appearance:
    """Of the face at `landmarks` in a picture."""

    def __init__(self, picture: np.ndarray, landmarks: np.ndarray):
        transform = similarity_transform(landmarks, _TEMPLATE)
        self.crop = warp(picture, transform, CROP)
        grey = cv2.cvtColor(self.crop, cv2.COLOR_RGB2GRAY).astype(np.float32)
        self.grey = cv2.resize(grey, (56, 56), interpolation=cv2.INTER_AREA)
        self._features = _standardised(self.grey[14:52, 12:44, None])
        # Hair, collar and backdrop tell a cut from a movement better than the face does.
        wide = cv2.warpAffine(picture, transform / 4 + _SURROUNDINGS, (48, 48))
        self._wide = cv2.resize(wide, (12, 12), interpolation=cv2.INTER_AREA)
        self._surroundings = _standardised(self._wide)
        # Fine contrast over coarse: 0.6 for a sharp face, 0.4 for one of 25 pixels.
        blurs = [cv2.GaussianBlur(self.grey[16:52, 12:44], (0, 0), s) for s in (0.45, 1, 2, 4)]
        fine, coarse = cv2.norm(blurs[0], blurs[1]), cv2.norm(blurs[2], blurs[3])
        self.detail = fine / max(coarse, 1e-6)

    def likeness(self, other: "Appearance") -> float:
        """The correlation of the two faces' pixels."""
        return float(self._features @ other._features)

    def could_follow(self, other: "Appearance") -> bool:
        """False at a cut to another person, and now and then at a brisk movement."""
        return (
            self.likeness(other) > 0.8
            and self._surroundings @ other._surroundings > 0.93
            and cv2.norm(self._wide, other._wide, cv2.NORM_L1) < 13 * self._wide.size
        )

    def deformation(self, other: "Appearance") -> float:
        """One minus the correlation after the best affine fit, which a flat picture survives."""
        start = np.array([[1, 0, 13], [0, 1, 18]], np.float32)
        stop = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 20, 1e-4)
        try:
            return (
                1
                - cv2.findTransformECC(
                    self.grey[18:50, 13:43].copy(),
                    other.grey,
                    start,
                    cv2.MOTION_AFFINE,
                    stop,
                    None,
                    3,
                )[0]
            )
        except cv2.error:  # They have too little in common to be fitted.
            return 1.0


def _standardised(patch: np.ndarray) -> np.ndarray:
    centred = (patch - np.array(cv2.mean(patch)[: patch.shape[2]], np.float32)).ravel()
    return centred / max(math.sqrt(centred @ centred), 1e-6)
