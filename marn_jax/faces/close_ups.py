"""Measures a face in a window where it is upright and of the size that detectors know best.

In a whole frame a detector finds a small or rolled face, but misplaces its landmarks. Points here
are complex numbers, x + iy, so that a window is `centre + scale * exp(i * turn) * offset`.
"""

import cmath
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from marn_jax.boxes import overlaps
from marn_jax.faces.align import as_matrix, nose_offset, roll_of, warp
from marn_jax.faces.detections import Detector

# The least score of what may be a face badly shown, of a face, and of one that is not in doubt.
TRACE, FAINT, CLEAR = 0.4, 0.6, 0.85
CLEAR_WHEN_TURNED = 0.885  # With every roll tried, things that are no face score higher.
_SATURATED = 0.99  # Above this, as MTCNN's are, scores say nothing of a small roll.
_TURN = math.radians(30)  # Between the rolls that are tried. A detector bears half of it.
_LEVEL = math.radians(10)  # A smaller roll is not worth a turn of the window.
FRONTAL = 0.08  # `Face.yaw`.


class _Window(NamedTuple):
    side: int
    face: int  # Its height there.
    mirrored: bool = False


_USUAL_WINDOW, _SECOND_WINDOW = _Window(96, 70), _Window(128, 86, mirrored=True)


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
    turn: float  # The roll of the window that showed it.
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
        return nose_offset(self.points, self.roll) / self.height

    @property
    def may_be_rolling(self) -> bool:
        """Whether its window is tilted, or its landmarks say that the window should be."""
        is_tilted = abs(math.remainder(self.turn, math.pi / 2)) > _LEVEL
        lags = abs(math.remainder(self.roll - self.turn, math.tau)) > _LEVEL
        return is_tilted or (lags and self.yaw < FRONTAL)

    def guess(self, picture: np.ndarray, shift: complex = 0) -> Guess:
        return Guess(picture, self.centre + shift, self.height, self.turn)

    def covers(self, other: Face) -> bool:
        """Whether the two are so near that they are one face, or one is a part of the other."""
        return abs(self.centre - other.centre) < 0.4 * max(self.height, other.height)


def look(
    detector: Detector, guesses: Sequence[Guess], window: _Window = _USUAL_WINDOW
) -> list[Face]:
    """The best face near the middle of each guess's window, however low its score."""
    if not guesses:
        return []
    middle = (window.side - 1) / 2 * (1 + 1j)
    steps = [cmath.rect(guess.height / window.face, guess.roll) for guess in guesses]
    windows = np.stack(
        [
            warp(g.picture, as_matrix(1 / step, middle - g.centre / step), (window.side,) * 2)
            for g, step in zip(guesses, steps, strict=True)
        ]
    )
    found = detector.central_faces(windows[:, :, ::-1].copy() if window.mirrored else windows)
    if window.mirrored:
        found = found.mapped((-1, 1), (window.side - 1, 0))
        found = replace(found, landmarks=found.landmarks[:, [1, 0, 2, 4, 3]])
    faces = []
    for guess, step, (left, top, right, bottom), score, landmarks in zip(
        guesses, steps, found.boxes.tolist(), found.scores.tolist(), found.landmarks, strict=True
    ):
        points = guess.centre + step * (landmarks @ [1, 1j] - middle)
        faces.append(
            Face(
                guess.centre + step * (complex(left + right, top + bottom) / 2 - middle),
                abs(step) * max(abs(right - left), 1),
                abs(step) * max(bottom - top, 1),
                roll_of(points),
                score,
                points,
                guess.roll,
            )
        )
    return faces


def best_landmarks(detector: Detector, picture: np.ndarray, face: Face) -> np.ndarray:
    """`[5, 2]`: the mean of the face's and a second look's, whose errors are partly others."""
    [second] = look(detector, [face.guess(picture)], _SECOND_WINDOW)
    agrees = (
        second.score >= FAINT and np.abs(second.points - face.points).mean() < 0.1 * face.height
    )
    return (face.landmarks + second.landmarks) / 2 if agrees else face.landmarks


def measure(detector: Detector, guesses: Sequence[Guess]) -> list[Face]:
    """Looks again wherever a window did not suit the face that it showed."""
    guesses, faces = list(guesses), look(detector, guesses)
    for _ in range(2):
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
    """Tries all round where the first look scores from `floor` up to less than certain.

    A face upside down can score nearly as well as an upright one, with useless landmarks.
    """
    faces = []
    for guess, face in zip(guesses, measure(detector, guesses), strict=True):
        if floor <= face.score < detector.certain:
            start = face.guess(guess.picture) if face.score >= FAINT else guess
            best = max(_turned(detector, start, range(1, 12)), key=lambda each: each.score)
            if best.score > max(face.score, FAINT):
                [best] = measure(detector, [best.guess(guess.picture)])
            # The best of many tries flatters, so it must be clearly better.
            if best.score >= CLEAR_WHEN_TURNED and 1 - best.score < 0.8 * (1 - face.score):
                face = best
        faces.append(levelled(detector, guess.picture, face))
    return faces


def levelled(detector: Detector, picture: np.ndarray, face: Face) -> Face:
    """The face from the nearby turn of its window at which the detector's score peaks.

    Landmarks cannot be relied on to show a roll: at 30 degrees they often come out level.
    """
    first = face
    for _ in range(2 if TRACE <= face.score < _SATURATED else 0):
        start = face.guess(picture)
        left, right = _turned(detector, start, (-1, 1))
        before, here, after = (-math.log(1 + 1e-6 - each.score) for each in (left, face, right))
        if max(before, after) > here:
            face = left if before > after else right
            continue
        peak = (
            _TURN * (after - before) / (2 * max(2 * here - before - after, 1e-6))
        )  # A parabola's.
        if abs(peak) > _LEVEL / 2:
            [turned] = look(detector, [start._replace(roll=start.roll + peak)])
            face = turned if turned.score > face.score - 0.005 else face
        break
    # A profile scores much the same over a wide range, so it tilts only for a clear gain.
    tilts = math.cos(face.turn) < math.cos(first.turn)
    return first if tilts and first.yaw > FRONTAL and face.score < first.score + 0.03 else face


def _turned(detector: Detector, guess: Guess, turns: Iterable[int]) -> list[Face]:
    return look(detector, [guess._replace(roll=guess.roll + turn * _TURN) for turn in turns])


def landmarks_in(
    detector: Detector, picture: np.ndarray, box: np.ndarray
) -> tuple[np.ndarray | None, float]:
    """Of the face in a given box, or None where the detector sees none there; and its score."""
    guess = Guess(picture, complex(*(box[:2] + box[2:] - 1) / 2), float(max(box[2:] - box[:2])))
    [face] = measure_at_any_roll(detector, [guess], floor=0)
    is_inside = overlaps(box[None], face.box[None], over_smaller=True)[0, 0] > 0.5
    is_found = face.score >= FAINT and is_inside
    return best_landmarks(detector, picture, face) if is_found else None, face.score


def _suits(guess: Guess, face: Face) -> bool:
    is_central = abs(face.centre - guess.centre) < 0.15 * guess.height
    return is_central and 0.8 < face.height / guess.height < 1.2
