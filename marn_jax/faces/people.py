"""From tracks to people: split where the face becomes another's, join where it is the same.

The thresholds are cosines of SFace. They rise for poor faces, which all look somewhat alike to it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from marn_jax.faces.close_ups import CLEAR, FAINT
from marn_jax.faces.footage import Marks
from marn_jax.faces.tracks import Track
from marn_jax.features.templates import unit_rows

_SHARP, _SOFT, _BLURRED = 0.62, 0.43, 0.38  # `Appearance.detail`.
_SMALL = 32  # Pixels.
# For sharp faces and for blurred ones.
_SAME_ACROSS_A_JUMP, _SAME_ELSEWHERE, _OTHER_WITHIN_A_TRACK = (0.42, 0.5), (0.45, 0.65), (0.4, 0.3)
_SAME_WHEN_DOUBTFUL = 0.8
_FRONTAL = 0.08  # `Face.yaw`.
_ABSENCE = 1.0  # Seconds without the face that part two appearances.
_PLAUSIBLE, _FLICKER = 0.8, 0.1  # A score, and seconds.


@dataclass(frozen=True, eq=False)
class Person:
    faces: np.ndarray  # [n] of `tracks.FACE`, in time order, at most one a frame.
    sampled: np.ndarray  # [m]: the frames that SFace has embedded.
    embeddings: np.ndarray  # [m, 128]
    deformations: np.ndarray  # [m]; see `tracks.Sample`.

    @classmethod
    def join(cls, parts: Sequence["Person"]) -> "Person":
        parts = sorted(parts, key=lambda part: part.faces["frame"][0])
        faces, *rest = (
            np.concatenate([getattr(part, name) for part in parts])
            for name in ("faces", "sampled", "embeddings", "deformations")
        )
        return cls(faces[np.argsort(faces["frame"])], *rest)

    @cached_property
    def frames(self) -> np.ndarray:
        return self.faces["frame"].astype(int)

    @property
    def marks(self) -> Marks:
        return Marks(self.frames, self.faces["box"].astype(float), self.faces["landmarks"])

    @property
    def spans(self) -> list[tuple[float, float]]:
        """The first and last time of each appearance."""
        times = self.faces["time"].astype(float).round(3)
        absent = (np.diff(times) > _ABSENCE) & (np.diff(self.faces["index"]) > 1)
        return [
            (part[0].item(), part[-1].item()) for part in np.split(times, absent.nonzero()[0] + 1)
        ]

    @cached_property
    def detail(self) -> float:
        """Of the sharper frames, on which a template rests."""
        return float(np.quantile(self.faces["detail"], 0.8))

    @cached_property
    def score(self) -> float:
        """The detector's, on the better frames."""
        return float(np.quantile(self.faces["score"], 0.8))

    @property
    def is_poor(self) -> bool:
        """Too small, blurred or doubtful for its scores to be read like a good face's."""
        is_small = np.quantile(self.faces["height"], 0.8) < _SMALL
        return bool(is_small or self.detail < _SOFT or self.score < CLEAR)

    @property
    def is_motionless(self) -> bool:
        """Whether it stays rigid, as a poster does. One look half a second apart proves less."""
        measured = self.deformations[~np.isnan(self.deformations)]
        return bool(
            len(measured) and np.median(measured) < (0.0055 if len(measured) > 1 else 0.004)
        )

    @cached_property
    def prominence(self) -> float:
        """The sum of its faces' heights. What the detector doubts counts for little."""
        trust = np.clip((self.faces["score"] - FAINT) / (CLEAR - FAINT), 0.1, 1) ** 3
        return float(self.faces["height"] @ trust)


def people_of(tracks: Sequence[Track], period: float) -> list[Person]:
    """The most prominent first, and motionless faces last. Frames are `period` seconds apart."""
    runs: list[list[Person]] = []
    run_of: dict[Track | None, list[Person]] = {}  # The run in which each track ends.
    for track in tracks:
        pieces = list(_pieces(track))
        run = run_of.get(track.after)
        if run and _goes_on(run[-1], pieces[0]):
            run.append(pieces.pop(0))
        for piece in pieces:
            runs.append(run := [piece])
        assert run is not None
        run_of[track] = run
    people = [Person.join(run) for run in runs]
    while len(fewer := _merged(people)) < len(people):
        people = fewer
    people.sort(key=lambda person: (person.is_motionless, -person.prominence))
    # The back of a head seldom scores well, and a false alarm that does is only a flicker.
    convincing = [
        person
        for person in people
        if person.faces["score"].max() >= CLEAR
        or (person.score >= _PLAUSIBLE and len(person.faces) * period >= _FLICKER)
    ]
    return convincing or sorted(people, key=lambda person: -person.score)[:1]


