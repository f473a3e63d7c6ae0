"""Links faces from frame to frame by place, and samples them for the embedder.

A track is a place, not yet a person: it runs on through a cut. `people.py` parts it afterwards, so
the embedder can work on batches while faces are being followed.
"""

import math
from array import array
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from marn_jax.faces.align import align
from marn_jax.faces.appearance import CROP, Appearance, jump
from marn_jax.faces.close_ups import CLEAR, FRONTAL, Face, best_landmarks
from marn_jax.faces.detections import Detector
from marn_jax.faces.following import Sighting
from marn_jax.faces.footage import Frame

# A face in a frame, with no pixels.
FACE = np.dtype(
    [
        *((name, np.float32) for name in ("frame", "time", "score", "height", "detail")),
        ("index", np.float32),  # Of its frame, among those that were read.
        ("change", np.float32),  # One minus its likeness to the last sample.
        ("repeats", np.float32),  # 1 where the last face with 0 can stand for it.
        ("deformation", np.float32),  # Over the last half second, twice a second; else NaN.
        ("box", np.float32, 4),
        ("landmarks", np.float32, (5, 2)),
    ]
)
_REPEAT_SECONDS, _REPEAT_LIKENESS, _REPEAT_DETAIL = 0.15, 0.93, 0.15
_SAMPLE_SECONDS, _SAMPLE_LIKENESS = 0.45, 0.88  # A face is sampled this often, or on changing so.
JUMP = 13  # From this size on, a jump may be a cut.
_LONGEST_GAP = 1.0  # Seconds for which a face may be hidden. One frame is always allowed.
_FARTHEST = 1.5  # In heights, from where the face was expected.


@dataclass(eq=False, slots=True)
class Sample:
    row: int  # Of its track's faces.
    is_witness: bool  # A turned or doubtful face differs too much from its own person to be one.
    head: np.ndarray  # See `Appearance`.
    jump: float  # Of the head, from the face just before.
    embedding: np.ndarray = field(init=False)


@dataclass(eq=False)
class Track:
    """Its first face is a sample, and so is each that follows a jump."""

    values: array[float] = field(default_factory=lambda: array("f"))
    samples: list[Sample] = field(default_factory=list)

    @property
    def faces(self) -> np.ndarray:
        return np.frombuffer(self.values, FACE)


class _Moment(NamedTuple):
    appearance: Appearance
    time: float


@dataclass(eq=False)
class _End:
    """The end of a track that may go on."""

    track: Track
    face: Face
    index: int  # Among the frames that were read.
    last: _Moment
    sampled: _Moment
    compared: _Moment  # For deformation.
    fresh: _Moment  # The last that repeated no other.


class Tracker:
    """With `skims_repeats`, a face that repeats another gets no second look at its landmarks."""

    def __init__(self, detector: Detector, skims_repeats: bool):
        self._detector, self._skims_repeats = detector, skims_repeats
        self.tracks: list[Track] = []
        self.frames, self.period = 0, math.inf  # Frames read, and the mean seconds between them.
        self._ends: list[_End] = []

    def add(self, sighting: Sighting) -> list[tuple[Sample, np.ndarray]]:
        """Takes the next frame into `tracks`. Gives its samples, each with the crop to embed."""
        frame, faces = sighting
        self.period = frame.time / self.frames if self.frames else math.inf
        self.frames += 1
        self._ends = [
            end
            for end in self._ends
            if frame.time - end.last.time <= _LONGEST_GAP or self.frames - end.index <= 2
        ]
        links = self._links(faces)
        self._ends = [end for end in self._ends if end not in links.values()]
        added = [self._extend(links.get(face), frame, face) for face in faces]
        return [(sample, align(frame.picture, points, CROP)) for sample, points in added if sample]

    def _links(self, faces: list[Face]) -> dict[Face, _End]:
        """Nearest first. One face that vanishes as one appears may have jumped any distance."""
        if not (faces and self._ends):
            return {}
        last, heights, gaps, speeds = np.array(
            [
                (end.face.centre, end.face.height, self.frames - end.index, end.face.moved)
                for end in self._ends
            ]
        ).T
        now, moved = np.array([(face.centre, face.moved) for face in faces]).T[..., None]
        apart = np.minimum(abs(now - moved - last), abs(now - last - gaps * speeds))
        distances = apart / heights.real + 0.1 * (gaps.real - 1) ** 0.5
        links: dict[Face, _End] = {}
        near = np.argwhere(distances < _FARTHEST)
        for row, column in near[np.argsort(distances[*near.T])].tolist():
            if faces[row] not in links and self._ends[column] not in links.values():
                links[faces[row]] = self._ends[column]
        new = [face for face in faces if face not in links]
        gone = [
            end for end in self._ends if end.index == self.frames - 1 and end not in links.values()
        ]
        return links | ({new[0]: gone[0]} if len(new) == len(gone) == 1 else {})

    def _extend(
        self, end: _End | None, frame: Frame, face: Face
    ) -> tuple[Sample | None, np.ndarray]:
        now, sample = _Moment(appearance := Appearance(frame.picture, face), frame.time), None
        if not end:
            end = _End(Track(), face, self.frames, now, now, now, now)
            self.tracks.append(end.track)
        track, sampled = end.track, end.sampled.appearance
        is_due = now.time - end.sampled.time >= _SAMPLE_SECONDS
        jumped = jump(end.last.appearance.head, appearance.head)
        if self.frames - end.index > 1:  # Anyone may have taken a hidden face's place.
            jumped = math.inf
        has_changed = jumped >= JUMP or appearance.likeness(sampled) < _SAMPLE_LIKENESS
        if is_due or has_changed or not track.samples:
            is_witness = face.yaw < FRONTAL and face.score >= CLEAR
            sample = Sample(len(track.faces), is_witness, appearance.head, jumped)
            track.samples.append(sample)
            end.sampled = now
        if sample or not _repeats(now, end.fresh):
            end.fresh = now
        landmarks = face.landmarks
        if end.fresh is now or not self._skims_repeats:
            landmarks = best_landmarks(self._detector, frame.picture, face)
        deformation = math.nan
        if now.time - end.compared.time >= _SAMPLE_SECONDS:
            deformation, end.compared = end.compared.appearance.deformation(appearance), now
        change = 1 - appearance.likeness(end.sampled.appearance)
        track.values.extend([frame.number, frame.time, face.score, face.height, appearance.detail])
        track.values.extend([self.frames, change, end.fresh is not now, deformation])
        track.values.extend([*face.box, *landmarks.ravel()])
        end.face, end.index, end.last = face, self.frames, now
        self._ends.append(end)
        return sample, landmarks


def _repeats(now: _Moment, then: _Moment) -> bool:
    """Likeness hardly sees blur, and a sharp frame among blurred ones must count."""
    return (
        now.time - then.time < _REPEAT_SECONDS
        and now.appearance.likeness(then.appearance) > _REPEAT_LIKENESS
        and math.isclose(now.appearance.detail, then.appearance.detail, rel_tol=_REPEAT_DETAIL)
    )
