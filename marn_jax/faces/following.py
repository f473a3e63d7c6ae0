"""Every frame's faces, from a few searches and a small window on each face in between."""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from marn_jax.faces.close_ups import (
    CLEAR,
    CLEAR_WHEN_TURNED,
    FAINT,
    TRACE,
    Face,
    Guess,
    levelled,
    look,
    measure,
    measure_at_any_roll,
)
from marn_jax.faces.detections import Detector
from marn_jax.faces.footage import Frame
from marn_jax.faces.search import Search

SEARCH_SECONDS = 0.45  # The time after which a frame is searched again.
_KEPT_SECONDS, _KEPT_BYTES = 1.0, 256 << 20  # Of frames through which a new face is followed back.
_WIDE = 3  # How much wider the second window is, for a face that has left the first.
_FOUND = 0.7  # A face must score this to be taken up. It is then followed while it is `FAINT`.

Sighting = tuple[Frame, list[Face]]


def follow_faces(
    detector: Detector, frames: Iterable[Frame], search_seconds: float = SEARCH_SECONDS
) -> Iterator[Sighting]:
    """Each frame with its faces, in order, about a second after the frame was taken."""
    for (height, width), alike in groupby(frames, key=lambda frame: frame.picture.shape[:2]):
        yield from _Follower(detector, Search(detector, height, width), search_seconds).run(alike)


class _Follower:
    def __init__(self, detector: Detector, search: Search, search_seconds: float):
        self._detector, self._search, self._search_seconds = detector, search, search_seconds
        self._recent: deque[Sighting] = deque()
        self._searches, self._searched_at = 0, -math.inf
        self._quarter_turns = {0}  # The ways up of the last faces that were seen.

    def run(self, frames: Iterable[Frame]) -> Iterator[Sighting]:
        recent = self._recent
        for frame in frames:
            before = recent[-1][1] if recent else []
            waited = frame.time - self._searched_at
            is_due = waited >= self._search_seconds
            after = self._step(before, frame.picture, [], checks_roll=is_due)
            recent.append((frame, [face for face in after if face]))
            lost = [face for face, now in zip(before, after, strict=True) if not now]
            if is_due or any(face.score >= CLEAR for face in lost):
                self._find_new(lost, thorough=waited >= 2 * self._search_seconds)
            while len(recent) > 2 and (
                frame.time - recent[0][0].time > _KEPT_SECONDS
                or len(recent) * frame.picture.nbytes > _KEPT_BYTES
            ):
                yield recent.popleft()
        if recent[-1][0].time > self._searched_at:
            self._find_new([], thorough=True)
        yield from recent

    def _step(
        self,
        faces: Sequence[Face],
        picture: np.ndarray,
        taken: Sequence[Face],
        checks_roll: bool = False,
    ) -> list[Face | None]:
        """Each face in a neighbouring frame, unless it is gone or is one of `taken` there."""
        guesses = [face.guess(picture, face.moved) for face in faces]
        found = measure(self._detector, guesses)
        # A part of a face in the window's edge, or another face, scores less than the face did.
        missed = [i for i, now in enumerate(found) if now.score < max(FAINT, faces[i].score - 0.15)]
        wide = look(
            self._detector, [guesses[i]._replace(height=_WIDE * faces[i].height) for i in missed]
        )
        seen = [(i, face) for i, face in zip(missed, wide, strict=True) if face.score >= FAINT]
        retries = [guesses[i]._replace(centre=face.centre) for i, face in seen]
        for (i, _), face in zip(seen, measure(self._detector, retries), strict=True):
            if face.score > max(found[i].score, _FOUND):
                found[i] = face
        # A window that lags behind a rolling head can hold on to wrong landmarks for good.
        for i, face in enumerate(found):
            if checks_roll or face.may_be_rolling or face.score < faces[i].score - 0.03:
                found[i] = levelled(self._detector, picture, face)
        result: list[Face | None] = [None] * len(faces)
        kept = list(taken)
        for i in sorted(range(len(faces)), key=lambda i: abs(found[i].centre - guesses[i].centre)):
            face = found[i]
            if face.score >= FAINT and not any(face.covers(other) for other in kept):
                kept.append(face)
                result[i] = replace(face, moved=face.centre - faces[i].centre)
        return result

    def _find_new(self, lost: Sequence[Face], thorough: bool) -> None:
        frame, faces = self._recent[-1]
        tiles = self._search.changed_tiles(frame.picture, faces, lost, thorough)
        if clear := [face for face in faces if face.score >= CLEAR]:
            self._quarter_turns = {round(face.roll / (math.pi / 2)) % 4 for face in clear}
        turns = self._quarter_turns | {0}
        new = self._confirmed(self._search.candidates(frame.picture, tiles, turns), faces)
        if not any(face.score >= CLEAR for face in faces + new):
            # The whole picture may be on its side. Later searches each try one more way up.
            others = {1 + self._searches % 3} if self._searches else {1, 2, 3}
            guesses = self._search.candidates(frame.picture, tiles, others - turns)
            turned = [
                face for face in self._confirmed(guesses, faces) if face.score >= CLEAR_WHEN_TURNED
            ]
            new = turned + [f for f in new if not any(f.covers(other) for other in turned)]
        self._searches, self._searched_at = self._searches + 1, frame.time
        self._follow_back(new)

    def _confirmed(self, guesses: Sequence[Guess], known: Sequence[Face]) -> list[Face]:
        distinct: list[Guess] = []
        for guess in guesses:
            if not (_is_among(guess, known) or _is_among(guess, distinct)):
                distinct.append(guess)
        new: list[Face] = []
        measured = measure_at_any_roll(self._detector, distinct, TRACE)
        for face in sorted(measured, key=lambda face: -face.score):
            if face.score >= _FOUND and not any(face.covers(other) for other in (*known, *new)):
                new.append(face)
        return new

    def _follow_back(self, faces: list[Face]) -> None:
        """Adds new faces to the last frame, and to those before it for as long as they show."""
        for index in reversed(range(len(self._recent))):
            earlier: list[Face | None] = [None] * len(faces)
            if index and faces:
                frame, taken = self._recent[index - 1]
                earlier = self._step(faces, frame.picture, taken)
            self._recent[index][1].extend(
                replace(face, moved=-then.moved if then else 0)
                for face, then in zip(faces, earlier, strict=True)
            )
            faces = [face for face in earlier if face]


def _is_among(guess: Guess, others: Sequence[Guess | Face]) -> bool:
    return any(
        abs(guess.centre - other.centre) < 0.4 * max(guess.height, other.height)
        and 0.5 < guess.height / other.height < 2
        for other in others
    )
