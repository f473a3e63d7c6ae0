"""From a medium's files to one person's crops: decode, detect, track, align."""

import tempfile
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import IO, Any

import numpy as np

from marn_jax.embedders.embedder import Embedder, load_embedder
from marn_jax.faces.align import align, cut_box
from marn_jax.faces.detections import Detections
from marn_jax.faces.detectors import detect_inside, in_batches, load_detector
from marn_jax.faces.footage import Footage, Marks
from marn_jax.faces.stills import encode_jpeg
from marn_jax.faces.tracking import Face, Track, Tracker
from marn_jax.faces.twins import RECIPE, Twin
from marn_jax.prefetch import one_ahead
from marn_jax.settings import DataSettings

_LARGEST_CROP = 320  # A picture up to this size may be a ready-made crop that the face fills.

Numbered = Iterable[tuple[int, np.ndarray]]


@dataclass
class Tally:
    """What was met while reading one medium."""

    frames: int = 0
    frames_without_face: int = 0
    other_tracks: int = 0
    errors: list[str] = field(default_factory=list)
    heights: dict[str, int] = field(default_factory=dict)  # Of faces, to ten pixels -> how many.
    weights: list[float] = field(default_factory=list)  # Of the frames kept, if they have any.

    def count_height(self, height: float) -> None:
        key = str(int(height) // 10 * 10)
        self.heights[key] = self.heights.get(key, 0) + 1


def write_crop(file: IO[bytes], jpeg: bytes) -> None:
    file.write(len(jpeg).to_bytes(4, "little") + jpeg)


def read_crop(file: IO[bytes], place: int | None = None) -> bytes:
    """The next crop, or the one that starts at `place`."""
    if place is not None:
        file.seek(place)
    return file.read(int.from_bytes(file.read(4), "little"))


class FaceReader:
    """May be used from several threads. `sface`, if given, saves loading it again for tracking."""

    def __init__(
        self, settings: DataSettings, size: tuple[int, int], sface: Embedder | None = None
    ):
        self._settings, self._size, self._sface = settings, size, sface
        self._loading = threading.Lock()
        self.identity: dict[str, Any] = {
            name: getattr(settings, name) for name in ("cropped", "align", "frame_step")
        }
        self._yunet = cache(lambda: load_detector("yunet"))
        if settings.degrade:
            self.identity["degrade"] = {"name": settings.degrade} | RECIPE
        if settings.align or not settings.cropped:
            self._detector = load_detector(settings.detector)
            self.identity["detector"] = self._detector.identity

    def crops(
        self, files: Sequence[Path], tally: Tally, marks: Marks | None = None
    ) -> Iterator[bytes]:
        """JPEG crops in time order: of the marked face, else of the most prominent track."""
        footage, settings = Footage(files), self._settings
        if settings.degrade and not footage.is_still:
            footage = Twin(footage, settings.degrade, marks, settings.cropped, self._yunet)
            marks = footage.marks
        if marks is None and not settings.cropped:
            with tempfile.TemporaryFile() as spool:
                yield from (read_crop(spool, place) for place in self.follow(footage, tally, spool))
            return
        rows = marks.rows() if marks else None
        frames = footage.frames(settings.frame_step, rows)
        yield from self.cut(((f.number, f.picture) for f in frames), tally, marks, rows)
        tally.errors += footage.damage

    def cut(
        self,
        frames: Numbered,
        tally: Tally,
        marks: Marks | None = None,
        rows: dict[int, int] | None = None,
    ) -> Iterator[bytes]:
        """Crops of the faces that are marked, or that fill their frames. `rows` index `marks`."""
        seen = 0
        for numbers, pictures in in_batches(frames):
            seen += len(numbers)
            places = [rows[number] if rows else 0 for number in numbers]
            crops = self._cut_marked(pictures, marks or Marks(None), places, tally)
            for place, crop in zip(places, crops, strict=True):
                if crop is None:
                    tally.frames_without_face += 1
                    continue
                if marks and marks.weights is not None:
                    tally.weights.append(float(marks.weights[place]))
                yield encode_jpeg(crop)
        if rows:  # A mark past the end of its video is a failure too.
            tally.frames_without_face += (
                sum(n % self._settings.frame_step == 0 for n in rows) - seen
            )

    def _cut_marked(
        self, pictures: Sequence[np.ndarray], marks: Marks, places: list[int], tally: Tally
    ) -> list[np.ndarray | None]:
        boxes = [_whole(p) for p in pictures] if marks.boxes is None else list(marks.boxes[places])
        # No side may be 0.
        boxes = [np.hstack([box[:2], np.maximum(box[2:], box[:2] + 1)]) for box in boxes]
        for box in boxes:
            tally.count_height(box[3] - box[1])
        if not self._settings.align:
            margin = 0 if marks.boxes is None else 0.15
            return [self._unaligned(p, box, margin) for p, box in zip(pictures, boxes, strict=True)]
        if marks.landmarks is not None:
            found = [marks.landmarks[[place]] for place in places]
        else:
            found = [faces.landmarks for faces in detect_inside(self._detector, pictures, boxes)]
        return [
            align(picture, points[0], self._size)
            if len(points) and np.ptp(points[0], axis=0).all()
            else None
            for picture, points in zip(pictures, found, strict=True)
        ]

    def _unaligned(self, picture: np.ndarray, box: np.ndarray, margin: float = 0.15) -> np.ndarray:
        """Wildest Faces' crop: the box, grown by `margin` in all."""
        growth = (box[2:] - box[:2]) * margin / 2
        return cut_box(picture, box + np.concatenate([-growth, growth]), self._size)

    def follow(self, footage: Footage, tally: Tally, spool: IO[bytes]) -> Sequence[int]:
        """Writes every face's crop to `spool`, and returns the places of the leading track's.

        Which track leads is known only at the end, and a long video's crops would fill memory.
        """
        tracker, seen = Tracker(self._embed), 0
        frames = ((f.number, f.picture) for f in footage.frames(self._settings.frame_step))
        for _, pictures in one_ahead(in_batches(frames)):
            seen += len(pictures)
            for picture, found in zip(pictures, self._search(pictures), strict=True):
                marked = list(zip(found.boxes, found.landmarks, strict=True))
                faces = [Face(box, align(picture, points, (112, 112))) for box, points in marked]
                for track, face, (box, points) in zip(
                    tracker.link(faces), faces, marked, strict=True
                ):
                    crop = face.crop
                    if not self._settings.align:
                        crop = self._unaligned(picture, box)
                    elif self._size != crop.shape[:2]:
                        crop = align(picture, points, self._size)
                    track.places.append(spool.tell())
                    write_crop(spool, encode_jpeg(crop))
        tally.errors += footage.damage
        best = max(tracker.tracks, key=lambda track: track.prominence, default=Track())
        tally.frames_without_face = seen - len(best.places)
        # A flicker of a frame or two is a false detection more often than a person.
        least = min(3, len(best.places))
        tally.other_tracks = sum(t is not best and len(t.places) >= least for t in tracker.tracks)
        for height in best.heights:
            tally.count_height(height)
        return best.places

    def _search(self, pictures: Sequence[np.ndarray]) -> list[Detections]:
        found = self._detector.detect(pictures)
        height, width = pictures[0].shape[:2]
        if max(height, width) <= min(_LARGEST_CROP, 1.5 * min(height, width)):
            empty = [i for i, faces in enumerate(found) if not len(faces)]
            retried = [pictures[i] for i in empty]
            for i, faces in zip(
                empty,
                detect_inside(self._detector, retried, [_whole(p) for p in retried]),
                strict=True,
            ):
                found[i] = faces
        return found

    def _embed(self, crops: np.ndarray) -> np.ndarray:
        with self._loading:
            self._sface = self._sface or load_embedder("sface")
        return self._sface.embed(crops)


def _whole(picture: np.ndarray) -> np.ndarray:
    return np.array([0, 0, *picture.shape[1::-1]], float)
