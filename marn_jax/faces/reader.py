"""From a medium's files to its people, and from one person's marks to crops.

A medium with no marks is read twice: once to find who is where, and once to cut the crops that are
wanted. So nothing but a few numbers is kept of everyone else's faces.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from marn_jax.embedders.embedder import load_embedder
from marn_jax.errors import InputError
from marn_jax.faces import twins
from marn_jax.faces.align import align, cut_box, face_height_of
from marn_jax.faces.close_ups import landmarks_in
from marn_jax.faces.cues import Observation, reader_cues
from marn_jax.faces.detectors import load_detector
from marn_jax.faces.following import SEARCH_SECONDS, follow_faces
from marn_jax.faces.footage import Footage, Frame, Marks
from marn_jax.faces.people import Person, people_of
from marn_jax.faces.search import CANDIDATE
from marn_jax.faces.stills import encode_jpeg
from marn_jax.faces.tracks import Tracker
from marn_jax.prefetch import blocks_ahead
from marn_jax.settings import READER, DataSettings

_FRAMES_AHEAD, _FRAMES_PER_BATCH = 4, 24


@dataclass
class Tally:
    """What was met while reading one medium."""

    frames: int = 0
    frames_without_face: int = 0
    other_tracks: int = 0  # Other people who were seen.
    errors: list[str] = field(default_factory=list)
    heights: dict[str, int] = field(default_factory=dict)  # Of faces, to ten pixels -> how many.
    cues: dict[str, list[float]] = field(default_factory=dict)  # A value for each crop.

    def count_height(self, height: float) -> None:
        key = str(int(height) // 10 * 10)
        self.heights[key] = self.heights.get(key, 0) + 1

    def note(self, **cues: float) -> None:
        """Of the crop that is given next."""
        for name, value in cues.items():
            self.cues.setdefault(name, []).append(float(value))


class FaceReader:
    """May be used from several threads."""

    def __init__(self, settings: DataSettings, size: tuple[int, int]):
        self._settings, self._size = settings, size
        self._sface = cache(lambda: load_embedder("sface"))
        self._twins_detector = cache(lambda: load_detector("yunet"))
        self.identity: dict[str, Any] = {
            name: getattr(settings, name) for name in ("cropped", "align", "frame_step")
        }
        is_first = settings.reader == 1  # Its keys name no version, and the detector's threshold.
        if not is_first:
            self.identity["reader"] = settings.reader
        if settings.degrade:
            self.identity["degrade"] = {"name": settings.degrade} | twins.RECIPE
        if settings.align or not settings.cropped:
            self._detector = load_detector(settings.detector, None if is_first else CANDIDATE)
            self.identity["detector"] = self._detector.identity

    def people(self, footage: Footage, skims_repeats: bool = False) -> tuple[list[Person], int]:
        """Everyone in the footage, the most prominent first, and how many frames were read."""
        tracker = Tracker(self._detector, skims_repeats)
        frames = footage.frames(self._settings.frame_step)
        sightings = follow_faces(self._detector, frames, SEARCH_SECONDS * footage.has_clock)
        # Following, tracking and embedding each have a thread.
        sampled = map(tracker.add, chain.from_iterable(blocks_ahead(sightings, _FRAMES_AHEAD)))
        for block in blocks_ahead(sampled, _FRAMES_PER_BATCH):
            if pairs := list(chain.from_iterable(block)):
                samples, crops = zip(*pairs, strict=True)
                embeddings = self._sface().embed(np.stack(crops))
                for sample, embedding in zip(samples, embeddings, strict=True):
                    sample.embedding = embedding
        return people_of(tracker.tracks, tracker.period), tracker.frames

    def crops(
        self, files: Sequence[Path], tally: Tally, marks: Marks | None = None
    ) -> Iterator[bytes]:
        """JPEG crops in time order: of the marked face, else of the most prominent person."""
        self._require_current()
        footage, settings = Footage(files), self._settings
        if settings.degrade and not footage.is_still:
            footage = twins.Twin(
                footage, settings.degrade, marks, settings.cropped, self._twins_detector
            )
            marks = footage.marks
        if marks is None and not settings.cropped:
            people, frames_read = self.people(footage)
            if not people:
                tally.frames_without_face, tally.errors = frames_read, footage.damage
                return
            marks, tally.other_tracks = people[0].marks, len(people) - 1
            tally.frames_without_face = frames_read - len(people[0].faces)
        elif marks and marks.frames is not None:
            marks = marks.thinned(settings.frame_step)
        listed = marks.rows() if marks else None
        frames = footage.frames(1 if listed else settings.frame_step, listed)
        yield from self.cut(frames, tally, marks)
        tally.errors += footage.damage

    def cut(
        self, frames: Iterable[Frame], tally: Tally, marks: Marks | None = None
    ) -> Iterator[bytes]:
        """Crops of the faces that are marked in the frames, or that fill them."""
        self._require_current()
        marks, seen = marks or Marks(None), 0
        rows = marks.rows()
        for number, time, picture in frames:
            row, seen = rows[number] if rows else 0, seen + 1
            crop, face = self._crop(picture, marks, row)
            tally.count_height(face.height)
            if crop is None:
                tally.frames_without_face += 1
                continue
            tally.note(**reader_cues(face._replace(time=time)))
            yield encode_jpeg(crop)
        if rows:  # A mark on a lost frame, or past the end of its video, is a failure too.
            tally.frames_without_face += len(rows) - seen

    def _require_current(self) -> None:
        if self._settings.reader != READER:
            raise InputError(
                f"this run began with data.reader {self._settings.reader}, from another release, "
                "and MARN_CACHE has no such crops of these files; choose another --workdir, "
                "with --config.pretrained=THIS_WORKDIR to keep its weights"
            )

    def _crop(
        self, picture: np.ndarray, marks: Marks, row: int
    ) -> tuple[np.ndarray | None, Observation]:
        box = np.array([0, 0, *picture.shape[1::-1]], float)
        if marks.boxes is not None:
            corner = marks.boxes[row, :2]
            box = np.hstack([corner, np.maximum(marks.boxes[row, 2:], corner + 1)])
        landmarks = None if marks.landmarks is None else marks.landmarks[row]
        score = math.nan if marks.scores is None else marks.scores[row]
        if landmarks is None and self._settings.align:
            landmarks, score = landmarks_in(self._detector, picture, box)
        face = Observation(box[3] - box[1], score=score, landmarks=landmarks)
        if not self._settings.align:
            # Wildest Faces' crop: a given box grows by 15% in all.
            growth = (box[2:] - box[:2]) * (0 if marks.boxes is None else 0.15 / 2)
            return cut_box(picture, box + np.concatenate([-growth, growth]), self._size), face
        if landmarks is None or not np.ptp(landmarks, axis=0).all():
            return None, face
        if marks.boxes is None and marks.landmarks is not None:  # The picture may be far larger.
            face = face._replace(height=face_height_of(landmarks))
        return align(picture, landmarks, self._size), face
