"""Links faces from frame to frame by place and pixels, and samples them for the embedder.

A track ends wherever the picture jumps. Whether the person changed there is decided afterwards,
in `people.py`, so the embedder works on whole batches beside the following of faces.
"""

import math
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from marn_jax.faces.appearance import Appearance
from marn_jax.faces.close_ups import Face
from marn_jax.faces.following import Sighting
from marn_jax.faces.footage import Frame

# A face in a frame, with no pixels.
FACE = np.dtype(
    [
        *((name, np.float32) for name in ("frame", "time", "score", "height", "detail")),
        ("index", np.float32),  # Of its frame, among those that were read.
        ("change", np.float32),  # One minus its likeness to the last sample.
        ("repeats", np.float32),  # 1 where the last face with 0 can stand for it.
        ("box", np.float32, 4),
        ("landmarks", np.float32, (5, 2)),
    ]
)
_REPEAT_SECONDS, _REPEAT_LIKENESS, _REPEAT_DETAIL = 0.15, 0.93, 0.15
_SAMPLE_SECONDS, _SAMPLE_LIKENESS = 0.45, 0.88  # A face is sampled this often, or on changing so.
_LONGEST_GAP = 1.0  # Seconds for which a face may be hidden. One frame is always allowed.
_FARTHEST = 1.5  # In heights, from where the face was expected.


@dataclass(eq=False, slots=True)
class Sample:
    row: int  # Of its track's faces.
    yaw: float
    deformation: float  # Since the sample before; NaN where that was too recent to tell.
    embedding: np.ndarray = field(init=False)


@dataclass(eq=False)
class Track:
    """A run of faces with no jump in it. Its first face is a sample."""

    after: "Track | None"  # The track that ended where this one began.
    values: "array[float]" = field(default_factory=lambda: array("f"))
    samples: list[Sample] = field(default_factory=list)

    @property
    def faces(self) -> np.ndarray:
        return np.frombuffer(self.values, FACE)


class _Moment(NamedTuple):
    appearance: Appearance
    time: float


@dataclass(eq=False)
class _Head:
    """The end of a track that may go on."""

    track: Track
    face: Face
    index: int  # Among the frames that were read.
    last: _Moment
    sampled: _Moment
    fresh: _Moment  # The last that repeated no other.


class Tracker:
    def __init__(self) -> None:
        self.tracks: list[Track] = []
        self.frames, self.period = 0, math.inf  # Frames read, and the mean seconds between them.
        self._heads: list[_Head] = []

    def samples(self, sightings: Iterable[Sighting]) -> Iterator[tuple[Sample, np.ndarray]]:
        """Builds `tracks`, and gives each sample with the crop that is to be embedded for it."""
        for frame, faces in sightings:
            self.period = frame.time / self.frames if self.frames else math.inf
            self.frames += 1
            self._heads = [
                head
                for head in self._heads
                if frame.time - head.last.time <= _LONGEST_GAP or self.frames - head.index <= 2
            ]
            links = self._links(faces)
            self._heads = [head for head in self._heads if head not in links.values()]
            for face in faces:
                if sample := self._extend(links.get(face), frame, face):
                    yield sample, self._heads[-1].last.appearance.crop

    def _links(self, faces: list[Face]) -> dict[Face, _Head]:
        """Nearest first. One face that vanishes as one appears may have jumped any distance."""
        if not (faces and self._heads):
            return {}
        last, heights, gaps, speeds = np.array(
            [
                (h.face.centre, h.face.height, self.frames - h.index, h.face.moved)
                for h in self._heads
            ]
        ).T
        now, moved = np.array([(face.centre, face.moved) for face in faces]).T[..., None]
        apart = np.minimum(abs(now - moved - last), abs(now - last - gaps * speeds))
        distances = apart / heights.real + 0.1 * (gaps.real - 1) ** 0.5
        links: dict[Face, _Head] = {}
        near = np.argwhere(distances < _FARTHEST)
        for row, column in near[np.argsort(distances[*near.T])].tolist():
            if faces[row] not in links and self._heads[column] not in links.values():
                links[faces[row]] = self._heads[column]
        new = [face for face in faces if face not in links]
        gone = [h for h in self._heads if h.index == self.frames - 1 and h not in links.values()]
        return links | ({new[0]: gone[0]} if len(new) == len(gone) == 1 else {})

    def _extend(self, head: _Head | None, frame: Frame, face: Face) -> Sample | None:
        landmarks, sample = face.landmarks, None
        now = _Moment(appearance := Appearance(frame.picture, landmarks), frame.time)
        if not (head and appearance.could_follow(head.last.appearance)):
            head = _Head(Track(head.track if head else None), face, self.frames, now, now, now)
            self.tracks.append(head.track)
        track, sampled = head.track, head.sampled.appearance
        is_due = now.time - head.sampled.time >= _SAMPLE_SECONDS
        if is_due or not track.samples or appearance.likeness(sampled) < _SAMPLE_LIKENESS:
            deformation = sampled.deformation(appearance) if is_due else math.nan
            track.samples.append(sample := Sample(len(track.faces), face.yaw, deformation))
            head.sampled = now
        if sample or not _repeats(now, head.fresh):
            head.fresh = now
        change = 1 - appearance.likeness(head.sampled.appearance)
        track.values.extend([frame.number, frame.time, face.score, face.height, appearance.detail])
        track.values.extend([self.frames, change, head.fresh is not now])
        track.values.extend([*face.box, *landmarks.ravel()])
        head.face, head.index, head.last = face, self.frames, now
        self._heads.append(head)
        return sample


def _repeats(now: _Moment, then: _Moment) -> bool:
    """Likeness hardly sees blur, and a sharp frame among blurred ones must count."""
    return (
        now.time - then.time < _REPEAT_SECONDS
        and now.appearance.likeness(then.appearance) > _REPEAT_LIKENESS
        and math.isclose(now.appearance.detail, then.appearance.detail, rel_tol=_REPEAT_DETAIL)
    )
