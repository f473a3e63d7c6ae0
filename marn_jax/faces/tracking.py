"""Links faces from frame to frame, so that two people never share a track."""

from array import array
from collections.abc import Callable
from dataclasses import dataclass, field

import cv2
import numpy as np

from marn_jax.boxes import areas

_LONGEST_GAP = 50  # Frames for which a track waits for its face to return.
_UNCHANGED = 0.93  # Correlation of thumbnails above which there is no need to ask the embedder.
_SAME_NEARBY, _SAME_ELSEWHERE = 0.35, 0.5  # SFace cosines.
_CLEAR_FACE = 48  # Smaller faces all look alike to the embedder, so their place must agree too.


@dataclass(eq=False)
class Face:
    box: np.ndarray
    crop: np.ndarray  # Aligned, 112x112.
    embedding: np.ndarray | None = None

    def __post_init__(self) -> None:
        self.size = float(np.sqrt(areas(self.box)))
        self.centre = (self.box[:2] + self.box[2:]) / 2
        thumbnail = cv2.resize(self.crop[24:104, 24:88], (16, 20), interpolation=cv2.INTER_AREA)
        centred = (thumbnail - thumbnail.mean(axis=(0, 1))).ravel()
        self.thumbnail = centred / max(np.linalg.norm(centred), 1e-6)


@dataclass(eq=False)
class Track:
    last_seen: int = 0
    prominence: float = 0.0  # The sum of its faces' sizes: large and long tracks lead.
    places: "array[int]" = field(default_factory=lambda: array("q"))  # For the caller's use.
    heights: "array[int]" = field(default_factory=lambda: array("q"))


class Tracker:
    """A face continues a track if it is near it and looks the same, or is plainly the same person.

    Place alone would join two people across a cut, or where one walks in front of the other.
    """

    def __init__(self, embed: Callable[[np.ndarray], np.ndarray]):
        self.tracks: list[Track] = []
        self._embed, self._frame = embed, 0
        self._live: dict[Track, Face] = {}

    def link(self, faces: list[Face]) -> list[Track]:
        """The track of each face of the next frame."""
        self._frame += 1
        self._live = {
            t: face for t, face in self._live.items() if self._frame - t.last_seen <= _LONGEST_GAP
        }
        candidates = [
            (np.linalg.norm(face.centre - last.centre) / min(face.size, last.size), track, face)
            for track, last in self._live.items()
            for face in faces
        ]
        # Of the tracks right under a face the longest asks first, so one bad frame does not end it.
        candidates.sort(key=lambda each: (max(each[0], 0.3), -len(each[1].heights)))
        linked: dict[Face, Track] = {}
        for distance, track, face in candidates:
            if (
                face not in linked
                and track.last_seen < self._frame
                and self._continues(track, face, distance)
            ):
                linked[face], track.last_seen = track, self._frame
        for face in faces:
            if face not in linked:
                linked[face] = Track(self._frame)
                self.tracks.append(linked[face])
            track = linked[face]
            track.prominence += face.size
            track.heights.append(round(face.box[3] - face.box[1]))
            self._live[track] = face
        return [linked[face] for face in faces]

    def _continues(self, track: Track, face: Face, distance: float) -> bool:
        last = self._live[track]
        if distance < 1 and 0.6 < face.size / last.size < 1 / 0.6:
            unchanged = (
                track.last_seen == self._frame - 1 and face.thumbnail @ last.thumbnail > _UNCHANGED
            )
            return unchanged or self._cosine(face, last) > _SAME_NEARBY
        return (
            min(face.size, last.size) >= _CLEAR_FACE and self._cosine(face, last) > _SAME_ELSEWHERE
        )

    def _cosine(self, first: Face, second: Face) -> float:
        if unknown := [face for face in (first, second) if face.embedding is None]:
            embeddings = self._embed(np.stack([face.crop for face in unknown]))
            for face, embedding in zip(unknown, embeddings, strict=True):
                face.embedding = embedding / np.linalg.norm(embedding)
        assert first.embedding is not None and second.embedding is not None
        return float(first.embedding @ second.embedding)
