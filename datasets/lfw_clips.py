"""LFW-Clips: an open benchmark of simulated low-quality video."""

from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

import numpy as np

from marn_jax.datasets.base import Medium
from marn_jax.datasets.lfw_photographs import LfwPhotographs
from marn_jax.errors import InputError
from marn_jax.faces.reader import Tally
from marn_jax.faces.simulate import simulate_clip, simulate_unseen_clip, write_script
from marn_jax.faces.stills import encode_jpeg
from marn_jax.faces.video import USUAL_RATE
from marn_jax.files import fingerprint

_SEED = 0
_PEOPLE = {"train": 1000, "validation": 180, "test": 500}  # All who have two photographs.
_CLIPS_PER_PERSON = 4


class LfwClips(LfwPhotographs):
    """A still and a simulated clip from each of up to four LFW photographs a person."""

    simulated = True
    official_media: ClassVar[int | None] = 9742
    _photographs_per_person: int | None = _CLIPS_PER_PERSON

    def list_media(self) -> list[Medium]:
        media = []
        for split, people in self._people_by_split().items():
            for index, paths in enumerate(people):
                for path in paths:
                    # The intruder comes from the same split, so that no face crosses over.
                    step = _generator(path, "intruder").integers(1, len(people))
                    intruder = people[(index + step) % len(people)][-1]
                    media += self._media_of(path, intruder, split)
        return media

    def crops(self, medium: Medium, tally: Tally) -> Iterator[bytes]:
        if medium.kind != "video":
            yield from super().crops(medium, tally)
            return
        for number, (crop, height) in enumerate(self._frames(medium)):
            tally.note(face_height=height, time=number / USUAL_RATE)
            yield encode_jpeg(crop)

    def _frames(self, medium: Medium) -> Iterator[tuple[np.ndarray, float]]:
        path = medium.files[0]
        return simulate_clip(
            self.photograph(path),
            self.photograph(medium.files[-1]),
            write_script(_generator(path, "script")),
            self.crop_size,
            _generator(path, "frames"),
        )

    def _media_of(self, path: Path, intruder: Path, split: str) -> list[Medium]:
        script = write_script(_generator(path, "script"))
        events = ("wrong_person", "stall", "occlusion")
        columns = {event: "yes" if getattr(script, event) else "no" for event in events}
        files = (path, intruder) if script.wrong_person else (path,)
        person, source = path.parent.name, path.stem
        return [
            Medium(source, person, "still", (path,), split, source),
            Medium(f"{source}/clip", person, "video", files, split, source, columns),
        ]

    def _people_by_split(self) -> dict[str, list[list[Path]]]:
        """Each person's photographs. A partial copy is divided in the same proportions."""
        people = [
            p[: self._photographs_per_person]
            for p in self.photographs_by_person().values()
            if len(p) > 1
        ]
        ends = np.cumsum(list(_PEOPLE.values())) * len(people) // sum(_PEOPLE.values())
        parts = np.split(np.random.default_rng(_SEED).permutation(len(people)), ends[:-1])
        if min(map(len, parts)) < 2:
            raise InputError(
                f"{self.root} has only {len(people)} people with two photographs; "
                "LFW-Clips needs at least 20, and all of LFW has 1,680"
            )
        return {
            split: [people[index] for index in sorted(part)]
            for split, part in zip(_PEOPLE, parts, strict=True)
        }


class LfwClipsUnseen(LfwClips):
    """LFW-Clips' test people under turbulence, interlacing and packet loss, and nothing else."""

    official_media = None

    def _frames(self, medium: Medium) -> Iterator[tuple[np.ndarray, float]]:
        path = medium.files[0]
        script = write_script(_generator(path, "script"))
        rng = _generator(path, "unseen")
        return simulate_unseen_clip(self.photograph(path), script, self.crop_size, rng)

    def _media_of(self, path: Path, intruder: Path, split: str) -> list[Medium]:
        if split != "test":
            return []
        person, source = path.parent.name, path.stem
        return [
            Medium(name, person, kind, (path,), split, source)
            for name, kind in ((source, "still"), (f"{source}/clip", "video"))
        ]


class LfwPeople(LfwClips):
    """Every photograph of LFW-Clips' people, in the same splits: stills to train an embedder on."""

    simulated = False
    official_media = 9164
    _photographs_per_person: int | None = None

    def _media_of(self, path: Path, intruder: Path, split: str) -> list[Medium]:
        return [Medium(path.stem, path.parent.name, "still", (path,), split)]


def _generator(photograph: Path, purpose: str) -> np.random.Generator:
    """Randomness that depends on the photograph's name alone, not on what ran before."""
    return np.random.default_rng(int(fingerprint([_SEED, photograph.stem, purpose]), 16))