def _threshold(ends: tuple[float, float], detail: float | np.ndarray) -> np.ndarray:
    return np.interp(detail, (_BLURRED, _SHARP), ends[::-1])


def _pieces(track: Track) -> Iterator[Person]:
    """The track, cut where one person dissolves into another. The blend goes to neither."""
    faces, rows = track.faces, np.array([sample.row for sample in track.samples])
    embeddings = np.stack([sample.embedding for sample in track.samples])
    deformations = np.array([sample.deformation for sample in track.samples])
    frontal = np.array([sample.yaw for sample in track.samples]) < _FRONTAL
    # A turned or doubtful face differs from its own person too much to bear witness.
    witnesses = frontal & (faces["score"][rows] >= CLEAR)
    waiting = [slice(0, len(rows))]
    while waiting:
        span = waiting.pop()
        places = np.flatnonzero(witnesses[span]) + span.start
        change = _change(embeddings[places], faces["detail"][rows[places]])
        if change:
            before, after = places[list(change)]
            waiting += [slice(after, span.stop), slice(span.start, before + 1)]
            continue
        stop = len(faces)
        if span.stop < len(rows):  # It ends once its faces start to leave the last sample.
            last = rows[span.stop - 1]
            leaving = np.append(faces["change"][last : rows[span.stop]] > 0.04, True)
            stop = last + leaving.argmax()
        own = faces[rows[span.start] : stop]
        yield Person(own, faces["frame"][rows[span]], embeddings[span], deformations[span])


def _change(embeddings: np.ndarray, details: np.ndarray) -> tuple[int, int] | None:
    """The last sample of one person and the first of the next, if the samples show two.

    The two are found by 2-means, from a sample that is least like the rest.
    """
    if len(embeddings) < 2:
        return None
    units = unit_rows(embeddings)
    odd = units[(units @ units.sum(axis=0)).argmin()]
    centres = np.stack([odd, units[(units @ odd).argmin()]])
    for _ in range(3):
        sides = (units @ centres.T).argmax(axis=1)
        centres = unit_rows(np.eye(2)[sides].T @ units)
    # Blends lie between the two, and would pull them together.
    margins = np.abs(units @ (centres[0] - centres[1]))
    pure = (
        margins >= 0.7 * np.array([margins[sides == side].max(initial=0) for side in (0, 1)])[sides]
    )
    if len(np.unique(sides)) < 2:
        return None
    centres = unit_rows(np.eye(2)[sides[pure]].T @ units[pure])
    detail = min(np.median(details[sides == side]) for side in (0, 1))
    if centres[0] @ centres[1] > _threshold(_OTHER_WITHIN_A_TRACK, detail):
        return None
    places = np.flatnonzero(pure)
    turns = np.flatnonzero(np.diff(sides[places]))
    turn = turns[len(turns) // 2]
    return places[turn], places[turn + 1]


def _goes_on(before: Person, after: Person) -> bool:
    """Whether the samples on the two sides of a jump show one person."""
    ends = unit_rows(np.stack([before.embeddings[-1], before.embeddings[-3:].sum(axis=0)]))
    starts = unit_rows(np.stack([after.embeddings[0], after.embeddings[:3].sum(axis=0)]))
    detail = max(before.faces["detail"][-1], after.faces["detail"][0])
    return bool(np.vecdot(ends, starts).max() > _threshold(_SAME_ACROSS_A_JUMP, detail))


def _merged(parts: list[Person]) -> list[Person]:
    """Each part, best first, joins the likest group that it never shares a frame with."""
    groups: list[list[Person]] = []
    frames: list[set[int]] = []
    sums, units = np.zeros((2, len(parts), parts[0].embeddings.shape[1] if parts else 0))
    details, scores = np.zeros((2, len(parts)))
    for part in sorted(parts, key=lambda part: -part.prominence):
        count, own, total = len(groups), part.frames.tolist(), part.embeddings.sum(axis=0)
        needed = _threshold(_SAME_ELSEWHERE, np.maximum(details[:count], part.detail))
        # What is hardly a face resembles other such things, whoever they belong to.
        needed[np.maximum(scores[:count], part.score) < CLEAR] = _SAME_WHEN_DOUBTFUL
        margins = units[:count] @ unit_rows(total) - needed
        alike = sorted(np.flatnonzero(margins > 0), key=lambda group: -margins[group])
        group = next((group for group in alike if frames[group].isdisjoint(own)), count)
        if group == count:
            groups.append([])
            frames.append(set())
            details[group], scores[group] = part.detail, part.score
        groups[group].append(part)
        frames[group].update(own)
        sums[group] += total
        units[group] = unit_rows(sums[group])
    return [Person.join(group) for group in groups]
