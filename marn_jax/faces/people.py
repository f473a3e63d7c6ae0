"""From the parts of tracks to people: joined where the face is the same, and then ranked.

The thresholds are cosines of SFace. They rise for poor faces, which all look somewhat alike to it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from marn_jax.faces.close_ups import CLEAR, FAINT
from marn_jax.faces.footage import Marks
from marn_jax.faces.splitting import SOFT, by_detail, parts_of
from marn_jax.faces.tracks import Track
from marn_jax.features.templates import unit_rows

_SMALL = 32  # Pixels.
# For sharp faces, and for blurred ones.
_SAME_IN_ONE_TRACK, _SAME_ELSEWHERE = (0.45, 0.5), (0.45, 0.65)
_SAME_WHEN_DOUBTFUL = 0.8
_SHORTEST = 6.8  # Of faces of 15 pixels, 95% are longer.
_RIGID = 0.0055  # `Appearance.deformation`.
_ABSENCE = 0.25  # Seconds without the face that part two appearances.
_PLAUSIBLE = 0.8  # A score.
_GLIMPSE, _MOMENT = 0.3, 0.5  # Seconds.


@dataclass(frozen=True, eq=False)
class Person:
    faces: np.ndarray  # [n] of `tracks.FACE`, in time order, at most one a frame.
    sampled: np.ndarray  # [m]: the frames that SFace has embedded.
    embeddings: np.ndarray  # [m, 128]
    witnesses: np.ndarray  # [m]: whether the sample is frontal and clear.

    @classmethod
    def join(cls, parts: Sequence[Person]) -> Person:
        parts = sorted(parts, key=lambda part: part.faces["frame"][0])
        faces, *rest = (
            np.concatenate([getattr(part, name) for part in parts])
            for name in ("faces", "sampled", "embeddings", "witnesses")
        )
        return cls(faces[np.argsort(faces["frame"])], *rest)

    @cached_property
    def frames(self) -> np.ndarray:
        return self.faces["frame"].astype(int)

    @property
    def marks(self) -> Marks:
        faces = self.faces
        return Marks(self.frames, faces["box"].astype(float), faces["landmarks"], faces["score"])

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

    @cached_property
    def is_recognisable(self) -> bool:
        """SFace gives short embeddings for hair, hands and the backs of heads."""
        return bool(np.quantile(np.linalg.norm(self.embeddings, axis=1), 0.8) >= _SHORTEST)

    @property
    def is_poor(self) -> bool:
        """Too small, blurred or doubtful for its scores to be read like a good face's."""
        is_small = np.quantile(self.faces["height"], 0.8) < _SMALL
        return bool(
            is_small or self.detail < SOFT or self.score < CLEAR or not self.is_recognisable
        )

    @property
    def is_motionless(self) -> bool:
        """Whether it stays rigid, as a poster does, for a second or more."""
        measured = self.faces["deformation"][~np.isnan(self.faces["deformation"])]
        return bool(len(measured) > 1 and np.median(measured) < _RIGID)

    @cached_property
    def prominence(self) -> float:
        """The sum of its faces' heights. What the detector doubts counts for little."""
        trust = np.clip((self.faces["score"] - FAINT) / (CLEAR - FAINT), 0.1, 1) ** 3
        return float(self.faces["height"] @ trust)


def people_of(tracks: Sequence[Track], period: float) -> list[Person]:
    """The most prominent first, and motionless faces last. Frames are `period` seconds apart."""
    people = [p for track in tracks for p in _merged(list(_pieces(track)), _SAME_IN_ONE_TRACK)]
    while len(fewer := _merged(people, _SAME_ELSEWHERE)) < len(people):
        people = fewer
    people.sort(key=lambda person: (person.is_motionless, -person.prominence))
    # A masked or dim lead must not give way to a clearer bystander.
    convincing = [
        person
        for person in people
        if _is_convincing(person, period) or (person is people[0] and person.is_recognisable)
    ]
    return convincing or sorted(people, key=lambda person: -person.score)[:1]


def _is_convincing(person: Person, period: float) -> bool:
    """A false alarm, or a brisk turn that the embedder took for someone new, is soon over."""
    seconds = len(person.faces) * period
    if person.witnesses.any() and (seconds >= _GLIMPSE or not person.is_poor):
        return True
    return person.score >= _PLAUSIBLE and person.is_recognisable and seconds >= _MOMENT


def _pieces(track: Track) -> Iterator[Person]:
    for rows, samples in parts_of(track):
        yield Person(
            track.faces[rows],
            track.faces["frame"][[sample.row for sample in samples]],
            np.stack([sample.embedding for sample in samples]),
            np.array([sample.is_witness for sample in samples]),
        )


def _merged(parts: list[Person], thresholds: tuple[float, float]) -> list[Person]:
    """Each part, best first, joins the likest group that it never shares a frame with."""
    groups: list[list[Person]] = []
    frames: list[set[int]] = []
    sums, units = np.zeros((2, len(parts), parts[0].embeddings.shape[1] if parts else 0))
    details, recognisable = np.zeros(len(parts)), np.zeros(len(parts), bool)
    for part in sorted(parts, key=lambda part: -part.prominence):
        count, own, total = len(groups), part.frames.tolist(), part.embeddings.sum(axis=0)
        needed = by_detail(thresholds, np.maximum(details[:count], part.detail))
        # What is hardly a face resembles other such things, whoever they belong to.
        needed[~(recognisable[:count] & part.is_recognisable)] = _SAME_WHEN_DOUBTFUL
        margins = units[:count] @ unit_rows(total) - needed
        alike = sorted(np.flatnonzero(margins > 0), key=lambda group: -margins[group])
        group = next((group for group in alike if frames[group].isdisjoint(own)), count)
        if group == count:
            groups.append([])
            frames.append(set())
            details[group], recognisable[group] = part.detail, part.is_recognisable
        groups[group].append(part)
        frames[group].update(own)
        sums[group] += total
        units[group] = unit_rows(sums[group])
    return [Person.join(group) for group in groups]
