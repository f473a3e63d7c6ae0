"""What `compare` returns: each file's people, and the score of every pair."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from marn_jax.errors import InputError
from marn_jax.faces.stills import decode_jpeg
from marn_jax.reporting.attention import draw_attention, figure_path
from marn_jax.reporting.tables import Table

_SPANS_SHOWN, _PEOPLE_DRAWN = 3, 4


@dataclass(frozen=True, eq=False)
class FileTemplate:
    """One person in one file."""

    path: Path
    vector: np.ndarray  # Of unit length, unless the method has its own score.
    attention: np.ndarray  # [frames_used]; NaN if the method weighs no frames.
    frames: np.ndarray  # [frames_used]: their numbers, from 0.
    times: np.ndarray  # [frames_used]: seconds from the first frame.
    boxes: np.ndarray  # [frames_used, 4]: left, top, right, bottom
    spans: list[tuple[float, float]]  # The first and last time of each appearance.
    face_height: float  # The median, in the file's pixels.
    confidence: float  # The detector's mean score.
    poor: bool  # Too small, blurred or doubtful for a score to be trusted.
    motionless: bool  # Rigid, as a poster is.
    frames_left_out: int  # Those in which this person was not found.
    other_tracks: int  # Other people who were seen, and kept out of the template.
    damage: list[str]  # What could not be read.
    jpegs: list[bytes] = field(repr=False)

    @property
    def frames_used(self) -> int:
        return len(self.frames)

    @property
    def examples(self) -> list[np.ndarray]:
        """A few crops, evenly spaced."""
        return list(map(decode_jpeg, self.jpegs))

    def to_dict(self) -> dict[str, Any]:
        names = "frames_used frames_left_out spans face_height confidence poor motionless"
        return {name: getattr(self, name) for name in names.split()}

    def __str__(self) -> str:
        spans = [f"{start:.1f}-{end:.1f} s" for start, end in self.spans[:_SPANS_SHOWN]]
        if len(self.spans) > _SPANS_SHOWN:
            spans.append(f"and {len(self.spans) - _SPANS_SHOWN} more")
        when = f" ({', '.join(spans)})" if self.frames_used + self.frames_left_out > 1 else ""
        remarks = {"poor quality": self.poor, "motionless, as a poster is": self.motionless}
        return "; ".join(
            [
                f"{self.frames_used} frame(s) used{when}, {self.frames_left_out} without the face",
                f"face {self.face_height:.0f} px, confidence {self.confidence:.2f}",
                *(remark for remark, holds in remarks.items() if holds),
            ]
        )


@dataclass(frozen=True, eq=False)
class Comparison:
    first_people: list[FileTemplate]  # The most prominent first.
    second_people: list[FileTemplate]
    score: Callable[[np.ndarray, np.ndarray], np.ndarray] = field(repr=False)  # The method's.
    scored_by: str = ""  # The method's name, if its score is not the cosine.

    @property
    def first(self) -> FileTemplate:
        return self.first_people[0]

    @property
    def second(self) -> FileTemplate:
        return self.second_people[0]

    @property
    def similarities(self) -> np.ndarray:
        """The method's score of each pair, `[first's people, second's people]`."""
        first, second = (np.stack([each.vector for each in side]) for side in self._sides.values())
        return self.score(first, second)

    @property
    def similarity(self) -> float:
        """Of the two most prominent people."""
        return float(self.similarities[0, 0])

    @property
    def best_pair(self) -> tuple[int, int]:
        """The places in `first_people` and `second_people` of the two who are most alike."""
        return divmod(int(self.similarities.argmax()), len(self.second_people))

    def to_dict(self) -> dict[str, Any]:
        scores = {
            "similarity": self.similarity,
            "similarities": self.similarities.tolist(),
            "best_pair": self.best_pair,
        }
        return scores | {
            name: {"path": str(people[0].path)}
            | people[0].to_dict()
            | {"other_tracks": people[0].other_tracks, "damage": people[0].damage}
            | {"people": [person.to_dict() for person in people]}
            for name, people in self._sides.items()
        }

    def __str__(self) -> str:
        scores, (i, j) = self.similarities, self.best_pair
        lines = [f"similarity {self.similarity:.4f}"]
        if scores.size > 1:
            lines[0] += " of the most prominent people, A1 and B1"
            lines.append(f"best pair  {scores[i, j]:.4f} of A{i + 1} and B{j + 1}")
        if self.scored_by:
            lines.append(f"This is {self.scored_by}'s own score, not a cosine.")
        if any(
            t.poor for t in (self.first, self.second, self.first_people[i], self.second_people[j])
        ):
            lines.append(
                "Quality is poor: with a small or blurred face, different people can score high "
                "and one person low."
            )
        for letter, people in zip("AB", self._sides.values(), strict=True):
            state = " damaged, and read in part" if people[0].damage else ""
            lines.append(f"{people[0].path}:{state}")
            lines += [f"  {letter}{number}: {person}" for number, person in enumerate(people, 1)]
        if scores.size > 1:
            header = ["", *(f"B{number + 1}" for number in range(scores.shape[1]))]
            rows = [[f"A{n}", *(f"{s:.4f}" for s in row)] for n, row in enumerate(scores, 1)]
            lines.append(Table("Similarity of each pair:", header, rows).plain().rstrip())
        return "\n".join(lines)

    def draw(self, path: str | Path) -> None:
        """Saves a picture of frames and their weights, for the leading people and the best pair."""
        if np.isnan(self.first.attention).any():
            raise InputError("this aggregator does not weigh frames, so there is nothing to draw")
        clips = [
            (person.examples, {f"{letter}{index + 1} {person.path.name}": person.attention})
            for letter, people, best in zip("AB", self._sides.values(), self.best_pair, strict=True)
            for index, person in enumerate(people)
            if index < _PEOPLE_DRAWN or index == best
        ]
        draw_attention(figure_path(path), clips)

    @property
    def _sides(self) -> dict[str, list[FileTemplate]]:
        return {"first": self.first_people, "second": self.second_people}
