"""Measures a face in a window where it is upright and of the size that detectors know best.

In a whole frame a detector finds a small or rolled face, but misplaces its landmarks. Points here
are complex numbers, x + iy, so that a window is `centre + scale * exp(i * turn) * offset`.
"""

import cmath
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from marn_jax.boxes import overlaps
from marn_jax.faces.align import as_matrix, template, warp
from marn_jax.faces.detections import Detector

# The least score of what may be a face badly shown, of a face, and of one that is not in doubt.
TRACE, FAINT, CLEAR = 0.4, 0.6, 0.85
CLEAR_WHEN_TURNED = 0.87
_WINDOW, _FACE_IN_WINDOW = 96, 70
_TURN = math.radians(30)  # Between the rolls that are tried. A detector bears half of it.
_LEVEL = math.radians(8)  # A smaller roll is not worth a turn of the window.
_UPRIGHT = template((112, 112)) @ [1, 1j]
_UPRIGHT -= _UPRIGHT.mean()


class Guess(NamedTuple):
    """Where to look, in a picture's pixels."""

    picture: np.ndarray
    centre: complex
    height: float
    roll: float = 0.0  # Radians, clockwise.


@dataclass(frozen=True, eq=False)
class Face:
    centre: complex
    width: float
    height: float  # From chin to brow, whichever way the face is turned.
    roll: float
    score: float
    points: np.ndarray  # [5]: the landmarks.
    moved: complex = 0  # Since the frame before, if it was followed from there.

    @property
    def landmarks(self) -> np.ndarray:
        return np.column_stack([self.points.real, self.points.imag])

    @property
    def box(self) -> np.ndarray:
        cos, sin = math.cos(self.roll), math.sin(self.roll)
        x = math.hypot(self.width * cos, self.height * sin) / 2
        y = math.hypot(self.width * sin, self.height * cos) / 2
        return np.array([-x, -y, x, y]) + 2 * [self.centre.real, self.centre.imag]

    @property
    def yaw(self) -> float:
        """How far the nose is from the face's midline, in heights: 0 frontal, 0.14 in profile."""
        offset = self.points[2] - self.points[[0, 1, 3, 4]].mean()
        return abs((offset * cmath.exp(-1j * self.roll)).real) / self.height

    @property
    def is_upright(self) -> bool:
        return abs(self.roll) < _TURN / 2

    def guess(self, picture: np.ndarray, shift: complex = 0) -> Guess:
        roll = self.roll if abs(self.roll) > _LEVEL else 0
        return Guess(picture, self.centre + shift, self.height, roll)

    def covers(self, other: "Face") -> bool:
        """Whether the two are so near that they are one face, or one is a part of the other."""
        return abs(self.centre - other.centre) < 0.4 * max(self.height, other.height)


def look(detector: Detector, guesses: Sequence[Guess]) -> list[Face]:
    """The best face near the middle of each guess's window, however low its score."""
    if not guesses:
        return []
    middle = (_WINDOW - 1) / 2 * (1 + 1j)
    steps = [cmath.rect(guess.height / _FACE_IN_WINDOW, guess.roll) for guess in guesses]
    windows = []
    for guess, step in zip(guesses, steps, strict=True):
        transform = as_matrix(1 / step, middle - guess.centre / step)
        windows.append(warp(guess.picture, transform, (_WINDOW, _WINDOW)))
    found, faces = detector.central_faces(np.stack(windows)), []
    for guess, step, (left, top, right, bottom), score, landmarks in zip(
        guesses, steps, found.boxes.tolist(), found.scores.tolist(), found.landmarks, strict=True
    ):
        points = guess.centre + step * (landmarks @ [1, 1j] - middle)
        faces.append(
            Face(
                guess.centre + step * (complex(left + right, top + bottom) / 2 - middle),
                abs(step) * max(right - left, 1),
                abs(step) * max(bottom - top, 1),
                cmath.phase(np.vdot(_UPRIGHT, points)),
                score,
                points,
            )
        )
    return faces


def measure(detector: Detector, guesses: Sequence[Guess]) -> list[Face]:
    """Looks again wherever a window did not suit the face that it showed."""
    guesses, faces = list(guesses), look(detector, guesses)
    for _ in range(3):
        again = [
            i
            for i, (guess, face) in enumerate(zip(guesses, faces, strict=True))
            if face.score >= TRACE and not _suits(guess, face)
        ]
        for i in again:
            guesses[i] = faces[i].guess(guesses[i].picture)
        for i, face in zip(again, look(detector, [guesses[i] for i in again]), strict=True):
            faces[i] = face
    return faces


def measure_at_any_roll(detector: Detector, guesses: Sequence[Guess], floor: float) -> list[Face]:
    """Tries the other rolls where the first scores from `floor` up to less than certain.

    A face upside down can score nearly as well as an upright one, with useless landmarks.
    """
    return [
        better_turned(detector, guess, face, range(1, 12))
        if floor <= face.score < detector.certain
        else face
        for guess, face in zip(guesses, measure(detector, guesses), strict=True)
    ]


def better_turned(detector: Detector, guess: Guess, face: Face, turns: Iterable[int]) -> Face:
    """`face`, unless one of these further `turns` of its window shows it clearly better."""
    start = face.guess(guess.picture) if face.score >= FAINT else guess
    turned = look(detector, [start._replace(roll=guess.roll + turn * _TURN) for turn in turns])
    best = max(turned, key=lambda each: each.score)
    if best.score > max(face.score, FAINT):
        [best] = measure(detector, [best.guess(guess.picture)])
    # The best of many tries flatters.
    is_better = best.score >= CLEAR_WHEN_TURNED and 1 - best.score < 0.8 * (1 - face.score)
    return best if is_better else face


def measure_box(detector: Detector, picture: np.ndarray, box: np.ndarray) -> Face | None:
    """The face in a given box, or None where the detector sees none there."""
    guess = Guess(picture, complex(*(box[:2] + box[2:] - 1) / 2), float(max(box[2:] - box[:2])))
    [face] = measure_at_any_roll(detector, [guess], floor=0)
    is_inside = overlaps(box[None], face.box[None], over_smaller=True)[0, 0] > 0.5
    return face if face.score >= FAINT and is_inside else None


def _suits(guess: Guess, face: Face) -> bool:
    """Landmarks show only a part of the roll that is left, so its bound is tight."""
    return (
        abs(face.centre - guess.centre) < 0.15 * guess.height
        and 0.8 < face.height / guess.height < 1.2
        and abs(math.remainder(face.roll - guess.roll, 2 * math.pi)) < _LEVEL
    )
